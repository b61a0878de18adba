"""Ends pods that were deleted as they started.

Process 1 is deaf to SIGTERM until it has a handler, and a node sends only one. Such a pod would
keep its memory and its name, which a function's next start may need, for its whole grace period.
"""

import asyncio
import contextlib

from hotplate.backends.kubernetes import names, status
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.backends.kubernetes.pod_tasks import PodTasks
from hotplate.clients.kubernetes.api import Object
from hotplate.model.errors import CallError

_ASK_EVERY = 2.0


class Stragglers:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._tasks = PodTasks("dismiss a deleted pod", self._dismiss)
        self.close = self._tasks.close

    def changed(self, pod: Object, *, is_gone: bool) -> None:
        if is_gone:
            self._tasks.end(pod)
        elif names.is_deleted(pod) and status.address(pod):
            self._tasks.begin(pod)

    async def _dismiss(self, pod: Object) -> None:
        while True:
            await asyncio.sleep(_ASK_EVERY)
            with contextlib.suppress(OSError, CallError):
                async with asyncio.timeout(_ASK_EVERY):
                    await self._cluster.agent_of(pod).dismiss()
