"""The process backend: a zygote per environment or parent, and a fork of one per sandbox."""

import asyncio
import contextlib
import logging
import os
import pwd
import sys
from collections.abc import AsyncIterator, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hotplate import descriptors
from hotplate.aio.tasks import Tasks, finish
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.trees import remove_tree
from hotplate.backends import builds
from hotplate.backends.host_volumes import HostVolumes
from hotplate.backends.mounts import writable_outside_code
from hotplate.backends.process.autopreload.plan import HostFeatures, PreloadPlan, can_autopreload
from hotplate.backends.process.autopreload.preloader import Preloader
from hotplate.backends.process.builds import ProcessBuilds
from hotplate.backends.process.cgroups import Cgroup, Cgroups, own_cgroups
from hotplate.backends.process.guard import Guard, needs_guard
from hotplate.backends.process.instance import ProcessInstance
from hotplate.backends.process.interpreters import with_interpreters
from hotplate.backends.process.isolation import assess
from hotplate.backends.process.mounts import unmountable, unwritable, zygote_volumes
from hotplate.backends.process.network_choice import NetworkChoice
from hotplate.backends.process.node_check import check_node
from hotplate.backends.process.parent import ParentInstance
from hotplate.backends.process.recycler import Recycler
from hotplate.backends.process.slot import Slot
from hotplate.backends.process.tools import Tools
from hotplate.backends.process.workspace import Workspace
from hotplate.backends.process.zygote import Confinement, Zygote, can_drop_root
from hotplate.backends.process.zygote_spec import FillSpec, ZygoteSpec
from hotplate.backends.sandbox import NOBODY
from hotplate.engine.backend import Abilities, BackendListener
from hotplate.model.errors import CallError, ImagePullError, Reason, SetupError
from hotplate.model.facility import Facility
from hotplate.model.function import (
    DEFAULT_MEMORY,
    Environment,
    Function,
    Network,
    Template,
    WebServer,
)

log = logging.getLogger(__name__)

_PROBE = Template(Environment("probe"), Network.NONE)
_BUILD = Template(Environment("build"), memory=builds.MEMORY)


