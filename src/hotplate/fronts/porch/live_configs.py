"""Follows FunctionConfig resources, and keeps their finalizer and their status."""

import asyncio
import logging

from hotplate.aio.work_queue import Requeue, WorkQueue
from hotplate.clients.kubernetes.api import Api, ApiError, Object, allowing
from hotplate.clients.kubernetes.watch import Watch
from hotplate.fronts.porch.configs import Configs
from hotplate.model.backoff import Backoff

log = logging.getLogger(__name__)

GROUP = "apis/config.porch.kpt.dev/v1alpha1"
FINALIZER = "config.porch.kpt.dev/functionconfig-function-runner"

_KIND = f"{GROUP}/functionconfigs"
_BACKOFF = Backoff(1.0, 10.0)


class LiveConfigs:
    def __init__(self, api: Api, configs: Configs) -> None:
        self._api, self._configs = api, configs
        self._watch = Watch(api, _KIND, "", self._changed)
        self._problems: dict[str, str] = {}
        """What is wrong with each FunctionConfig, by its name. Empty for a valid one."""
        self._queue = WorkQueue(
            "write to FunctionConfigs", self._reconcile, workers=1, backoff=_BACKOFF
        )

    async def open(self) -> None:
        """Begins to watch, if the cluster has FunctionConfigs. Raises `ApiError`."""
        if not await self._watch.is_available():
            log.info("FunctionConfigs are not read: %s", self._watch.problem)

    async def close(self) -> None:
        await self._watch.close()
        await self._queue.close()

    def _changed(self, old: Object | None, new: Object | None) -> None:
        name = (new or old or {})["metadata"]["name"]
        is_live = new and "deletionTimestamp" not in new["metadata"]
        problem = self._configs.put(name, new.get("spec", {}) if new and is_live else None)
        if new:
            self._problems[name] = problem
            self._queue.add(name)
        else:
            self._problems.pop(name, None)

    async def _reconcile(self, name: str) -> None:
        try:
            # After a conflict, the change that caused it queues the name again.
            with allowing(404, 409):
                if item := self._watch.items.get(name):
                    await self._write(name, item, self._problems.get(name, ""))
        except ApiError as error:
            log.warning("the FunctionConfig %s was not updated: %s", name, error)
            if error.is_transient:
                await asyncio.sleep(_BACKOFF.first)  # every write waits, to spare the API server
                raise Requeue from error

    async def _write(self, name: str, item: Object, problem: str) -> None:
        metadata = item["metadata"]
        finalizers, is_deleting = metadata.get("finalizers") or [], "deletionTimestamp" in metadata
        if (FINALIZER in finalizers) == is_deleting:
            others = [each for each in finalizers if each != FINALIZER]
            changes = {"finalizers": others if is_deleting else [*others, FINALIZER]}
            changes["resourceVersion"] = metadata["resourceVersion"]
            await self._api.patch(_KIND, name, {"metadata": changes})
        generation = metadata["generation"]
        status = {"functionRunnerObservedGeneration": generation, "error": problem or None}
        current = item.get("status") or {}
        is_stale = any((current.get(key) or None) != value for key, value in status.items())
        if is_stale and not is_deleting:
            await self._api.patch(_KIND, f"{name}/status", {"status": status})
