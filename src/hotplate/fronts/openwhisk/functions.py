"""Makes each revision of an action a function of the engine's, and keeps the stem cells."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, replace

from hotplate import guest
from hotplate.aio.single_flight import SingleFlight
from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import SourceFile
from hotplate.engine.backend import Provider
from hotplate.engine.core import Engine
from hotplate.fronts.openwhisk.actions import Action
from hotplate.fronts.openwhisk.manifest import Kind, StemCell, parse_size
from hotplate.fronts.openwhisk.settings import InvokerSettings
from hotplate.model.function import (
    NO_RUNTIME,
    UNLIMITED,
    Code,
    Environment,
    Function,
    Handler,
    Scaling,
    WebServer,
)
from hotplate.model.pods import PodOptions
from hotplate.model.units import MIB, parse_duration

_RUNTIME = WebServer((), 8080)
_AGENTS = {"python": ("python", "whisk_action.py"), "nodejs": ("node", "whisk_action.cjs")}
_PRELOAD = {"python": ("base64", "importlib.util", "json", "tempfile", "zipfile")}
_ONE_AT_A_TIME = {"python", "go", "php", "ruby", "swift", "rust", "java", "dotnet", "deno"}
"""Their runtimes have one unguarded pipe to the action, or refuse an overlapping run."""
_MOST_WAITING = 100_000
_BACKSTOP = 60.0
"""The runtime times each step itself, so the engine's own timeout should never be reached."""


class UnknownKind(Exception):
    pass


@dataclass(slots=True)
class _Cells:
    placeholder: Function
    """It is never defined, and stands for all that draw on the pool."""
    given: StemCell
    size: int
    grown_at: float


class ActionFunctions:
    def __init__(
        self,
        engine: Engine,
        provider: Provider,
        settings: InvokerSettings,
        snapshots: Snapshots,
        *,
        runs_images: bool,
    ) -> None:
        self._engine, self._provider, self._settings = engine, provider, settings
        self._conventions = None if runs_images else _conventions(snapshots)
        self._unfitted: dict[str, Function] = {}
        self._used_at: dict[str, float] = {}
        self._defining: SingleFlight[str, None] = SingleFlight()
        self._cells: dict[tuple[str, int], _Cells] = {}
        self._cold_starts: Counter[tuple[str, int]] = Counter()
        for kind in dict.fromkeys(settings.manifest.kinds.values()):
            for cell in kind.stem_cells or ():
                if not self._conventions or kind.family in _AGENTS:
                    self._add_cells(kind, cell)

    async def open(self) -> None:
        await self._provide()

    async def close(self) -> None:
        await self._defining.close()

    async def function_for(self, action: Action) -> Function:
        """Raises `UnknownKind`, and `ValueError` for an image that cannot be one."""
        name = f"{action.id}@{action.revision.partition('-')[0]}-{action.revision[-6:]}"
        self._used_at[name] = time.monotonic()
        while (function := self._engine.function(name)) is None:
            await self._defining.get(name, lambda: self._define(name, action))
            self._defining.done.pop(name, None)
        return function

    def has_markers(self, action: Action) -> bool:
        manifest = self._settings.manifest
        if action.image:
            return manifest.has_blackbox(action.image)
        kind = manifest.kinds.get(action.kind)
        return kind is None or kind.sentinelled_logs is not False

    def started_cold(self, function: Function) -> None:
        self._cold_starts[function.environment.name, function.memory] += 1

    async def follow_demand(self) -> None:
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
            await self._provide()

    async def follow_tags(self, period: float) -> None:
        """Also forgets what has not been called for long."""
        while True:
            await asyncio.sleep(period)
            long_ago = time.monotonic() - self._settings.idle_timeout
            busy = {e.name for e in self._engine.status.functions() if e.sandboxes or e.waiting}
            busy.update(filter(self._engine.expects_calls, self._used_at))
            for name in [n for n, at in self._used_at.items() if at < long_ago and n not in busy]:
                del self._used_at[name]
                self._unfitted.pop(name, None)
                self._engine.remove(name)
            await self._provide(afresh=True)
            for function in await self._provider.fit(list(self._unfitted.values())):
                self._engine.define(function)

    async def _provide(self, *, afresh: bool = False) -> None:
        placeholders = [
            replace(e.placeholder, environment=replace(e.placeholder.environment, pool_size=e.size))
            for e in self._cells.values()
        ]
        # One for each image, since the backend forgets the digest of an image that nobody asks for.
        others = {(f.environment.image, f.environment.runtime): f for f in self._unfitted.values()}
        fitted = await self._provider.fit([*placeholders, *others.values()], afresh=afresh)
        self._engine.provide_for(fitted[: len(placeholders)], ())

    def _add_cells(self, kind: Kind, cell: StemCell) -> None:
        memory, count = parse_size(cell.memory), cell.initial_count or cell.count
        placeholder = self._bare(f"stem:{kind.kind}:{memory}", kind.kind, None, memory)
        key = placeholder.environment.name, placeholder.environment.memory
        count += self._cells[key].size if key in self._cells else 0
        self._cells[key] = _Cells(placeholder, cell, count, time.monotonic())

    async def _define(self, name: str, action: Action) -> None:
        settings, limits = self._settings, action.limits
        bare = self._bare(name, action.kind, action.image, limits["memory"] * MIB)
        is_serial = action.kind.partition(":")[0] in _ONE_AT_A_TIME
        scaling = Scaling(
            concurrency=1 if is_serial else max(limits["concurrency"], 1),
            max_instances=UNLIMITED,
            idle_timeout=settings.idle_timeout,
            pause_after=settings.pause_grace if self._provider.abilities.pause else None,
            queue_timeout=math.inf,
            max_queue=_MOST_WAITING,
        )
        function = replace(
            bare,
            revision=action.revision,
            timeout=2 * max(limits["timeout"], 0) / 1000 + _BACKSTOP,
            scaling=scaling,
            own_options=PodOptions(name=f"wsk-{action.name}", exclusive=True),
        )
        [fitted] = await self._provider.fit([function])
        self._unfitted[name] = function
        self._engine.define(fitted)

    def _bare(self, name: str, kind: str, image: str | None, memory: int) -> Function:
        settings, manifest, family = self._settings, self._settings.manifest, kind.partition(":")[0]
        if self._conventions and family in _AGENTS:
            runtime, file = _AGENTS[family]
            # One pool serves every size, since a process's limit can be set when it is taken.
            environment = Environment(family, runtime, preload=_PRELOAD.get(family, ()))
            variables = dict(settings.action_variables)
            return Function(
                name, "", Handler(file), environment, self._conventions, memory, env=variables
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
        return Function(name, "", server, environment, memory=memory)


def _conventions(snapshots: Snapshots) -> Code:
    paths = sorted((guest.FOLDER / "openwhisk").glob("whisk_action.*"))
    return snapshots.take([SourceFile(each.name, str(each), each.stat().st_size) for each in paths])