class ProcessBackend:
    name = "process"
    abilities = Abilities(pause=True, resize=True, fork=sys.platform == "linux")

    def __init__(
        self,
        folder: Path,
        private: Iterable[Path] = (),
        *,
        sets: DependencySets | None = None,
        variables: Mapping[str, str] | None = None,
        learners: Path | None = None,
        volumes: Path | None = None,
    ) -> None:
        """Takes `folder` for itself. `private` paths are hidden even within what sandboxes see.

        `variables` are the server's, for finding tools and reaching registries. `learners` is a
        file in which to keep, across restarts, which functions have their imports preloaded.
        `volumes` holds the named volumes.
        """
        self.protections: list[Facility] = []
        self._private = [folder, *_home_folders(), *private]
        self._workspace = Workspace(folder)
        self._volumes = HostVolumes(volumes)
        self._confinement: Confinement | None = None
        self._cgroups = Cgroups({})
        self._namespaces = sys.platform == "linux"
        self._zygotes: dict[Environment, Zygote] = {}
        self._running: set[Zygote] = set()
        self._tasks = Tasks()
        self._recycler = Recycler()
        self._warned: set[tuple[str, str]] = set()
        self._tools = Tools(variables or {})
        sets = sets or DependencySets(folder / "sets")
        self._builds = ProcessBuilds(sets, self._tools, self._run_build)
        self._guard = Guard()
        self._network = NetworkChoice(self._tools, self._try_network)
        self._preloader = Preloader(partial(self._fork, zygote=None, trial=True), learners)
        self._most_memory: dict[str, int] = {}
        """By environment, the largest limit among its functions."""

    async def open(self, listener: BackendListener | None = None) -> None:
        self._builds.listener = listener
        descriptors.raise_limit()
        try:
            await asyncio.to_thread(self._workspace.open)
            # Before any child exists, because under cgroup v2 the server may have to move.
            self._cgroups = await asyncio.to_thread(Cgroups, own_cgroups())
            self.protections = await self._assess()
            self._network.has_namespaces = self._namespaces
            host = HostFeatures(self._namespaces, "cpu" in self._cgroups.places)
            await self._preloader.open(host, listener)
        except (OSError, CallError) as error:
            raise SetupError(f"cannot start a sandbox on this machine: {error}") from None

    async def prepare(
        self, environments: Collection[Environment], functions: Collection[Function]
    ) -> None:
        for environment in self._zygotes.keys() - set(environments):
            self._zygotes.pop(environment).retire()
        self._builds.keep({each for wanted in environments for each in wanted.dependencies})
        self._most_memory = {}
        self._note_memory(functions)
        zygotes = [self._zygote(environment) for environment in environments]
        names = {each.name for each in functions}
        self._warned = {each for each in self._warned if each[0] in names}
        # Together, since each decides before it first waits: a later `prepare` then has its way.
        await asyncio.gather(
            self._preloader.keep(functions),
            self._workspace.keep_spares({each.code for each in functions if each.code}),
        )
        await asyncio.gather(*(zygote.ready() for zygote in zygotes), return_exceptions=True)

    async def optional_tools(self) -> list[Facility]:
        """Reports on the programs that only some functions need."""
        return [await check_node(self._tools, self.start), *await self._network.facilities()]

    async def ready_for(self, environment: Environment) -> None:
        await self._zygote(environment).ready()

    async def fit(self, functions: Sequence[Function], *, afresh: bool = False) -> list[Function]:
        functions = await with_interpreters(functions, self._tools)
        functions = [await self._resolve(function.without_a_cluster()) for function in functions]
        self._note_memory(functions)
        await self._preloader.expect(functions)
        return functions

    def _note_memory(self, functions: Iterable[Function]) -> None:
        for function in functions:
            name = function.environment.name
            self._most_memory[name] = max(self._most_memory.get(name, 0), function.memory)

    async def _resolve(self, function: Function) -> Function:
        """Marks a function that cannot run here, and limits one whose fixed port is the host's."""
        if function.environment.is_function:
            message = "an `image` needs containers: use --backend docker or --backend kubernetes"
            return replace(function, defect=ImagePullError(Reason.START_FAILED, message))
        if not self._namespaces and (path := _fixed_path(function)):
            message = f"{path} needs namespaces, or --backend docker; see `hotplate doctor`"
            return replace(function, defect=CallError(Reason.START_FAILED, message))
        landlock = bool(self._confinement and self._confinement.landlock)
        if lack := unmountable(
            function.environment, namespaces=self._namespaces, landlock=landlock
        ):
            return replace(function, defect=CallError(Reason.START_FAILED, lack))
        if lack := unwritable(function.environment, namespaces=self._namespaces):
            self._warn_once(function, f"{function.name}: {lack}")
        function, warning = await self._network.fit(function)
        if warning:
            self._warn_once(function, warning)
        return function

    def _warn_once(self, function: Function, warning: str) -> None:
        if (function.name, warning) not in self._warned:
            self._warned.add((function.name, warning))
            log.warning("%s", warning)

    async def start(
        self, sandbox_id: str, template: Template, function: Function | None = None
    ) -> ProcessInstance:
        needs_network = template.own_ports and template.network is Network.OUTBOUND
        network_tool = await self._network.tool() if needs_network else None
        instance = await self._fork(sandbox_id, template, None, network_tool=network_tool)
        if can_autopreload(template):
            instance.on_loaded = self._preloader.loaded
        return instance

    async def start_parent(
        self, sandbox_id: str, template: Template, plan: Hashable | None
    ) -> ParentInstance:
        zygote = self._launch(template.environment)
        spec = zygote.spec
        spec.parent_id, spec.loads_function = sandbox_id, plan is None
        spec.memory, spec.cpu = template.memory, template.cpu
        spec.is_offline = template.network is Network.NONE
        slot = Slot(zygote.folders.slots / sandbox_id, zygote, sandbox_id, self._workspace)
        fork = partial(self._fork, template=template, zygote=zygote)
        parent = ParentInstance(sandbox_id, zygote, slot, fork)
        try:
            if needs_guard(template):
                self._guard_parent(zygote, template)
            if isinstance(plan, PreloadPlan):
                spec.learned, spec.learned_with = plan.imports, dict(plan.variables)
                await self._preloader.try_out(plan, parent)
            else:
                slot.make()
                await parent.ready()
        except BaseException:
            await finish(parent.stop())
            raise
        return parent

    def _guard_parent(self, zygote: Zygote, template: Template) -> None:
        spec, stderr = zygote.spec, zygote.output.write_ends[1]
        try:
            spec.guard, spec.guard_settings = self._guard.attach(template, stderr, zygote.stop)
        except OSError as error:
            raise CallError(Reason.START_FAILED, f"cannot start a sandbox: {error}") from None

    async def _fork(
        self, sandbox_id: str, template: Template, zygote: Zygote | None, **options: Any
    ) -> ProcessInstance:
        instance = None
        try:
            zygote = zygote or self._zygote(template.environment)
            cgroup = Cgroup(self._cgroups, sandbox_id)
            instance = ProcessInstance(
                sandbox_id, template, zygote, cgroup, self._workspace, self._volumes, self._recycler
            )
            await instance.start(guard=self._guard, **options)
        except BaseException as error:
            if instance:
                await instance.stop()
            if isinstance(error, OSError):
                raise CallError(Reason.START_FAILED, f"cannot start a sandbox: {error}") from None
            raise
        return instance

    async def close(self) -> None:
        await self._preloader.close()
        await self._builds.close()
        await self._network.close()
        for zygote in self._running:
            zygote.stop()
        await self._tasks.join()
        await self._guard.close()
        await self._recycler.close()
        await self._workspace.close()
        await asyncio.to_thread(self._cgroups.close)

    def _zygote(self, environment: Environment) -> Zygote:
        zygote = self._zygotes.get(environment)
        if zygote is None or not zygote.is_current:
            zygote = self._zygotes[environment] = self._launch(environment)
            zygote.spec.memory, zygote.spec.cpu = self._zygote_memory(environment), environment.cpu
        return zygote

    def _zygote_memory(self, environment: Environment) -> int:
        """A sandbox's default is too small for all that a project may preload and share."""
        most = max(environment.memory, self._most_memory.get(environment.name, 0))
        return max(most, builds.MEMORY) if environment.memory == DEFAULT_MEMORY else most

    def _launch(self, environment: Environment, fill: FillSpec | None = None) -> Zygote:
        """Starts a zygote, which is for the environment's functions unless `fill` is given."""
        folders = self._workspace.zygote_folders()
        cgroup = Cgroup(self._cgroups, folders.base.name)
        zygote = Zygote(
            environment.name, folders, self._private, cgroup, namespaces=self._namespaces
        )
        self._running.add(zygote)
        fill = fill or partial(self._fill_spec, environment)
        self._tasks.spawn(self._run(zygote, fill), f"zygote of {environment.name}")
        return zygote

    async def _fill_spec(self, environment: Environment, spec: ZygoteSpec) -> None:
        await self._builds.fill_spec(environment, spec)
        spec.own_folders = writable_outside_code(environment)
        is_nobody = can_drop_root() and not (self._confinement and self._confinement.is_root)
        spec.volumes = await self._volumes.locate(environment, NOBODY if is_nobody else os.getuid())
        spec.volume_settings = zygote_volumes(environment, spec.volumes)

    async def _run(self, zygote: Zygote, fill: FillSpec) -> None:
        try:
            await zygote.run(fill)
        finally:
            self._running.remove(zygote)
            self._guard.detach(zygote.stop)
            if zygote.spec.guard:
                zygote.spec.guard.close()
        await asyncio.to_thread(zygote.cgroup.remove)
        await asyncio.to_thread(remove_tree, zygote.folders.base)
        await self._builds.prune()

    @contextlib.asynccontextmanager
    async def _run_build(self, fill: FillSpec) -> AsyncIterator[ProcessInstance]:
        zygote = self._launch(_BUILD.environment, fill)
        try:
            await zygote.ready()
            name = f"build-{zygote.pid}"
            instance = await self._fork(name, _BUILD, zygote, program=zygote.spec.program)
            try:
                yield instance
            finally:
                await instance.stop()
        finally:
            zygote.retire()

    async def _try_network(self, template: Template, tool: str | None) -> None:
        zygote = self._launch(template.environment)
        try:
            name = "uplink" if tool else "guarded"
            await (await self._fork(name, template, zygote, network_tool=tool)).stop()
        finally:
            zygote.retire()

    async def _assess(self) -> list[Facility]:
        """Finds what isolation this machine allows, which only starting a sandbox shows."""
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
            self._confinement = confinement = await zygote.ready()
            try:
                await (await self.start("probe", _PROBE)).stop()
            except CallError as error:
                # A cgroup that can be made may still refuse to be joined.
                usable, self._cgroups = self._cgroups, Cgroups({})
                try:
                    await (await self.start("probe", _PROBE)).stop()
                except BaseException:
                    self._cgroups = usable
                    raise
                self._cgroups.problems = dict.fromkeys(self._cgroups.problems, error.message)
                await asyncio.to_thread(usable.close)
            return confinement
        finally:
            self._zygotes.pop(_PROBE.environment).retire()


def _fixed_path(function: Function) -> str | None:
    """An absolute path that the function needs, which only a mount namespace can provide."""
    is_told_where = isinstance(function.entry, WebServer) and function.entry.load
    code_at = function.environment.code_at if is_told_where else None
    return min((*function.files, *function.secret_files), default=code_at)


def _home_folders() -> list[Path]:
    homes = [os.path.expanduser("~")]
    with contextlib.suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return [Path(home) for home in homes]
