"""Finishes the removal of pods that do not go by themselves.

A retired pod may have callers that reach it without us. It loses its labels first, and is deleted
once it has lingered and has no caller left.

A pod that is deleted as it starts may miss its SIGTERM: process 1 ignores that until it has a
handler, and a node sends only one. The pod would keep its memory and its name, which the function's
next start may need, for its whole grace period. So its agent is asked to exit.

A server that claims a pod at its agent may die before it relabels the pod, which would then keep a
place in its pool and serve nobody.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from hotplate.aio.work_queue import Requeue, WorkQueue
from hotplate.backends.kubernetes import names
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.clients.kubernetes.api import PODS, ApiError, Object
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError
from hotplate.model.pods import PodOptions

_UNTIL = "hotplate.dev/retired-until"
_POLL_INTERVAL = 2.0
_RELABEL_TIMEOUT = 10.0
_BACKOFF = Backoff(_POLL_INTERVAL, _POLL_INTERVAL)


def retirement(options: PodOptions, port: int) -> Object:
    """The metadata that retires a pod. It says all that any server needs to finish the removal."""
    return {
        "labels": dict.fromkeys(dict(options.serving_labels)) | {names.RETIRED: str(port)},
        "annotations": {_UNTIL: f"{time.time() + options.linger:.3f}"},
    }


class PodReaper:
    def __init__(self, cluster: Cluster, pods: Mapping[str, Object]) -> None:
        """`pods` is the watch's live copy, by name."""
        self._cluster, self._pods = cluster, pods
        self._retired = WorkQueue("remove a retired pod", self._remove, backoff=_BACKOFF)
        self._terminating = WorkQueue("dismiss a deleted pod", self._request_exit)
        self._taken = WorkQueue("remove an abandoned pod", self._remove_taken, backoff=_BACKOFF)

    def remove_if_left_in_pool(self, name: str) -> None:
        self._taken.add(name)

    def is_taken(self, name: str) -> bool:
        return name in self._taken

    def changed(self, name: str) -> None:
        if not names.label(self._pods.get(name), names.POOL):
            self._taken.cancel(name)
        if (pod := self._pods.get(name)) is None:
            self._retired.cancel(name)
            self._terminating.cancel(name)
        elif names.is_deleted(pod):
            self._retired.cancel(name)
            self._terminating.add(name)
        elif names.is_leaving(pod):
            self._retired.add(name)

    async def close(self) -> None:
        await self._retired.close()
        await self._terminating.close()
        await self._taken.close()

    async def _remove_taken(self, name: str) -> None:
        await asyncio.sleep(_RELABEL_TIMEOUT)
        try:
            await self._cluster.api.delete(PODS, self._pods[name], if_unchanged=True)
        except ApiError as error:
            raise Requeue from error

    async def _remove(self, name: str) -> None:
        pod = self._pods[name]
        with contextlib.suppress(KeyError, ValueError):
            await asyncio.sleep(float(pod["metadata"]["annotations"][_UNTIL]) - time.time())
        if not await self._has_callers(pod):
            with contextlib.suppress(ApiError):
                return await self._cluster.api.delete(PODS, pod, if_unchanged=False)
        raise Requeue

    async def _has_callers(self, pod: Object) -> bool:
        """Asks the pod's agent, since a WebSocket or a long reply outlasts any timeout."""
        with contextlib.suppress(OSError, CallError, ValueError):
            async with asyncio.timeout(_POLL_INTERVAL):
                link = self._cluster.agent_of(pod)
                return await link.has_callers(int(names.label(pod, names.RETIRED) or ""))
        return False

    async def _request_exit(self, name: str) -> None:
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            with contextlib.suppress(OSError, CallError):
                async with asyncio.timeout(_POLL_INTERVAL):
                    await self._cluster.agent_of(self._pods[name]).request_exit()
