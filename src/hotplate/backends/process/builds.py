"""Installs each set of dependencies once, in a sandbox, and gives environments theirs."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from hotplate.artifacts import installers
from hotplate.artifacts.dependency_sets import DependencySets, HeldFolder
from hotplate.artifacts.trees import make_folder
from hotplate.backends.process.contents import Contents, Gather, Shelf
from hotplate.backends.process.instance import ProcessInstance
from hotplate.backends.process.tools import Tools
from hotplate.backends.process.zygote import NOBODY, can_drop_root
from hotplate.engine.backend import BackendListener, BuildLog
from hotplate.engine.tasks import Tasks, finish_in_thread
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Dependencies, Environment
from hotplate.model.units import format_duration

TIMEOUT = 30 * 60.0
RETRY_AFTER = 60.0

_NODE_AGENT = Path(__file__).parents[2] / "agent" / "node"
_REPORT_EVERY = 10.0

RunSandbox = Callable[[Gather], AbstractAsyncContextManager[ProcessInstance]]


@dataclass(slots=True)
class _Build:
    task: asyncio.Task[CallError | None]
    ended: float = 0.0


class _ToLog:
    def __init__(self, log: BuildLog) -> None:
        self.wrote = log.write

    def leaving(self) -> None:
        """Nobody else removes a process."""

    def exited(self) -> None:
        """The build waits for this itself."""


class Builds:
    def __init__(self, sets: DependencySets, tools: Tools, run_sandbox: RunSandbox) -> None:
        self.listener: BackendListener | None = None
        self._sets = sets
        self._tools = tools
        self._run_sandbox = run_sandbox
        self._builds: dict[tuple[Dependencies, str], _Build] = {}
        self._wanted: set[Dependencies] | None = None
        self._tasks = Tasks()

    async def hold(self, dependencies: Dependencies, environment: Environment) -> HeldFolder:
        """Builds the set if need be. Raises `CallError`."""
        platform = self._tools.platform_of(dependencies.runtime, environment)
        key = dependencies, platform
        while (held := self._sets.hold(*key)) is None:
            build = self._builds.get(key)
            # A failure stands for a while, so that a pool's retries do not pester a registry.
            if build is None or (build.ended and time.monotonic() - build.ended > RETRY_AFTER):
                work = self._build(dependencies, platform, environment)
                build = self._builds[key] = _Build(self._tasks.spawn(work, "build"))
            await asyncio.wait([build.task])
            if build.task.cancelled():
                raise CallError(Reason.START_FAILED, "its build was stopped")
            if failure := build.task.result():
                build.ended = build.ended or time.monotonic()
                raise failure.copy()
            self._builds.pop(key, None)
        return held

    def keep(self, wanted: set[Dependencies]) -> None:
        """Stops the builds of any others, and has their sets removed once nothing uses them."""
        self._wanted = wanted
        for key in [key for key in self._builds if key[0] not in wanted]:
            self._builds.pop(key).task.cancel()
        self._tasks.spawn(self.prune(), "prune dependencies")

    async def prune(self) -> None:
        if self._wanted is not None:
            await finish_in_thread(self._sets.prune, self._wanted)

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _build(
        self, dependencies: Dependencies, platform: str, environment: Environment
    ) -> CallError | None:
        assert self.listener is not None
        log = self.listener.building(dependencies.label)
        try:
            failure = await self._install(dependencies, platform, environment, log)
        except (CallError, OSError) as error:
            failure = str(error)
        except asyncio.CancelledError:
            log.finish("it was interrupted")
            raise
        return log.finish(failure)

    async def _install(
        self, dependencies: Dependencies, platform: str, environment: Environment, log: BuildLog
    ) -> str | None:
        folder = Path()

        async def gather(shelf: Shelf) -> Contents:
            nonlocal folder
            folder = shelf.folder / "build"
            return await self._for_a_build(dependencies, environment, shelf, folder)

        async with self._run_sandbox(gather) as sandbox:
            sandbox.watch(_ToLog(log))
            if not await _finishes(sandbox, log):
                return f"it took over {format_duration(TIMEOUT)}"
            ended = await sandbox.stop()
            if ended.code != 0:
                return "it ran out of memory" if ended.out_of_memory else f"the installer {ended}"
            await finish_in_thread(
                self._sets.add, dependencies, platform, folder / installers.RESULT
            )
        return None

    async def _for_a_build(
        self, dependencies: Dependencies, environment: Environment, shelf: Shelf, folder: Path
    ) -> Contents:
        tools = self._tools
        contents = Contents.basic(tools.python(environment), tools)
        contents.variables |= tools.build_variables
        contents.show += [*dependencies.outside, *installers.paths_named_by(tools.build_variables)]
        make_folder(folder, 0o755)
        if can_drop_root():
            # Root keeps the group's rights, for where it cannot become nobody.
            os.chown(folder, NOBODY, -1)
            folder.chmod(0o775)
        inside = await shelf.add(contents, folder.name, folder)
        contents.writable.append(inside)
        inputs = await shelf.add(contents, "inputs", dependencies.inputs.path)
        uv = await shelf.add(contents, "uv", tools.uv()) if dependencies.runtime == "python" else ""
        contents.program = installers.command(dependencies, inputs, inside, uv, contents.python)
        return contents


async def _finishes(sandbox: ProcessInstance, log: BuildLog) -> bool:
    for turn in range(1, int(TIMEOUT / _REPORT_EVERY) + 1):
        try:
            await asyncio.wait_for(sandbox.wait(), _REPORT_EVERY)
            return True
        except TimeoutError:
            so_far = format_duration(turn * _REPORT_EVERY)
            log.write("hotplate", f"still installing after {so_far}\n".encode())
    return False


async def for_functions(
    environment: Environment, tools: Tools, builds: Builds, shelf: Shelf
) -> Contents:
    contents = Contents.basic(tools.python(environment), tools)
    contents.own_packages = environment.interpreter is not None
    for dependencies in environment.dependencies:
        shelf.held.append(await builds.hold(dependencies, environment))
        inside = await shelf.add(contents, f"{dependencies.runtime}-packages", shelf.held[-1].path)
        packages = os.path.normpath(f"{inside}/{installers.packages_within(dependencies)}")
        # The variables are for commands, and for whatever a handler starts.
        if dependencies.runtime == "node":
            contents.node_packages = contents.variables["NODE_PATH"] = packages
            contents.put_first_on_path(f"{packages}/.bin")
        else:
            contents.python_packages = contents.variables["PYTHONPATH"] = packages
            contents.put_first_on_path(f"{packages}/bin")
    if environment.runtime == "node":
        agent = await shelf.add(contents, "agent", _NODE_AGENT)
        contents.agent = [tools.required_node(), f"{agent}/main.cjs"]
        contents.variables["HOTPLATE_PRELOAD"] = ",".join(environment.preload)
    else:
        contents.preload = environment.preload
    return contents
