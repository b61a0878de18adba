"""A NetworkPolicy for each setting of `network` that lists what a function may reach.

A policy takes effect some time after a pod starts, and with some network plug-ins never. So the
pod's first container waits until `agent/policy_probe.py` finds it in force, and otherwise fails.
"""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping

from hotplate.aio.work_queue import WorkQueue
from hotplate.backends.containers import layout
from hotplate.backends.kubernetes import manifests, names, policy_rules
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.backends.kubernetes.merging import overlay, replacing
from hotplate.backends.kubernetes.policy_probe import PolicyProbe
from hotplate.clients.kubernetes.api import PODS, POLICIES, ApiError, Object, retry_on_conflict
from hotplate.clients.kubernetes.watch import Watch
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Template
from hotplate.model.network import NetworkAccess, allowed
from hotplate.model.pods import AGENT_CONTAINER, legal

log = logging.getLogger(__name__)


class Policies:
    def __init__(
        self,
        cluster: Cluster,
        pods: Mapping[str, Object],
        groups: Mapping[str, Template | Function],
    ) -> None:
        """`pods` and `groups` are the pod registry's live tables."""
        self._cluster, self._api, self._leases = cluster, cluster.api, cluster.leases
        self._groups = groups
        self._of_functions: set[NetworkAccess] = set()
        self._probe = PolicyProbe(cluster, pods)
        self._probing = asyncio.Lock()
        self._watch = Watch(cluster.api, POLICIES, cluster.selector, self._changed)
        self._queue: WorkQueue[NetworkAccess] = WorkQueue("keep NetworkPolicies", self._keep)
        self._may_list = True
        self._problem = ""

    def set_functions(self, functions: Collection[Function]) -> None:
        before = self._wanted()
        self._of_functions = {each.network for each in functions if not each.defect}
        for each in self._wanted() - before:
            self._queue.add(each)

    async def confine(self, pod: Object, access: NetworkAccess) -> Object:
        """Makes the policy of a pod's template, and has the pod wait for it. Raises `CallError`."""
        if allowed(access) is None:
            return pod
        with _naming_the_rights():
            await self._provide(access)
            for each in await self._api.items(POLICIES):
                if policy_rules.widens(each, pod["metadata"]["labels"]):
                    raise _widened_by(names.name_of(each), access)
        agent = next(e for e in pod["spec"]["initContainers"] if e["name"] == AGENT_CONTAINER)
        wait = layout.agent_command("policy_probe", manifests.BUNDLE_IN_IMAGE)
        command = [*wait, "wait", self._probe.address, *agent["command"]]
        return overlay(pod, {"spec": {"initContainers": [agent | {"command": command}]}})

    async def resync(self) -> None:
        """Renews our leases, undoes edits, and deletes the policies that no pod or server has."""
        for each in (wanted := self._wanted()):
            self._queue.add(each)
        with contextlib.suppress(ApiError):
            if wanted or self._may_list:
                self._may_list = await self._watch.is_available()
                await self._remove_unused()

    async def close(self) -> None:
        await self._queue.close()
        await self._watch.close()
        if not self._cluster.settings.leaves_pods:
            with contextlib.suppress(ApiError):
                await self._probe.release()

    def _wanted(self) -> set[NetworkAccess]:
        every = self._of_functions | {each.network for each in self._groups.values()}
        return {each for each in every if allowed(each) is not None}

    async def _keep(self, access: NetworkAccess) -> None:
        try:
            with _naming_the_rights():
                await self._provide(access)
        except CallError as error:
            if error.message != self._problem:
                log.warning("functions with `network: %s` cannot start: %s", access, error.message)
            self._problem = error.message

    async def _provide(self, access: NetworkAccess) -> None:
        if problem := policy_rules.problem_with(access):
            raise CallError(Reason.LOAD_FAILED, problem)
        labels, probe = self._cluster.labels, self._probe

        async def write() -> None:
            spec = policy_rules.egress(labels, access, probe.name_servers)
            await self._write(names.network_value(access), spec)

        if not await self._watch.is_available():
            raise ApiError(403, "This account may not list and watch networkpolicies")
        if probe.name_servers:  # first, since pods that run need it whatever the probe's state
            await write()
        async with self._probing:
            known = probe.name_servers
            await self._write(policy_rules.PROBE, policy_rules.of_the_probe(labels))
            await probe.provide()
        if not known or known != probe.name_servers:
            await write()

    async def _write(self, network: str, spec: Object) -> None:
        cluster = self._cluster
        name = f"{legal(cluster.settings.installation)}-network-{network}"

        async def attempt() -> None:
            if item := await self._api.get(POLICIES, name):
                changes = self._leases.renewal(item) | {"spec": replacing(item["spec"], spec)}
                await self._api.patch(POLICIES, name, changes)
            else:
                await cluster.installation.verify(self._api)
                metadata = manifests.leased(
                    cluster, name, cluster.labels | {names.NETWORK: network}
                )
                await self._api.create(POLICIES, {"metadata": metadata, "spec": spec})

        await retry_on_conflict(attempt)

    async def _remove_unused(self) -> None:
        """A pod that is being deleted still runs its function, so it keeps its policy."""
        for item in list(self._watch.items.values()):
            network = names.label(item, names.NETWORK)
            if network and not self._leases.is_held(item):
                # Asked afresh, since the watch on pods may be behind.
                selector = f"{self._cluster.selector},{names.NETWORK}={network}"
                if not await self._api.items(PODS, labelSelector=selector):
                    await self._api.delete(POLICIES, item, if_unchanged=True)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if new is None:
            for each in self._wanted():
                self._queue.add(each)


@contextlib.contextmanager
def _naming_the_rights() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 403:
            raise
        needs = (
            "`network` needs a NetworkPolicy, a Service and a probe pod, as the chart's Role allows"
        )
        message = f"{needs}; allow them, or set `network: outbound`. {error.message}"
        raise CallError(Reason.START_FAILED, message) from None


def _widened_by(policy: str, access: NetworkAccess) -> CallError:
    return CallError(
        Reason.START_FAILED,
        f"policies add up, so the NetworkPolicy {policy} would let the function reach more than "
        f"`network: {access}`; have its podSelector leave out pods with the label "
        f"{names.INSTALLATION} or, if that is meant, select them by {names.NETWORK}",
    )
