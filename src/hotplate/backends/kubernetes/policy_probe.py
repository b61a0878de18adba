"""The pod and the Service against which functions' pods check their NetworkPolicies."""

import asyncio
import contextlib
import ipaddress
import socket
import time
from collections.abc import Mapping

from hotplate.agent.policy_probe import CLOSED_PORT, OPEN_PORT
from hotplate.backends.kubernetes import manifests, names, probe_pods, status
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.backends.kubernetes.policy_rules import PROBE
from hotplate.clients.kubernetes.api import PODS, SERVICES, Object, allowing
from hotplate.model.errors import CallError, Reason
from hotplate.model.pods import legal

_UNREACHABLE_AFTER = 20.0


class PolicyProbe:
    def __init__(self, cluster: Cluster, pods: Mapping[str, Object]) -> None:
        """`pods` is the watch's live copy, by name."""
        self.address = ""
        """That of the Service. It lasts as long as the installation, since Deployments hold it."""
        self.name_servers: list[str] = []
        self._cluster, self._api, self._pods = cluster, cluster.api, pods
        self._service = f"{legal(cluster.settings.installation)}-network-probe"
        self._pod = f"{self._service[:50]}-{manifests.settings_hash(cluster)}"
        self._labels = cluster.labels | {names.NETWORK: PROBE}
        self._answered: str | None = None
        """The uid of the pod that has answered."""

    async def provide(self) -> None:
        """Starts the probe if need be, and renews our lease on it. Raises `CallError`."""
        await self._provide_service()
        began, running_since = time.monotonic(), None
        while True:
            if pod := await self._leased_pod():
                if await self._answers(pod):
                    return
                probe_pods.check_start(self._cluster, pod, time.monotonic() - began)
                if status.phase(pod) == "Running":
                    running_since = running_since or time.monotonic()
            now = time.monotonic()
            if now - (running_since or now) > _UNREACHABLE_AFTER:
                message = f"cannot reach the pod {self._pod} on UDP port {OPEN_PORT}"
                raise CallError(Reason.START_FAILED, f"{message}; is hotplate inside the cluster?")
            if now - began > probe_pods.START_TIMEOUT:
                raise CallError(Reason.START_FAILED, f"the pod {self._pod} did not start in time")
            await asyncio.sleep(probe_pods.POLL_INTERVAL)

    async def release(self) -> None:
        """Deletes the pod, unless another server needs it."""
        pod = await self._api.get(PODS, self._pod) if self.address else None
        if pod and not self._cluster.leases.held_by_others(pod):
            await self._api.delete(PODS, pod, if_unchanged=False)

    async def _provide_service(self) -> None:
        if not (found := await self._api.get(SERVICES, self._service)):
            numbers = {"open": OPEN_PORT, "closed": CLOSED_PORT}
            ports = [{"name": name, "port": n, "protocol": "UDP"} for name, n in numbers.items()]
            spec = {"selector": self._labels, "ports": ports, "clusterIP": self.address}
            owners = self._cluster.installation.as_owner
            metadata = {"name": self._service, "labels": self._labels, "ownerReferences": owners}
            with allowing(409):
                await self._api.create(SERVICES, {"metadata": metadata, "spec": spec})
            found = await self._api.call("GET", self._api.path(SERVICES, self._service))
        self.address = found["spec"]["clusterIP"]

    async def _leased_pod(self) -> Object | None:
        """The pod, or None while it is being made or replaced."""
        with allowing(404, 409, 422):
            if (pod := self._pods.get(self._pod)) is None:
                layer = probe_pods.policy_probe(self._cluster, "answer")
                labels = {"metadata": {"labels": self._labels}}
                await self._api.create(
                    PODS, probe_pods.manifest(self._cluster, self._pod, layer, labels)
                )
            elif status.phase(pod) in ("Failed", "Succeeded"):
                await self._api.delete(PODS, pod, if_unchanged=False)
                if not self._answered:  # another would fail in the same way
                    return pod
                self._answered = None
            elif not names.is_leaving(pod):
                return await self._api.patch(PODS, self._pod, self._cluster.leases.renewal(pod))
        return None

    async def _answers(self, pod: Object) -> bool:
        uid, host = pod["metadata"]["uid"], status.address(pod)
        if host and uid != self._answered:
            loop = asyncio.get_running_loop()
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.socket(family, socket.SOCK_DGRAM) as asking, contextlib.suppress(OSError):
                asking.setblocking(False)
                asking.connect((host, OPEN_PORT))
                asking.send(b"?")
                async with asyncio.timeout(1):
                    reply = await loop.sock_recv(asking, 1024)
                listed = reply.decode().split()
                self.name_servers = [str(ipaddress.ip_address(e.partition("%")[0])) for e in listed]
                self._answered = uid
        return bool(uid == self._answered)
