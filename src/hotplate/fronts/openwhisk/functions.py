"""Makes each revision of an action a function of the engine's, and keeps the stem cells."""

import asyncio
import contextlib
import logging
import math
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.snapshots import Snapshots
from hotplate.fronts.openwhisk.actions import Action
from hotplate.fronts.openwhisk.local_code import LocalCode, PackageSets
from hotplate.fronts.openwhisk.manifest import Kind, StemCell, parse_size
from hotplate.fronts.openwhisk.settings import InvokerSettings
from hotplate.functions.registry import FunctionRegistry
from hotplate.model.errors import CallError, Fault, IndexUnreachableError, Reason
from hotplate.model.function import (
    NO_RUNTIME,
    UNLIMITED,
    Environment,
    Function,
    Handler,
    Scaling,
    WebServer,
)
from hotplate.model.language import NODE, PYTHON
from hotplate.model.limits import Limits
from hotplate.model.network import Network, NetworkAccess
from hotplate.model.pods import PodOptions
from hotplate.model.units import MIB, parse_duration

log = logging.getLogger(__name__)

_RUNTIME = WebServer((), 8080)
_AGENTS = {"python": (PYTHON.name, "whisk_action.py"), "nodejs": (NODE.name, "whisk_action.cjs")}
_PRELOAD = {"python": ("glob", "importlib.util", "json", "shutil", "tempfile")}
_ENDINGS = {
    PackageSets.BOTH: "",
    PackageSets.IMAGE: "-image",
    PackageSets.OWN: "-own",
    PackageSets.NONE: "-plain",
}
_SETS_TO_TRY = {"python": (PackageSets.BOTH, PackageSets.OWN), "nodejs": tuple(_ENDINGS)}
"""An action may need none of the image's packages, and must then run without a network too.

The Node.js image also runs one whose own packages cannot be installed, as a bundle needs none.
"""
_ONE_AT_A_TIME = {"python", "go", "php", "ruby", "swift", "rust", "java", "dotnet", "deno"}
"""These kinds' runtimes have one unguarded pipe to the action, or refuse an overlapping run."""
_MOST_WAITING = 100_000
_BACKSTOP = 60.0
"""The runtime times each step itself, so the engine's own timeout should never be reached."""


class UnknownKind(Exception):
    pass


@dataclass(slots=True)
class _Cells:
    placeholder: Function
    """A function that is never defined, and stands for all that draw on the pool."""
    given: StemCell
    size: int
    grown_at: float


