"""Removes pods that others may be calling without us: first their labels, and later the pods."""

import asyncio
import contextlib
import time

from hotplate.backends.kubernetes import names
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.clients.kubernetes.api import PODS, ApiError, Object
from hotplate.engine.tasks import Tasks
from hotplate.model.errors import CallError
from hotplate.model.pods import PodOptions

_UNTIL = "hotplate.dev/retired-until"
_ASK_EVERY = 2.0


def retirement(options: PodOptions, port: int) -> Object:
    """Metadata to patch in. It says all that any server needs to finish the removal."""
    return {
        "labels": dict.fromkeys(dict(options.serving_labels)) | {names.RETIRED: str(port)},
        "annotations": {_UNTIL: f"{time.time() + options.linger:.3f}"},
    }


class Retirements:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pending: dict[str, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    def changed(self, pod: Object, *, is_gone: bool) -> None:
        uid = pod["metadata"]["uid"]
        if is_gone or names.is_deleted(pod):
            if task := self._pending.pop(uid, None):
                task.cancel()
        elif names.is_leaving(pod) and uid not in self._pending:
            self._pending[uid] = self._tasks.spawn(self._remove(pod), "remove a retired pod")

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _remove(self, pod: Object) -> None:
        with contextlib.suppress(KeyError, ValueError):
            await asyncio.sleep(float(pod["metadata"]["annotations"][_UNTIL]) - time.time())
        while True:
            if not await self._has_callers(pod):
                with contextlib.suppress(ApiError):
                    await self._cluster.api.delete(PODS, pod, if_unchanged=False)
                    return
            await asyncio.sleep(_ASK_EVERY)

    async def _has_callers(self, pod: Object) -> bool:
        """A WebSocket or a long reply outlasts any timeout."""
        with contextlib.suppress(OSError, CallError, ValueError):
            async with asyncio.timeout(_ASK_EVERY):
                link = self._cluster.agent_of(pod)
                return await link.has_callers(int(names.label(pod, names.RETIRED) or ""))
        return False
