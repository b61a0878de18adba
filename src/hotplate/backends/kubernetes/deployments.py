"""Deployments: for pools, and with a Service and an autoscaler for dedicated functions."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

from hotplate.aio.retry import retry
from hotplate.aio.tasks import within
from hotplate.aio.work_queue import Requeue, WorkQueue
from hotplate.backends.kubernetes import manifests, names, services, standalone, status
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.backends.kubernetes.merging import replacing
from hotplate.backends.kubernetes.pods import PodRegistry
from hotplate.clients.kubernetes.api import (
    DEPLOYMENTS,
    SERVICES,
    ApiError,
    Conflict,
    Object,
    retry_on_conflict,
)
from hotplate.clients.kubernetes.watch import Watch
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Strategy, Template
from hotplate.model.pods import legal

log = logging.getLogger(__name__)

_RETRY = Backoff(0.02, 0.5)
_REMOVAL_TIMEOUT = 2.0
_CLOSE_TIMEOUT = 15.0


@dataclass(slots=True)
class _GroupState:
    workload: Template | Function
    size: int | None = None
    """The size that a function has asked for and not yet got. A pool's is never cleared."""
    is_due: bool = True
    is_waiting: bool = False
    written: object = None
    """The workload and the Deployment's uid that the objects were last written for."""
    problem: str = ""
    used_at: float = field(default_factory=time.monotonic)
    """When a standalone function's Service was last known to be called."""
    has_old_payloads: bool = False


