"""Installs dependencies in a sandbox, and gives environments theirs."""

import asyncio
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial

from hotplate.artifacts import installers
from hotplate.artifacts.bundle import AGENT
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.trees import FolderLock, make_folder
from hotplate.backends.builds import Add, Builds, Write
from hotplate.backends.process.instance import ProcessInstance
from hotplate.backends.process.targets import set_target
from hotplate.backends.process.tools import Tools
from hotplate.backends.process.zygote import can_drop_root
from hotplate.backends.process.zygote_spec import FillSpec, ZygoteSpec
from hotplate.backends.sandbox import NOBODY
from hotplate.model.errors import CallError, IndexUnreachableError, Reason
from hotplate.model.function import Dependencies, Environment
from hotplate.model.language import LANGUAGES, NODE, PYTHON

_log = logging.getLogger(__name__)

_WORK = "build"

RunSandbox = Callable[[FillSpec], AbstractAsyncContextManager[ProcessInstance]]


class ProcessBuilds(Builds):
    def __init__(self, sets: DependencySets, tools: Tools, run_sandbox: RunSandbox) -> None:
        super().__init__(sets, tools.build_variables)
        self._tools = tools
        self._run_sandbox = run_sandbox
        self._given_up: set[Dependencies] = set()

    async def fill_spec(self, environment: Environment, spec: ZygoteSpec) -> None:
        """Gives a zygote what the environment's functions need, building packages if need be.

        A language's sets are searched in order, but `node_modules` beside the code is the last.
        """
        spec.use_tools(self._tools, environment)
        spec.show += environment.shown
        spec.own_packages = environment.interpreter is not None
        for number, dependencies in enumerate(environment.dependencies):
            if not (lock := await self._lock(dependencies, environment)):
                continue
            spec.locks.append(lock)
            earlier = spec.variables.get(LANGUAGES[dependencies.runtime].path_variable)
            name = installers.set_name(dependencies.runtime, number if earlier else 0)
            if "/" in name and not spec.namespaces:
                make_folder((spec.folder / name).parent, 0o755)
            inside = await spec.add(name, spec.locks[-1].path)
            packages = os.path.normpath(f"{inside}/{installers.packages_within(dependencies)}")
            # The variables are for commands, and for whatever a handler starts.
            language, path = LANGUAGES[dependencies.runtime], spec.variables["PATH"]
            spec.packages[language.name] = packages
            spec.variables[language.path_variable] = ":".join(filter(None, (earlier, packages)))
            spec.variables["PATH"] = f"{packages}/{language.programs_folder}:{path}"
        preload = [
            await spec.add(os.path.basename(each), each) if os.path.isabs(each) else each
            for each in environment.preload
        ]
        if environment.runtime == NODE.name:
            agent = await spec.add("agent", AGENT / NODE.name)
            spec.agent = [self._tools.required_node(), f"{agent}/main.cjs"]
            spec.variables["HOTPLATE_PRELOAD"] = ",".join(preload)
        else:
            spec.preload = preload

    async def _lock(
        self, dependencies: Dependencies, environment: Environment
    ) -> FolderLock | None:
        """None for an optional set that has failed, so that only one start waits for it."""
        if dependencies in self._given_up:
            return None
        former = self._tools.platform_of(dependencies.runtime, environment)
        target = await asyncio.to_thread(set_target, self._tools, dependencies.runtime, environment)
        install = partial(self._install, dependencies, environment)
        try:
            return await self.acquire(dependencies, target, install, former)
        except CallError as error:
            has_run = error.reason is Reason.LOAD_FAILED or isinstance(error, IndexUnreachableError)
            if not (dependencies.is_optional and has_run):
                raise
        if dependencies not in self._given_up:
            self._given_up.add(dependencies)
            _log.warning("functions run without %s until the next start", dependencies.label)
        return None

    async def _install(
        self, dependencies: Dependencies, environment: Environment, write: Write, add: Add
    ) -> str | None:
        fill = partial(self._fill_build_spec, dependencies, environment)
        async with self._run_sandbox(fill) as sandbox:
            sandbox.output.listen(write)
            await sandbox.wait()
            ended = await sandbox.stop()
            if ended.code != 0:
                return "it ran out of memory" if ended.out_of_memory else f"the installer {ended}"
            await add(sandbox.zygote.spec.folder / _WORK / installers.RESULT)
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
        if os.path.isfile(netrc := tools.build_variables.get("NETRC", "")):
            # A copy, since the file is private to the server's user and the build may be another.
            shutil.copyfile(netrc, folder / ".netrc")
            (folder / ".netrc").chmod(0o444)
            spec.variables["NETRC"] = f"{inside}/.netrc"
        inputs = await spec.add("inputs", dependencies.inputs.path)
        uv = ""
        if dependencies.runtime == PYTHON.name:
            uv = await spec.add("uv", installers.own_uv())
        spec.program = installers.command(dependencies, inputs, inside, uv, spec.python)
