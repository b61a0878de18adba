"""Installs dependencies in a sandbox, and gives environments theirs."""

import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts import installers
from hotplate.artifacts.bundle import AGENT
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.trees import FolderLock, make_folder
from hotplate.backends.builds import Builds
from hotplate.backends.process.instance import ProcessInstance
from hotplate.backends.process.tools import Tools
from hotplate.backends.process.zygote import can_drop_root
from hotplate.backends.process.zygote_spec import Contents, Gather, Shelf
from hotplate.backends.sandbox import NOBODY
from hotplate.engine.backend import BuildLog
from hotplate.model.function import Dependencies, Environment
from hotplate.model.language import LANGUAGES, NODE, PYTHON

RunSandbox = Callable[[Gather], AbstractAsyncContextManager[ProcessInstance]]


class ProcessBuilds(Builds):
    def __init__(self, sets: DependencySets, tools: Tools, run_sandbox: RunSandbox) -> None:
        super().__init__(sets)
        self._tools = tools
        self._run_sandbox = run_sandbox

    async def hold_for(self, dependencies: Dependencies, environment: Environment) -> FolderLock:
        platform = self._tools.platform_of(dependencies.runtime, environment)
        install = partial(self._install, dependencies, platform, environment)
        return await self.hold(dependencies, platform, install)

    async def _install(
        self, dependencies: Dependencies, platform: str, environment: Environment, log: BuildLog
    ) -> str | None:
        folder = Path()

        async def gather(shelf: Shelf) -> Contents:
            nonlocal folder
            folder = shelf.folder / "build"
            return await self._for_a_build(dependencies, environment, shelf, folder)

        async with self._run_sandbox(gather) as sandbox:
            sandbox.output.listen(log.write)
            await sandbox.wait()
            ended = await sandbox.stop()
            if ended.code != 0:
                return "it ran out of memory" if ended.out_of_memory else f"the installer {ended}"
            await finish_in_thread(
                self.sets.add, dependencies, platform, folder / installers.RESULT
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
        uv = ""
        if dependencies.runtime == PYTHON.name:
            uv = await shelf.add(contents, "uv", installers.own_uv())
        contents.program = installers.command(dependencies, inputs, inside, uv, contents.python)
        return contents


async def for_functions(
    environment: Environment, tools: Tools, builds: ProcessBuilds, shelf: Shelf
) -> Contents:
    contents = Contents.basic(tools.python(environment), tools)
    contents.show += environment.shown
    contents.own_folders = environment.writable
    contents.own_packages = environment.interpreter is not None
    for dependencies in environment.dependencies:
        shelf.held.append(await builds.hold_for(dependencies, environment))
        inside = await shelf.add(contents, f"{dependencies.runtime}-packages", shelf.held[-1].path)
        packages = os.path.normpath(f"{inside}/{installers.packages_within(dependencies)}")
        # The variables are for commands, and for whatever a handler starts.
        language = LANGUAGES[dependencies.runtime]
        contents.packages[language.name] = contents.variables[language.path_variable] = packages
        contents.put_first_on_path(f"{packages}/{language.programs_folder}")
    if environment.runtime == NODE.name:
        agent = await shelf.add(contents, "agent", AGENT / NODE.name)
        contents.agent = [tools.required_node(), f"{agent}/main.cjs"]
        contents.variables["HOTPLATE_PRELOAD"] = ",".join(environment.preload)
    else:
        contents.preload = [
            await shelf.add(contents, os.path.basename(each), each) if os.path.isabs(each) else each
            for each in environment.preload
        ]
    return contents
