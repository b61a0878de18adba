"""Installs dependencies in a sandbox, and gives environments theirs."""

import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts import installers
from hotplate.artifacts.bundle import AGENT
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.trees import make_folder
from hotplate.backends.builds import Builds
from hotplate.backends.process.instance import ProcessInstance
from hotplate.backends.process.tools import Tools
from hotplate.backends.process.zygote import can_drop_root
from hotplate.backends.process.zygote_spec import FillSpec, ZygoteSpec
from hotplate.backends.sandbox import NOBODY
from hotplate.engine.backend import BuildLog
from hotplate.model.function import Dependencies, Environment
from hotplate.model.language import LANGUAGES, NODE, PYTHON

_WORK = "build"

RunSandbox = Callable[[FillSpec], AbstractAsyncContextManager[ProcessInstance]]


class ProcessBuilds(Builds):
    def __init__(self, sets: DependencySets, tools: Tools, run_sandbox: RunSandbox) -> None:
        super().__init__(sets)
        self._tools = tools
        self._run_sandbox = run_sandbox

    async def fill_spec(self, environment: Environment, spec: ZygoteSpec) -> None:
        """Gives a zygote what the environment's functions need, building packages if need be."""
        spec.use_tools(self._tools, environment)
        spec.show += environment.shown
        spec.own_folders = environment.writable
        spec.own_packages = environment.interpreter is not None
        for dependencies in environment.dependencies:
            platform = self._tools.platform_of(dependencies.runtime, environment)
            install = partial(self._install, dependencies, platform, environment)
            spec.locks.append(await self.acquire(dependencies, platform, install))
            inside = await spec.add(f"{dependencies.runtime}-packages", spec.locks[-1].path)
            packages = os.path.normpath(f"{inside}/{installers.packages_within(dependencies)}")
            # The variables are for commands, and for whatever a handler starts.
            language, path = LANGUAGES[dependencies.runtime], spec.variables["PATH"]
            spec.packages[language.name] = spec.variables[language.path_variable] = packages
            spec.variables["PATH"] = f"{packages}/{language.programs_folder}:{path}"
        if environment.runtime == NODE.name:
            agent = await spec.add("agent", AGENT / NODE.name)
            spec.agent = [self._tools.required_node(), f"{agent}/main.cjs"]
            spec.variables["HOTPLATE_PRELOAD"] = ",".join(environment.preload)
        else:
            spec.preload = [
                await spec.add(os.path.basename(each), each) if os.path.isabs(each) else each
                for each in environment.preload
            ]

    async def _install(
        self, dependencies: Dependencies, platform: str, environment: Environment, log: BuildLog
    ) -> str | None:
        fill = partial(self._fill_build_spec, dependencies, environment)
        async with self._run_sandbox(fill) as sandbox:
            sandbox.output.listen(log.write)
            await sandbox.wait()
            ended = await sandbox.stop()
            if ended.code != 0:
                return "it ran out of memory" if ended.out_of_memory else f"the installer {ended}"
            result = sandbox.zygote.spec.folder / _WORK / installers.RESULT
            await finish_in_thread(self.sets.add, dependencies, platform, result)
        return None

    async def _fill_build_spec(
        self, dependencies: Dependencies, environment: Environment, spec: ZygoteSpec
    ) -> None:
        tools = self._tools
        spec.use_tools(tools, environment)
        spec.variables |= tools.build_variables
        spec.show += [*dependencies.outside, *installers.paths_named_by(tools.build_variables)]
        make_folder(folder := spec.folder / _WORK, 0o755)
        if can_drop_root():
            # Root keeps the group's rights, for where it cannot become nobody.
            os.chown(folder, NOBODY, -1)
            folder.chmod(0o775)
        inside = await spec.add(_WORK, folder)
        spec.writable.append(inside)
        inputs = await spec.add("inputs", dependencies.inputs.path)
        uv = ""
        if dependencies.runtime == PYTHON.name:
            uv = await spec.add("uv", installers.own_uv())
        spec.program = installers.command(dependencies, inputs, inside, uv, spec.python)
