"""Keeps the served functions in step with the project's folder, on SIGHUP or as files change."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric

from hotplate.aio.file_watch import FileWatch
from hotplate.aio.tasks import finish_in_thread
from hotplate.fronts.native.deployed import DeployedFunctions
from hotplate.fronts.native.served import ServedFunctions
from hotplate.model.errors import SetupError
from hotplate.model.function import Handler
from hotplate.project.load import Project
from hotplate.store.failures import DatabaseError

log = logging.getLogger(__name__)

_RECHECK_AFTER = 0.5
"""An editor may remove or empty a file before it writes the new one, so a loss is checked twice."""


@dataclass(eq=False)
class Reloader:
    load: Callable[[], Project]
    served: ServedFunctions
    deployed: DeployedFunctions
    asked: asyncio.Event
    _files: FileWatch | None = field(default=None, init=False)
    _files_changed: bool = field(default=False, init=False)
    _has_failed: bool = field(default=False, init=False)
    _warned: list[str] = field(default_factory=list, init=False)

    async def begin(self, project: Project, unwatched: list[Path] | None) -> None:
        """Serves the project. Unless `unwatched` is None, its other files are watched."""
        if unwatched is not None:
            self._files = FileWatch(unwatched, self._on_files_changed)
        self._take(project)
        await self.served.begin()
        await self._watch(project)

    async def run(self) -> None:
        try:
            await self._watch(self._project)  # again, if this has failed before
            while await self.asked.wait():
                self.asked.clear()
                try:
                    async with self.served.lock:
                        await self._reload()
                    self._has_failed = False
                except SetupError as error:
                    self._has_failed = True
                    log.error("not reloaded: %s", error)
                except Exception:
                    self._has_failed = True
                    log.exception("not reloaded")
        finally:
            await self.close()

    def metrics(self) -> Iterator[Metric]:
        text = "1 while the project cannot be read, so that it is served as it last was"
        yield GaugeMetricFamily("hotplate_reload_failed", text, int(self._has_failed))

    async def close(self) -> None:
        """For a start that is interrupted before `run`."""
        if self._files:
            await self._files.close()

    async def _reload(self) -> None:
        began = time.monotonic()
        by_watcher, self._files_changed = self._files_changed, False
        project = await finish_in_thread(self.load)
        if self._looks_half_saved(project):
            await asyncio.sleep(_RECHECK_AFTER)
            project = await finish_in_thread(self.load)
        await self._watch(project)
        if not by_watcher:
            try:
                await self.deployed.restore()
            except DatabaseError as error:
                log.error("deployed functions are not read again: %s", error)
        self._take(self._keep_what_lost_its_handler(project))
        # A build or a load that failed may have had a passing cause, so SIGHUP tries again.
        await self.served.update(began, refresh=not by_watcher)

    def _take(self, project: Project) -> None:
        served, self._project = self.served, project
        served.own = {function.name: function for function in project.functions}
        served.environments = project.environments
        served.discovered_in = project.folder if project.discovered else None
        warnings = project.warnings + [
            f"{name} is served as it was deployed; `hotplate delete {name}` returns to the folder's"
            for name in sorted(served.own.keys() & served.deployed.keys())
        ]
        warnings += [
            f"{name} does not get the route {served.own[name].route}: a deployed function has it"
            for name in served.lost_routes()
        ]
        for warning in warnings:
            if warning not in self._warned:
                log.warning("%s", warning)
        self._warned = warnings

    def _looks_half_saved(self, project: Project) -> bool:
        names = {function.name for function in project.functions}
        lost = any(function.name not in names for function in self._project.functions)
        return lost or (project.discovered and not self._project.discovered)

    def _keep_what_lost_its_handler(self, project: Project) -> Project:
        names = {function.name for function in project.functions}
        kept = [
            self.served.last_good(function)
            for function in self._project.functions
            if project.discovered and self._project.discovered and function.name not in names
            if isinstance(function.entry, Handler)
            and (project.folder / function.entry.file).exists()
        ]
        warnings = [f"{each.entry} is gone, so its last revision keeps serving" for each in kept]
        return replace(
            project, functions=project.functions + kept, warnings=project.warnings + warnings
        )

    async def _watch(self, project: Project) -> None:
        if self._files:
            await self._files.follow(project.inputs)

    def _on_files_changed(self) -> None:
        self._files_changed = True
        self.asked.set()
