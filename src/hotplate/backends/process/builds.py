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
from hotplate.backends.process.zygote_spec import MakeSpec, MountSet, ZygoteSpec
from hotplate.backends.sandbox import NOBODY
from hotplate.engine.backend import BuildLog
from hotplate.model.function import Dependencies, Environment
from hotplate.model.language import LANGUAGES, NODE, PYTHON

RunSandbox = Callable[[MakeSpec], AbstractAsyncContextManager[ProcessInstance]]


class ProcessBuilds(Builds):
    def __init__(self, sets: DependencySets, tools: Tools, run_sandbox: RunSandbox) -> None:
        super().__init__(sets)
        self._tools = tools
        self._run_sandbox = run_sandbox

    async def acquire_for(self, dependencies: Dependencies, environment: Environment) -> FolderLock:
        platform = self._tools.platform_of(dependencies.runtime, environment)
        install = partial(self._install, dependencies, platform, environment)
        return await self.acquire(dependencies, platform, install)

    async def _install(
        self, dependencies: Dependencies, platform: str, environment: Environment, log: BuildLog
    ) -> str | None:
        folder = Path()

        async def make_spec(mounts: MountSet) -> ZygoteSpec:
            nonlocal folder
            folder = mounts.folder / "build"
            return await self._build_spec(dependencies, environment, mounts, folder)

        async with self._run_sandbox(make_spec) as sandbox:
            sandbox.output.listen(log.write)
            await sandbox.wait()
            ended = await sandbox.stop()
            if ended.code != 0:
                return "it ran out of memory" if ended.out_of_memory else f"the installer {ended}"
            await finish_in_thread(
                self.sets.add, dependencies, platform, folder / installers.RESULT
            )
        return None

    async def _build_spec(
        self, dependencies: Dependencies, environment: Environment, mounts: MountSet, folder: Path
    ) -> ZygoteSpec:
        tools = self._tools
        spec = ZygoteSpec.basic(tools.python(environment), tools)
        spec.variables |= tools.build_variables
        spec.show += [*dependencies.outside, *installers.paths_named_by(tools.build_variables)]
        make_folder(folder, 0o755)
        if can_drop_root():
            # Root keeps the group's rights, for where it cannot become nobody.
            os.chown(folder, NOBODY, -1)
            folder.chmod(0o775)
        inside = await mounts.add(spec, folder.name, folder)
        spec.writable.append(inside)
        inputs = await mounts.add(spec, "inputs", dependencies.inputs.path)
        uv = ""
        if dependencies.runtime == PYTHON.name:
            uv = await mounts.add(spec, "uv", installers.own_uv())
        spec.program = installers.command(dependencies, inputs, inside, uv, spec.python)
        return spec


async def function_spec(
    environment: Environment, tools: Tools, builds: ProcessBuilds, mounts: MountSet
) -> ZygoteSpec:
    spec = ZygoteSpec.basic(tools.python(environment), tools)
    spec.show += environment.shown
    spec.own_folders = environment.writable
    spec.own_packages = environment.interpreter is not None
    for dependencies in environment.dependencies:
        mounts.locks.append(await builds.acquire_for(dependencies, environment))
        inside = await mounts.add(spec, f"{dependencies.runtime}-packages", mounts.locks[-1].path)
        packages = os.path.normpath(f"{inside}/{installers.packages_within(dependencies)}")
        # The variables are for commands, and for whatever a handler starts.
        language = LANGUAGES[dependencies.runtime]
        spec.packages[language.name] = spec.variables[language.path_variable] = packages
        spec.put_first_on_path(f"{packages}/{language.programs_folder}")
    if environment.runtime == NODE.name:
        agent = await mounts.add(spec, "agent", AGENT / NODE.name)
        spec.agent = [tools.required_node(), f"{agent}/main.cjs"]
        spec.variables["HOTPLATE_PRELOAD"] = ",".join(environment.preload)
    else:
        spec.preload = [
            await mounts.add(spec, os.path.basename(each), each) if os.path.isabs(each) else each
            for each in environment.preload
        ]
    return spec
