"""Warns of web servers that other pods can reach, past hotplate and its API keys."""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Mapping

from hotplate.agent.policy_probe import REACHED
from hotplate.aio.work_queue import WorkQueue
from hotplate.backends.containers.agent_link import connect
from hotplate.backends.containers.layout import AGENT_PORT
from hotplate.backends.kubernetes import names, policy_rules, probe_pods, status
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.clients.kubernetes.api import POLICIES, Object
from hotplate.model.errors import CallError
from hotplate.model.function import Function, WebServer

log = logging.getLogger(__name__)

_WARNING = (
    "%s: its server listens at its pod's address, where other pods can call it past hotplate and "
    "its API keys, %s"
)


class Exposure:
    def __init__(self, cluster: Cluster, pods: Mapping[str, Object]) -> None:
        """`pods` is the watch's live copy, by name."""
        self._cluster, self._pods = cluster, pods
        self._names: set[str] = set()
        self._queue: WorkQueue[str] = WorkQueue("check who reaches a web server", self._warn)
        self._finding = asyncio.Lock()
        self._cause: str | None = None
        """Why pods can be reached, or empty if they cannot. It is found once."""

    def set_functions(self, functions: Collection[Function]) -> None:
        """A front's functions are left out, since its own router calls their pods."""
        before, self._names = (
            self._names,
            {
                each.name
                for each in functions
                if isinstance(each.entry, WebServer)
                and not (each.options or each.own_options or each.defect)
            },
        )
        for name in before - self._names:
            self._queue.cancel(name)
        for name in sorted(self._names - before):
            self._queue.add(name)

    async def close(self) -> None:
        await self._queue.close()

    async def _warn(self, name: str) -> None:
        async with self._finding:
            try:
                cause = self._cause = await self._find() if self._cause is None else self._cause
            except CallError as error:
                cause = f"unless a NetworkPolicy prevents that, which is not known: {error.message}"
        if cause:
            log.warning(_WARNING, name, cause)

    async def _find(self) -> str:
        cluster = self._cluster
        policies = await cluster.api.items(POLICIES)
        if not any(policy_rules.governs(each, "Ingress", cluster.labels) for each in policies):
            return "since no NetworkPolicy prevents that; the chart has one that does"
        knock = probe_pods.policy_probe(cluster, "knock", await self._an_agent(), str(AGENT_PORT))
        [end] = await probe_pods.run(cluster, knock)
        if end["exitCode"] == REACHED:
            return "since the cluster does not enforce NetworkPolicies, or one of them allows that"
        return (
            f"unless a NetworkPolicy prevents that: {end.get('message')}" if end["exitCode"] else ""
        )

    async def _an_agent(self) -> str:
        """Waits for the address of a function's pod that this server can connect to."""
        while True:
            for pod in list(self._pods.values()):
                if status.is_running(pod) and not names.is_leaving(pod):
                    with contextlib.suppress(OSError):
                        (await connect(host := status.address(pod) or "", AGENT_PORT)).close()
                        return host
            await asyncio.sleep(1)
