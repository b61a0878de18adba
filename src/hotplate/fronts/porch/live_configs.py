"""Follows FunctionConfig resources, and keeps their finalizer and their status."""

import asyncio
import logging

from hotplate.aio.tasks import Tasks
from hotplate.clients.kubernetes.api import Api, ApiError, Object, allowing
from hotplate.clients.kubernetes.watch import Watch
from hotplate.fronts.porch.configs import Configs

log = logging.getLogger(__name__)

GROUP = "apis/config.porch.kpt.dev/v1alpha1"
FINALIZER = "config.porch.kpt.dev/functionconfig-function-runner"

_KIND = f"{GROUP}/functionconfigs"
_RETRY_AFTER = 5.0


class LiveConfigs:
    def __init__(self, api: Api, configs: Configs) -> None:
        self._api, self._configs = api, configs
        self._watch = Watch(api, _KIND, "", self._changed)
        self._due: dict[str, str] = {}
        """Those to be written to, and what is wrong with each."""
        self._writer: asyncio.Task[None] | None = None
        self._tasks = Tasks()

    async def open(self) -> None:
        """Raises `ApiError`."""
        if not await self._watch.is_offered():
            log.info("FunctionConfigs are not read: %s", self._watch.problem)

    async def close(self) -> None:
        await self._watch.close()
        await self._tasks.cancel()

    def _changed(self, old: Object | None, new: Object | None) -> None:
        name = (new or old or {})["metadata"]["name"]
        is_live = new and "deletionTimestamp" not in new["metadata"]
        self._due[name] = self._configs.put(name, new.get("spec", {}) if new and is_live else None)
        if self._writer is None or self._writer.done():
            self._writer = self._tasks.keep(self._write_all, "write to FunctionConfigs")

    async def _write_all(self) -> None:
        while self._due:
            name = next(iter(self._due))
            problem = self._due.pop(name)
            try:
                # After a conflict, the change that caused it brings us back.
                with allowing(404, 409):
                    if item := self._watch.items.get(name):
                        await self._write(name, item, problem)
            except ApiError as error:
                log.warning("the FunctionConfig %s was not updated: %s", name, error)
                if error.status is None or error.status >= 429:
                    self._due.setdefault(name, problem)
                    await asyncio.sleep(_RETRY_AFTER)
            except Exception:
                self._due.setdefault(name, problem)  # last, so that the others are written first
                raise

    async def _write(self, name: str, item: Object, problem: str) -> None:
        metadata = item["metadata"]
        finalizers, is_going = metadata.get("finalizers") or [], "deletionTimestamp" in metadata
        if (FINALIZER in finalizers) == is_going:
            others = [each for each in finalizers if each != FINALIZER]
            changes = {"finalizers": others if is_going else [*others, FINALIZER]}
            changes["resourceVersion"] = metadata["resourceVersion"]
            await self._api.patch(_KIND, name, {"metadata": changes})
        status = {
            "functionRunnerObservedGeneration": metadata["generation"],
            "error": problem or None,
        }
        current = item.get("status") or {}
        if not is_going and any(
            (current.get(key) or None) != value for key, value in status.items()
        ):
            await self._api.patch(_KIND, f"{name}/status", {"status": status})