class ActionFunctions:
    def __init__(
        self,
        registry: FunctionRegistry,
        settings: InvokerSettings,
        snapshots: Snapshots | None,
        limits: Limits | None = None,
        egress: NetworkAccess = Network.OUTBOUND,
    ) -> None:
        """With `snapshots`, for a backend that runs no images, agents run what actions they can."""
        self._registry, self._settings, self._egress = registry, settings, egress
        self._local = LocalCode(snapshots, limits or Limits()) if snapshots else None
        self._snapshotting = asyncio.Lock()
        """Held from a snapshot's making until the registry has it, and while any are removed."""
        self._cells: dict[tuple[str, int], _Cells] = {}
        self._cold_starts: Counter[tuple[str, int]] = Counter()
        for kind in dict.fromkeys(settings.manifest.kinds.values()):
            for cell in kind.stem_cells or ():
                if not self._local or kind.family in _AGENTS:
                    self._add_cells(kind, cell)

    async def function_for(self, action: Action) -> Function:
        """Raises `UnknownKind`, `CallError`, and `ValueError` for an image that cannot be one."""
        name = f"{action.id}@{action.revision.partition('-')[0]}-{action.revision[-6:]}"
        if not self.has_agent(action.kind):
            return await self._ensure(name, action, PackageSets.NONE)
        wanted = _SETS_TO_TRY[action.kind.partition(":")[0]]
        tries = [(name + _ENDINGS[sets], sets) for sets in wanted]
        reached = [at for at, (each, _) in enumerate(tries) if self._registry.engine.function(each)]
        *earlier, last = tries[max(reached, default=0) :]
        for each, sets in earlier:
            try:
                return await self._installed(each, action, sets)
            except CallError as error:
                if error.reason.fault is not Fault.FUNCTION:
                    raise
                log.warning("%s is tried with fewer packages: %s", action.id, error.message)
        return await self._installed(last[0], action, last[1])

    def has_agent(self, kind: str) -> bool:
        """Whether one of our agents runs that kind, in place of its image."""
        return self._local is not None and kind.partition(":")[0] in _AGENTS

    async def _installed(self, name: str, action: Action, sets: PackageSets) -> Function:
        """An agent's function, once its packages are installed. Raises `CallError`."""
        engine = self._registry.engine
        async with contextlib.nullcontext() if engine.function(name) else self._snapshotting:
            function = await self._ensure(name, action, sets)
        if function.environment.dependencies:
            try:
                await engine.backend.ready_for(function.environment)
            except IndexUnreachableError as error:
                # An action may name any index, and a system error marks the invoker unhealthy.
                raise CallError(Reason.LOAD_FAILED, error.message, error.detail) from None
        return function

    async def _ensure(self, name: str, action: Action, sets: PackageSets) -> Function:
        make = partial(self._spec_of, name, action, sets)
        return await self._registry.ensure(name, make, prepare=False)

    def has_markers(self, action: Action) -> bool:
        manifest = self._settings.manifest
        if action.image:
            return manifest.has_blackbox(action.image)
        kind = manifest.kinds.get(action.kind)
        return kind is None or kind.sentinelled_logs is not False

    def started_cold(self, function: Function) -> None:
        self._cold_starts[function.environment.name, function.memory] += 1

    async def follow_demand(self) -> None:
        """Resizes the pools of reactive stem cells by the cold starts of each period."""
        while True:
            await asyncio.sleep(self._settings.stem_cell_period)
            cold_starts, self._cold_starts = self._cold_starts, Counter()
            now = time.monotonic()
            for key, cells in self._cells.items():
                if reactive := cells.given.reactive:
                    wanted = cold_starts[key] // reactive.threshold * reactive.increment
                    wanted = min(max(wanted, reactive.min_count), reactive.max_count)
                    if wanted >= cells.size or now - cells.grown_at > parse_duration(reactive.ttl):
                        cells.size, cells.grown_at = wanted, now
            await self.resize_pools()

    async def _remove_unused_code(self, local: LocalCode) -> None:
        kept = self._registry.snapshots() | {local.conventions}
        await finish_in_thread(local.snapshots.prune, kept)

    async def resize_pools(self) -> None:
        pools = {}
        for cells in self._cells.values():
            environment = replace(cells.placeholder.environment, pool_size=cells.size)
            pools[cells.placeholder.name] = replace(cells.placeholder, environment=environment)
        await self._registry.apply({}, pools)

    def _add_cells(self, kind: Kind, cell: StemCell) -> None:
        memory, count = parse_size(cell.memory), cell.initial_count or cell.count
        placeholder = self._bare(f"stem:{kind.kind}:{memory}", kind.kind, None, memory)
        key = placeholder.environment.name, placeholder.environment.memory
        count += self._cells[key].size if key in self._cells else 0
        self._cells[key] = _Cells(placeholder, cell, count, time.monotonic())

    async def _spec_of(self, name: str, action: Action, sets: PackageSets) -> Function:
        settings, limits = self._settings, action.limits
        bare = self._bare(name, action.kind, action.image, limits["memory"] * MIB)
        if self._local and self.has_agent(action.kind):
            bare = await self._with_code(bare, action, self._local, sets)
        is_serial = action.kind.partition(":")[0] in _ONE_AT_A_TIME
        can_pause = self._registry.engine.backend.abilities.pause
        scaling = Scaling(
            concurrency=1 if is_serial else max(limits["concurrency"], 1),
            max_instances=UNLIMITED,
            idle_timeout=settings.idle_timeout,
            pause_after=settings.pause_grace if can_pause else None,
            queue_timeout=math.inf,
            max_queue=_MOST_WAITING,
        )
        return replace(
            bare,
            revision=action.revision,
            environment=replace(bare.environment, pool_size=0),  # only stem cells size a pool
            timeout=2 * max(limits["timeout"], 0) / 1000 + _BACKSTOP,
            scaling=scaling,
            own_options=PodOptions(name=f"wsk-{action.name}", exclusive=True),
        )

    async def _with_code(
        self, bare: Function, action: Action, local: LocalCode, sets: PackageSets
    ) -> Function:
        await self._remove_unused_code(local)
        try:
            prepared = await finish_in_thread(local.prepare, action, bare.environment.runtime, sets)
        except ValueError as error:
            text = f"The action's archive cannot be used: {error}"
            return replace(bare, defect=CallError(Reason.LOAD_FAILED, text))
        environment = replace(bare.environment, dependencies=prepared.dependencies)
        return replace(bare, code=prepared.code, environment=environment)

    def _bare(self, name: str, kind: str, image: str | None, memory: int) -> Function:
        settings, manifest, family = self._settings, self._settings.manifest, kind.partition(":")[0]
        if self._local and family in _AGENTS:
            runtime, file = _AGENTS[family]
            # One pool serves every size, since a process's limit can be set when it is taken.
            preload = _PRELOAD.get(family, ())
            environment = Environment(family, runtime, preload=preload, learn_preload=False)
            code, variables = self._local.conventions, dict(settings.action_variables)
            return Function(
                name,
                "",
                Handler(file),
                environment,
                code,
                memory,
                network=self._egress,
                env=variables,
            )
        if image:
            image = manifest.located(image, is_blackbox=True)
        elif known := manifest.kinds.get(kind):
            kind, image = known.kind, manifest.located(str(known.image), is_blackbox=False)
        else:
            raise UnknownKind
        server = replace(_RUNTIME, folder="/tmp" if settings.dialect.is_confined else None)
        environment = Environment(
            kind,
            NO_RUNTIME,
            memory=memory,
            image=image,
            is_function=True,
            is_confined=settings.dialect.is_confined,
            server=server,
            server_variables=settings.action_variables,
        )
        return Function(name, "", server, environment, memory=memory, network=self._egress)
