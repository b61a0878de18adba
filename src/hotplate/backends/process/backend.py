"""The process backend: a zygote per environment, and a fork of it per sandbox."""

import asyncio
import contextlib
import os
import pwd
import resource
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from hotplate.backends.process.cgroups import Cgroup, Cgroups, own_places
from hotplate.backends.process.instance import ProcessInstance
from hotplate.backends.process.isolation import Protection, assess
from hotplate.backends.process.workspace import Workspace, remove_tree
from hotplate.backends.process.zygote import Confinement, Zygote
from hotplate.engine.backend import Abilities, BackendListener
from hotplate.engine.tasks import Tasks
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.function import Environment, Function, Network, Template

_PROBE = Template(Environment("probe"), Network.NONE)
_ENOUGH_DESCRIPTORS = 2**16


class ProcessBackend:
    name = "process"
    abilities = Abilities(pause=True, resize=True)

    def __init__(
        self, folder: Path, private: Iterable[Path] = (), *, require_isolation: bool = False
    ) -> None:
        """`folder` is for it alone. `private` paths stay hidden even within what sandboxes see."""
        self.protections: list[Protection] = []
        self._private = [folder, *_home_folders(), *private]
        self._require_isolation = require_isolation
        self._workspace = Workspace(folder)
        self._cgroups = Cgroups({})
        self._namespaces = sys.platform == "linux"
        self._zygotes: dict[Environment, Zygote] = {}
        self._running: set[Zygote] = set()
        self._tasks = Tasks()

    async def open(self, listener: BackendListener | None = None) -> None:
        _allow_many_descriptors()
        try:
            await asyncio.to_thread(self._workspace.open)
            # Before any child exists, because under cgroup v2 the server may have to move.
            self._cgroups = await asyncio.to_thread(Cgroups, own_places())
            self.protections = await self._assess()
        except (OSError, CallError) as error:
            raise SetupError(f"cannot start a sandbox on this machine: {error}") from None
        missing = [each for each in self.protections if each.required and not each.active]
        if missing and self._require_isolation:
            lines = (
                f"\n  {each.name}: {each.detail}\n    remedy: {each.remedy}" for each in missing
            )
            raise SetupError("--require-isolation is set, but this is missing:" + "".join(lines))

    async def prepare(
        self, environments: Collection[Environment], functions: Collection[Function]
    ) -> None:
        for environment in self._zygotes.keys() - set(environments):
            self._zygotes.pop(environment).retire()
        zygotes = [self._zygote(environment) for environment in environments]
        await self._workspace.keep_spares({each.code for each in functions if each.code})
        await asyncio.gather(*(zygote.ready() for zygote in zygotes), return_exceptions=True)

    async def start(self, sandbox_id: str, template: Template) -> ProcessInstance:
        instance = None
        try:
            zygote = self._zygote(template.environment)
            cgroup = Cgroup(self._cgroups, sandbox_id)
            instance = ProcessInstance(sandbox_id, template, zygote, cgroup, self._workspace)
            await instance.start()
        except BaseException as error:
            if instance:
                await instance.stop()
            if isinstance(error, OSError):
                raise CallError(Reason.START_FAILED, f"cannot start a sandbox: {error}") from None
            raise
        return instance

    async def close(self) -> None:
        for zygote in self._running:
            zygote.stop()
        await self._tasks.join()
        await self._workspace.close()
        await asyncio.to_thread(self._cgroups.close)

    def _zygote(self, environment: Environment) -> Zygote:
        zygote = self._zygotes.get(environment)
        if zygote is None or not zygote.alive:
            folders = self._workspace.zygote_folders()
            zygote = Zygote(environment, folders, self._private, namespaces=self._namespaces)
            self._zygotes[environment] = zygote
            self._running.add(zygote)
            self._tasks.spawn(self._run(zygote), f"zygote of {environment.name}")
        return zygote

    async def _run(self, zygote: Zygote) -> None:
        await zygote.run()
        self._running.remove(zygote)
        await asyncio.to_thread(remove_tree, zygote.folders.base)

    async def _assess(self) -> list[Protection]:
        """Only starting a sandbox shows what this machine allows."""
        problem = "they need Linux"
        if self._namespaces:
            try:
                return assess("", await self._probe(), self._cgroups)
            except CallError as error:
                problem = error.message.removeprefix(f"environment {_PROBE.environment.name}: ")
        self._namespaces = False
        self._workspace.move_outside()
        return assess(problem, await self._probe(), self._cgroups)

    async def _probe(self) -> Confinement:
        zygote = self._zygote(_PROBE.environment)
        try:
            await (await self.start("probe", _PROBE)).stop()
            return await zygote.ready()
        finally:
            self._zygotes.pop(_PROBE.environment).retire()


def _home_folders() -> list[Path]:
    homes = [os.path.expanduser("~")]
    with contextlib.suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return [Path(home) for home in homes]


def _allow_many_descriptors() -> None:
    """Each sandbox takes three, and the usual soft limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, _ENOUGH_DESCRIPTORS, 10_240):
        if soft < wanted <= _ENOUGH_DESCRIPTORS:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return
