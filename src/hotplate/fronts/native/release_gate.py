"""`--require-functions`: a new server is ready once its functions have loaded and are warm.

A function that fails keeps the gate closed only if that is a regression, which
`model/release_history.py` decides. Once open, the gate stays open.
"""

import asyncio
import itertools
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from prometheus_client.core import GaugeMetricFamily, Metric

from hotplate.aio.tasks import Tasks, finish, within
from hotplate.engine.abilities import KeepsHistory
from hotplate.fronts.base import FrontContext
from hotplate.fronts.native import last_good
from hotplate.fronts.native.release_record import Recorder
from hotplate.fronts.native.served import ServedFunctions
from hotplate.fronts.native.settings import NativeSettings
from hotplate.functions import warming
from hotplate.functions.steps import is_held
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError
from hotplate.model.function import Function, Scaling
from hotplate.model.language import SUFFIXES
from hotplate.model.release_history import History, HistoryStore
from hotplate.store.release_history import HistoryFile
from hotplate.terminal import printable

log = logging.getLogger(__name__)

_LOADS_AT_ONCE = 8
_RETRY = Backoff(1.0, 30.0)
_POLL_INTERVAL = 1.0
_ONLY_SERVER_WAITS = 20.0
"""Seconds after which a server opens anyway if nobody else serves, as each is one of outage."""
_LEAVE_WITHIN = 3.0
_MOST_LINES = 50


