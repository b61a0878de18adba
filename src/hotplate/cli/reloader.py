"""Keeps a running engine in step with its project, on SIGHUP or as files change."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace

from hotplate.artifacts.snapshots import Snapshots
from hotplate.cli import wiring
from hotplate.cli.file_watch import FileWatch
from hotplate.cli.settings import RunSettings
from hotplate.engine.backend import Provider
from hotplate.engine.core import Engine
from hotplate.engine.rollout import roll_out
from hotplate.engine.tasks import Tasks, finish_in_thread
from hotplate.model.errors import CallError, SetupError
from hotplate.model.function import Function, Handler
from hotplate.project.load import Project
from hotplate.store.state_folder import StateFolder

log = logging.getLogger(__name__)

_SLOW = 5.0
_STILL_RELOADING = (
    "still reloading: waiting for a build, a slow load, or streams to end at max_instances"
)
_DOUBT = 0.5
"""An editor may remove or empty a file before it writes the new one, so a loss is checked twice."""


class Reloader:
    def __init__(
        self,
        settings: RunSettings,
        state: StateFolder,
        engine: Engine,
        backend: Provider,
        on_change: Callable[[list[Function]], None],
    ) -> None:
        self._settings = settings
        self._state = state
        self._engine = engine
        self._backend = backend
        self._on_change = on_change
        self._rollouts = Tasks()
        self._files = FileWatch(wiring.private_paths(state), self._on_files_changed)
        self._files_changed = False
        self._snapshots = asyncio.Lock()
        """Held from taking snapshots until `_project` names them, so that none is pruned."""
        self._watches = False

    async def begin(self, project: Project, asked: asyncio.Event, *, watch: bool) -> Project:
        """Returns the project as it is served."""
        self._project, self._asked = await self._fit(project, []), asked
        self._watches = watch
        self._engine.configure(self._project.functions, project.environments)
        self._on_change(self._engine.functions())
        await self._prune()
        await self._watch(project)
        return self._project

    async def run(self) -> None:
        following = Tasks()
        following.spawn(self._follow_tags(), "follow tags")
        try:
            while await self._asked.wait():
                self._asked.clear()
                try:
                    async with self._snapshots:
                        await self._reload()
                except SetupError as error:
                    log.error("not reloaded: %s", error)
                except Exception:
                    log.exception("not reloaded")
        finally:
            await following.cancel()
            await self._files.close()
            await self._rollouts.cancel()

    async def _follow_tags(self) -> None:
        """Moves functions to what their images' tags now stand for. It reads no file."""
        while True:
            await asyncio.sleep(self._settings.containers.image_refresh)
            async with self._snapshots:
                began = time.monotonic()
                functions = await self._backend.fit(self._as_read, afresh=True)
                if _revisions(functions) != _revisions(self._project.functions):
                    await self._adopt(replace(self._project, functions=functions), began)

    async def _reload(self) -> None:
        began = time.monotonic()
        by_watcher, self._files_changed = self._files_changed, False
        project = await self._load()
        if self._looks_half_saved(project):
            await asyncio.sleep(_DOUBT)
            project = await self._load()
        await self._watch(project)
        project = self._keep_what_lost_its_handler(project)
        project = await self._fit(project, self._project.warnings, afresh=not by_watcher)
        unchanged = project.functions == self._project.functions
        # A build or a load that failed may have had a passing cause, so SIGHUP tries again.
        if unchanged and by_watcher and project.environments == self._project.environments:
            return
        await self._adopt(project, began)

    async def _adopt(self, project: Project, began: float) -> None:
        self._project = project
        await self._rollouts.cancel()
        self._rollouts.spawn(self._roll_out(project, began), "roll out")

    async def _load(self) -> Project:
        return await finish_in_thread(wiring.load, self._settings, self._state)

    def _looks_half_saved(self, project: Project) -> bool:
        names = {function.name for function in project.functions}
        lost = any(function.name not in names for function in self._project.functions)
        return lost or (project.discovered and not self._project.discovered)

    def _keep_what_lost_its_handler(self, project: Project) -> Project:
        names = {function.name for function in project.functions}
        kept = [
            function
            for function in self._engine.functions()
            if project.discovered and self._project.discovered and function.name not in names
            if isinstance(function.entry, Handler)
            and (project.folder / function.entry.file).exists()
        ]
        warnings = [f"{each.entry} is gone, so its last revision keeps serving" for each in kept]
        return replace(
            project, functions=project.functions + kept, warnings=project.warnings + warnings
        )

    async def _fit(self, project: Project, said: list[str], *, afresh: bool = False) -> Project:
        for warning in project.warnings:
            if warning not in said:
                log.warning("%s", warning)
        self._as_read = project.functions
        return replace(project, functions=await self._backend.fit(self._as_read, afresh=afresh))

    async def _roll_out(self, project: Project, began: float) -> None:
        failed = []

        def report(function: Function, error: CallError | None) -> None:
            if error:
                failed.append(function.name)
                log.error("%s was not reloaded: %s", function.name, error.message)
            else:
                if function.route != current[function.name].route:
                    self._on_change(self._engine.functions())
                taken = (time.monotonic() - began) * 1000
                log.info(
                    "%s is at revision %s after %.0fms", function.name, function.revision, taken
                )

        current = {function.name: function for function in self._engine.functions()}
        for function in project.functions:
            if function.name not in current:
                log.info("%s is new: /fn/%s", function.name, function.name)
        self._on_change([current.get(each.name, each) for each in project.functions])
        slow = asyncio.get_running_loop().call_later(_SLOW, log.info, _STILL_RELOADING)
        try:
            await roll_out(self._engine, project.functions, project.environments, report)
        finally:
            slow.cancel()
        self._on_change(self._engine.functions())
        log.info("the reload failed in part" if failed else "reloaded")
        await self._prune()

    async def _prune(self) -> None:
        async with self._snapshots:
            functions = (*self._engine.functions(), *self._project.functions)
            environments = (*self._project.environments, *(each.environment for each in functions))
            keep = {each.code for each in functions if each.code}
            keep |= {each.inputs for used in environments for each in used.dependencies}
            await finish_in_thread(Snapshots(self._state.snapshots).prune, keep)

    async def _watch(self, project: Project) -> None:
        if self._watches:
            await self._files.follow(project.inputs)

    def _on_files_changed(self) -> None:
        self._files_changed = True
        self._asked.set()


def _revisions(functions: list[Function]) -> list[str]:
    return [function.revision for function in functions]
