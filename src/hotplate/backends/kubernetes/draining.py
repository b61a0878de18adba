"""Removes pods that others may be calling without us: first their labels, and later the pods."""

import asyncio
import contextlib
import time

from hotplate.backends.kubernetes import names
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.backends.kubernetes.pod_tasks import PodTasks
from hotplate.clients.kubernetes.api import PODS, ApiError, Object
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
        self._tasks = PodTasks("remove a retired pod", self._remove)
        self.close = self._tasks.close

    def changed(self, pod: Object, *, is_gone: bool) -> None:
        if is_gone or names.is_deleted(pod):
            self._tasks.end(pod)
        elif names.is_leaving(pod):
            self._tasks.begin(pod)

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