class Deployments:
    def __init__(self, cluster: Cluster, pods: PodRegistry) -> None:
        self._cluster, self._pods = cluster, pods
        self._api, self._leases = cluster.api, cluster.leases
        self._groups: dict[str, _GroupState] = {}
        self._standalone: dict[str, str] = {}
        """The names of standalone functions' Deployments, by the functions' names."""
        self.watch = Watch(cluster.api, DEPLOYMENTS, cluster.selector, self._changed)
        self._may_list = True
        self._has_functions = False
        self.queue: WorkQueue[str] = WorkQueue("reconcile Deployments", self._reconcile)

    def scale(self, workload: Template | Function, size: int) -> None:
        if isinstance(workload, Function):
            self._want(manifests.function_name(self._cluster, workload), workload, size)
        elif size:
            self._want(manifests.pool_name(self._cluster, workload), workload, size)
        else:
            self._drop(manifests.pool_name(self._cluster, workload))

    def set_functions(self, functions: Collection[Function]) -> None:
        self._has_functions = True
        dedicated: dict[str, Function] = {}
        for each in functions:
            if each.scaling.strategy is Strategy.DEDICATED:
                # A standalone function's candidate comes after it, and must not roll it yet.
                dedicated.setdefault(manifests.function_name(self._cluster, each), each)
        for name, group in list(self._groups.items()):
            if isinstance(group.workload, Function) and name not in dedicated:
                self._drop(name)
        for name, function in dedicated.items():
            if name not in self._groups or self._groups[name].workload != function:
                self._want(name, function, None)

    async def without_warm_up(self, functions: list[Function]) -> list[Function]:
        """Takes the warm-up from deployed standalone revisions, so that one at zero stays so."""
        if any(each.standalone for each in functions):
            with contextlib.suppress(ApiError):
                await self.watch.ready()

        def adopted(function: Function) -> Function:
            item = self.watch.items.get(manifests.function_name(self._cluster, function))
            if not item or _revision_of(item) != names.revision_key(function):
                return function
            return replace(function, scaling=replace(function.scaling, warm_up=0))

        return [adopted(each) if each.standalone else each for each in functions]

    async def standalone_name(self, function: str) -> str | None:
        """The name of a standalone function's Deployment and Service."""
        if not self._has_defect(function):
            return self._standalone.get(function)
        with contextlib.suppress(ApiError):
            await self.watch.ready()
        items = self.watch.items.items()
        return next((name for name, e in items if names.standalone_function(e) == function), None)

    def note_use(self, function: str) -> bool:
        if name := self._standalone.get(function):
            self._groups[name].used_at = time.monotonic()
            self._pods.offer_group(name)
        return name is not None

    async def resync(self) -> None:
        """Retries what failed, renews our leases, and deletes Deployments that have no lease.

        Nothing is deleted before `set_functions`, since until then any Deployment may be wanted.
        """
        for name, group in self._groups.items():
            if group.problem or group.size == 0:
                self._schedule(name, group)
        if not self._groups and not self._may_list:
            return  # under a role that allows only pods
        try:
            self._may_list = await self.watch.is_available()
        except ApiError:
            return
        for name, item in list(self.watch.items.items()):
            with contextlib.suppress(ApiError):
                if name in self._groups or self._outlasts_a_defect(item):
                    await self._api.patch(DEPLOYMENTS, name, self._leases.renewal(item))
                    await self._tend_standalone(item)
                elif self._has_functions and not self._is_needed(item):
                    await self._api.delete(DEPLOYMENTS, item, if_unchanged=True)

    async def close(self) -> None:
        """Cancels reconciling, but waits for the removals that have been asked for."""
        await self.watch.close()
        for name in self._groups:
            self.queue.cancel(name)
        await within(_CLOSE_TIMEOUT, self.queue.join())
        await self.queue.close()
        self._leases.sign_off()
        await within(_REMOVAL_TIMEOUT, asyncio.gather(*map(self._renew, self._groups)))

    async def _renew(self, name: str) -> None:
        if item := self.watch.items.get(name):
            with contextlib.suppress(ApiError):
                await self._api.patch(DEPLOYMENTS, name, self._leases.renewal(item))

    def _want(self, name: str, workload: Template | Function, size: int | None) -> None:
        group = self._groups.setdefault(name, _GroupState(workload))
        group.workload, group.size = workload, group.size if size is None else size
        self._pods.groups[name] = workload
        if isinstance(workload, Function) and workload.standalone:
            self._standalone[workload.name] = name
        self._schedule(name, group)

    def _drop(self, name: str) -> None:
        if group := self._groups.pop(name, None):
            del self._pods.groups[name]
            workload = group.workload
            if isinstance(workload, Function) and self._standalone.get(workload.name) == name:
                del self._standalone[workload.name]
            self.queue.add(name)

    def _has_defect(self, name: str) -> bool:
        function = self._cluster.listener.function(name)
        return bool(function and function.defect)

    def _outlasts_a_defect(self, item: Object) -> bool:
        """A standalone function's pods go on serving when it can no longer be put together."""
        function = names.standalone_function(item)
        return function is not None and self._has_defect(function)

    def _is_needed(self, item: Object) -> bool:
        """Whether a server holds the Deployment, or a successor has yet to take over its size."""
        function = names.label(item, names.FUNCTION)
        return self._leases.is_held(item) or any(
            self._groups[name].written is None and legal(each, 63) == function
            for each, name in self._standalone.items()
        )

    def _schedule(self, name: str, group: _GroupState) -> None:
        group.is_due = True
        self.queue.add(name)

    async def _reconcile(self, name: str) -> None:
        if (group := self._groups.get(name)) is None:
            try:
                await retry(partial(self._remove, name), Requeue, _RETRY, timeout=_REMOVAL_TIMEOUT)
            except Exception as error:
                log.info("the Deployment %s stays until its leases lapse: %s", name, error)
            return
        group.is_due, size = False, group.size
        if size != 0:
            self._pods.offer_group(name)
        try:
            await self.watch.ready()
            replicas = await retry_on_conflict(partial(self._apply, name, group, size))
            if size and isinstance(group.workload, Function):
                await self._pods.retry_group(name)
        except CallError as error:
            self._failed(group, error)
            return
        except Exception as error:
            log.exception("the Deployment %s could not be brought about", name)
            cause = f"{type(error).__name__}: {error}"
            self._failed(group, CallError(Reason.START_FAILED, cause))
            return
        group.problem = ""
        # A step to zero that had to wait is tried again when leases are renewed.
        group.is_waiting = size == 0 and replicas > 0 and not group.is_due
        if isinstance(group.workload, Function) and not (group.is_due or group.is_waiting):
            group.size = None
        if size:
            self._pods.offer_group(name)
            self._report_failure(self.watch.items.get(name))

    async def _apply(self, name: str, group: _GroupState, size: int | None) -> int:
        """Creates or updates the Deployment, and returns how many replicas it is to have."""
        workload = group.workload
        function = workload if isinstance(workload, Function) else None
        wanted, payload = await self._manifest(name, workload, size)
        if name not in self.watch.items:
            await self._cluster.installation.verify(self._api)
        item = await self._api.get(DEPLOYMENTS, name) or await self._api.create(DEPLOYMENTS, wanted)
        replicas, written = self._replicas(item, group, size), (workload, item["metadata"]["uid"])
        changes: Object = self._leases.renewal(item) | {"spec": {"replicas": replicas}}
        changes["metadata"]["resourceVersion"] = item["metadata"]["resourceVersion"]
        if group.written != written and payload:
            await payload.store(self._cluster, manifests.reference_to(item, manifests.DEPLOYMENT))
            group.has_old_payloads = True
            changes["spec"]["replicas"] = max(replicas, self._inherited(item) if size else 0)
            # Only for another revision, or a new server would undo a `kubectl rollout restart`.
            if _revision_of(item) != _revision_of(wanted):
                template = replacing(item["spec"]["template"], wanted["spec"]["template"])
                changes["spec"]["template"] = template
                changes["metadata"]["labels"] = template["metadata"]["labels"]
        elif group.written != written:
            changes["spec"]["template"] = wanted["spec"]["template"]
        try:
            await self._api.patch(DEPLOYMENTS, name, changes)
        except ApiError as error:  # one that has just been deleted is made again
            if error.status == 404:
                raise Conflict(error.status, error.message) from None
            raise
        if function and group.written != written:
            await services.apply(self._cluster, item, function)
        group.written = written
        return replicas

    async def _manifest(
        self, name: str, workload: Template | Function, size: int | None
    ) -> tuple[Object, standalone.Payload | None]:
        cluster = self._cluster
        confine = partial(self._pods.policies.confine, access=workload.network)
        if isinstance(workload, Template):
            image = await cluster.image(workload.environment)
            pod = await confine(manifests.pod_template(cluster, workload, image))
            return manifests.deployment(cluster, name, names.POOL, pod, size or 0), None
        if not workload.standalone:
            image = await cluster.image(workload.environment)
            pod = manifests.pod_template(cluster, workload.template(), image, workload)
            return manifests.deployment(
                cluster, name, names.GROUP, await confine(pod), size or 0
            ), None
        image = await cluster.image_for(workload)
        payload = standalone.Payload(name, workload, image, cluster.settings.limits)
        pod = manifests.pod_template(cluster, workload.template(), image, workload, payload)
        # With no pods at first, since they need Secrets that the Deployment is to own.
        deployment = manifests.deployment(cluster, name, names.GROUP, await confine(pod), 0)
        return manifests.standalone_deployment(deployment, workload), payload

    def _inherited(self, item: Object) -> int:
        """For a Deployment at zero, the size of any other of its function, whose load it takes."""
        if item["spec"]["replicas"]:
            return 0
        function, name = names.label(item, names.FUNCTION), names.name_of(item)
        sizes = (
            each["spec"]["replicas"]
            for other, each in self.watch.items.items()
            if other != name and names.label(each, names.FUNCTION) == function
        )
        return int(max(sizes, default=0))

    async def _tend_standalone(self, item: Object) -> None:
        """Restores a Service that has gone, and deletes earlier revisions' Secrets after a roll."""
        group = self._groups.get(name := names.name_of(item))
        if not (group and isinstance(function := group.workload, Function) and function.standalone):
            return
        if group.written and not await self._api.get(SERVICES, name):
            await services.apply(self._cluster, item, function)
        held = (names.label(pod, names.REVISION_KEY) for pod in self._pods.members(name))
        if group.has_old_payloads and {_revision_of(item), *held} == {names.revision_key(function)}:
            await standalone.remove_other_payloads(self._cluster, name, function)
            group.has_old_payloads = group.workload is not function

    def _replicas(self, item: Object, group: _GroupState, size: int | None) -> int:
        """The replicas to ask for. An autoscaler decides a function's, except to zero and back."""
        if isinstance(group.workload, Template):
            return size or 0
        # At first our own leases are still being withdrawn. Later, one would be a new use.
        is_leased = self._leases.is_held if group.is_waiting else self._leases.held_by_others
        members = self._pods.members(names.name_of(item))
        # A cluster autoscaler needs a while to see a pod that has no node.
        is_pending = not group.is_waiting and any(map(status.unschedulable, members))
        # The scheduler knows only of one revision's pods, and those of another may be serving.
        is_called = (
            group.workload.standalone
            and any(map(status.is_ready, members))
            and time.monotonic() - group.used_at < group.workload.scaling.idle_timeout
        )
        if size == 0 and not (is_pending or is_called or any(map(is_leased, members))):
            return 0
        return max(int(item["spec"]["replicas"]), size or 0)

    async def _remove(self, name: str) -> None:
        """Deletes the Deployment or, if another server has a lease on it, withdraws only ours."""
        try:
            item = await self._api.get(DEPLOYMENTS, name)
            if not item or name in self._groups or self._outlasts_a_defect(item):
                return
            if self._leases.held_by_others(item):
                await self._api.patch(DEPLOYMENTS, name, self._leases.withdrawal(item))
            else:
                await self._api.delete(DEPLOYMENTS, item, if_unchanged=True)
        except ApiError as error:
            if error.is_transient or isinstance(error, Conflict):
                raise Requeue(error) from None
            raise

    def _changed(self, old: Object | None, new: Object | None) -> None:
        name = names.name_of(new or old or {})
        if new is None and (group := self._groups.get(name)):
            self._schedule(name, group)
        self._report_failure(new)

    def _report_failure(self, item: Object | None) -> None:
        """Reports pods that are refused, as for a quota, which only the Deployment shows."""
        group = item and self._groups.get(names.name_of(item))
        if not item or not group or not item["spec"]["replicas"]:
            return
        for condition in item.get("status", {}).get("conditions", ()):
            if condition["type"] == "ReplicaFailure" and condition["status"] == "True":
                message = f"Kubernetes: {condition['message']}"
                self._failed(group, CallError(Reason.START_FAILED, message))

    def _failed(self, group: _GroupState, error: CallError) -> None:
        is_new, group.problem = not group.problem, error.message
        if isinstance(group.workload, Function):
            self._cluster.listener.scale_failed(what := group.workload.name, error)
        else:
            what = f"the pool of {group.workload.environment.name}"
        if is_new:
            log.warning("%s cannot be scaled: %s", what, error.message)


def _revision_of(deployment: Object) -> str | None:
    return names.label(deployment["spec"]["template"], names.REVISION_KEY)