class ReleaseGate:
    def __init__(self, context: FrontContext[NativeSettings], served: ServedFunctions) -> None:
        self.opened = asyncio.Event()
        self._served, self._engine, self._tasks = served, served.engine, context.tasks
        self._store: HistoryStore = HistoryFile(context.state.path / "served.json", context.alone)
        self._history, self._alone = History(), context.alone
        self._recorder = Recorder(context.settings, served)
        path = context.settings.path
        self._serves_one_file = bool(path and path.suffix in SUFFIXES and path.is_file())
        self._lost: dict[str, str] = {}
        """The functions that are no longer discovered, each with its file, which is still there."""
        self._loading: dict[str, str] = {}
        """What each function that has no outcome yet is waiting for."""
        self._failed: dict[str, tuple[Function, CallError]] = {}
        self._replaced: set[str] = set()
        """The failed functions whose last good revision serves."""
        self._seen: set[str] = set()
        self._missing: dict[str, int] = {}
        self._warm: dict[str, int] = {}
        self._slots = asyncio.Semaphore(_LOADS_AT_ONCE)
        self._changed = asyncio.Event()
        if not context.settings.require_functions:
            self.opened.set()
            return
        if context.shared:
            from hotplate.store.postgres.release_history import SharedHistory  # needs the extra

            self._store = SharedHistory(context.shared.replicas)
        if isinstance(backend := self._engine.backend, KeepsHistory):
            self._store = backend.history(self._store)
        context.metrics.collectors.append(self._metrics)
        context.tasks.keep(self._run, "release gate")

    def why_not_ready(self) -> list[str]:
        if self.opened.is_set():
            return []
        lines = self._obstacles() or [
            f"{name} is warming up: {len(self._engine.status.instances(name))} of {count} sandboxes"
            for name, count in self._missing.items()
        ]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more"]
        return lines or ["functions and pools are warming up"]

    def is_broken(self) -> bool:
        """Whether a function that has failed or is lost keeps the gate closed."""
        return not self.opened.is_set() and bool(self._blocking() or self._lost)

    async def _run(self) -> None:
        try:
            if not self.opened.is_set():
                await self._until_ready()
                for name in sorted(self._history.removed(self._served.as_read)):
                    log.warning("%s was served before, and this release does not have it", name)
                await self._record()  # first, so that a server that was ever ready has a record
                self.opened.set()
                log.info("ready for traffic")
            while True:
                await asyncio.sleep(_POLL_INTERVAL)
                await self._record()
        finally:
            await finish(within(_LEAVE_WITHIN, self._store.leave()))

    async def _until_ready(self) -> None:
        give_up, tasks, warming_up = time.monotonic() + _ONLY_SERVER_WAITS, Tasks(), None
        try:
            while not (self._history.is_only_server and time.monotonic() > give_up):
                self._changed.clear()
                await self._look_around()
                if self._obstacles():
                    await tasks.cancel()
                    warming_up = None
                elif warming_up is None:
                    warming_up = tasks.spawn(self._warm_up(), "warm up")
                    warming_up.add_done_callback(lambda _: self._changed.set())
                elif warming_up.done():
                    return
                await within(_POLL_INTERVAL, self._changed.wait())
        finally:
            await tasks.cancel()

    async def _look_around(self) -> None:
        """Reads the history again, and begins to load the functions that are new."""
        names = [each.name for each in self._engine.functions()]
        self._history = await self._store.read(names)
        if not self._alone.is_set():
            self._history = replace(
                self._history, has_others=True, is_only_server=False, is_takeover=True
            )
        self._lost = self._find_lost()
        before = self._history.warm
        self._warm = warming.share_budget(
            self._engine, dict.fromkeys(names, 1) if before is None else before
        )
        # Those to be kept warm go last, so that the others do not evict them.
        for name in sorted(set(names) - self._seen, key=lambda name: (name in self._warm, name)):
            self._seen.add(name)
            self._loading[name] = "is loading"
            self._tasks.keep(partial(self._see_to, name), f"load {name}")

    def _find_lost(self) -> dict[str, str]:
        """A misspelt `handler` looks like a removal, but leaves its file."""
        folder = self._served.discovered_in
        if not folder or self._serves_one_file or self._history.is_only_server:
            return {}
        removed = self._history.removed(self._served.as_read)
        return {n: file for n, file in removed.items() if file and os.path.exists(folder / file)}

    async def _warm_up(self) -> None:
        unloaded = {*self._loading, *self._failed}
        self._missing = {name: n for name, n in self._warm.items() if name not in unloaded}
        limits = (each.scaling.start_timeout for each in self._engine.functions())
        limit = max(limits, default=Scaling().start_timeout)
        if not await within(limit, warming.warm_up(self._engine, self._missing)) or self._missing:
            log.warning("less warm than before: %s", ", ".join(self._missing) or "the pools")

    def _obstacles(self) -> list[str]:
        errors = ((name, self._failed[name][1]) for name in self._blocking())
        lines = [f"{name} cannot run: {printable(error.message)}" for name, error in errors]
        lines += (
            f"{name} cannot run: it is no longer discovered in {printable(file)}. "
            "To remove it, remove that file, or list the others under `functions`"
            for name, file in self._lost.items()
        )
        specs = self._served.as_read
        waits = (item for item in self._loading.items() if not self._was_broken(specs.get(item[0])))
        return lines + [f"{name} {doing}" for name, doing in waits]

    def _was_broken(self, spec: Function | None) -> bool:
        if not (spec and (function := self._engine.function(spec.name))):
            return False
        return self._history.was_broken(spec.name, function.revision, self._recorder.setup(spec))

    def _blocking(self) -> list[str]:
        if self._history.is_only_server:
            return []
        return [name for name in self._regressions() if name not in self._replaced]

    def _regressions(self) -> list[str]:
        specs, deployed = self._served.as_read, self._served.deployed
        return [
            name
            for name, (function, _) in self._failed.items()
            if name in specs
            and self._history.is_regression(
                *(name, function.revision, specs[name].revision, self._recorder.setup(specs[name])),
                is_deployed=name in deployed,
            )
        ]

    async def _see_to(self, name: str) -> None:
        """Loads a function, and tries again for as long as it fails and the gate is closed."""
        for failures in itertools.count(1):
            if (function := await self._try(name)) is None:
                self._seen.discard(name)
            self._loading.pop(name, None)
            if not self._loading:
                self._changed.set()
            if function is None or name not in self._failed or name in self._replaced:
                return
            if self.opened.is_set():
                self._engine.prewarm(name, 0)
                return
            await within(_RETRY.delay(failures), self._until_changed(name, function))

    async def _try(self, name: str) -> Function | None:
        """Returns the function that has loaded or failed, or None if it has been removed."""
        engine = self._engine
        while function := engine.function(name):
            try:
                if is_held(function):
                    self._note(name, "waits for its build or its release command")
                    await self._until_changed(name, function)
                else:
                    await self._load(function)
            except CallError as error:
                if engine.function(name) == function:
                    await self._fail(function, error)
                    return function
            if engine.function(name) == function:
                break
        self._failed.pop(name, None)
        return function

    async def _load(self, function: Function) -> None:
        if function.defect:
            raise function.defect.copy()
        self._note(function.name, "waits for its dependencies")
        await self._engine.backend.ready_for(function.environment)
        self._note(function.name, "is loading")
        async with self._slots:
            await warming.load(self._engine, function, keep=function.name in self._warm)

    async def _fail(self, function: Function, error: CallError) -> None:
        name, served = function.name, self._served
        if (earlier := self._failed.get(name)) is None or earlier[1].message != error.message:
            log.error("%s cannot run: %s", name, error.message)
        self._engine.scale_failed(name, error)  # which makes it the function's `problem`
        if (good := self._last_good(function)) and await last_good.adopt(served, good, error):
            self._tasks.spawn(last_good.give_up_when_gone(served, good), f"keep {name}")
            self._replaced.add(name)
        self._failed[name] = function, error

    def _last_good(self, broken: Function) -> Function | None:
        """The revision to serve in its place, unless that would let a bad release through."""
        if broken.name in self._served.deployed:
            return None
        for before in self._history.of(broken.name):
            is_restart = self._history.is_only_server or before.wanted == broken.revision
            if is_restart and (good := last_good.last_good(broken, before, self._store)):
                return good
        return None

    def _note(self, name: str, doing: str) -> None:
        if name in self._loading:
            self._loading[name] = doing

    async def _until_changed(self, name: str, function: Function) -> None:
        await self._engine.until(lambda: self._engine.function(name) is not function)

    async def _record(self) -> None:
        record = await self._recorder.record(self._history, self._loading, self._seen)
        await self._store.write(record)

    def _metrics(self) -> Iterator[Metric]:
        text = "Functions that have yet to load, or that this server's release has broken"
        family = GaugeMetricFamily("hotplate_release_functions", text, labels=["state"])
        found = map(self._engine.status.function, self._regressions())
        family.add_metric(["loading"], len(self._loading))
        family.add_metric(["broken"], sum(bool(each and each.problem) for each in found))
        yield family
