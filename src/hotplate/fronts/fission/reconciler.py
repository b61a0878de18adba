"""Keeps the engines and the routes in step with the resources, redoing only what has changed."""

import asyncio
import contextlib
import logging
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from hotplate.aio.pacing import in_steps
from hotplate.aio.tasks import Tasks, within
from hotplate.engine.core import Engine
from hotplate.engine.observer import Observer
from hotplate.fronts.fission.functions import standalone
from hotplate.fronts.fission.functions.translation import Base, Translator
from hotplate.fronts.fission.packages.fetcher import FetchedPackage, Fetcher, FetchRequest
from hotplate.fronts.fission.packages.package_cache import PackageCache
from hotplate.fronts.fission.packages.pins import PackagePins
from hotplate.fronts.fission.resources import schema, versions
from hotplate.fronts.fission.resources.resource_cache import (
    Lookup,
    Missing,
    ResourceCache,
    Unusable,
)
from hotplate.fronts.fission.resources.schema import Key
from hotplate.functions.registry import FunctionRegistry, RolloutPolicy
from hotplate.model.errors import CallError
from hotplate.model.function import Command, Environment, Function, Strategy
from hotplate.model.invocation import RawHeaders
from hotplate.model.record import SandboxEvent

log = logging.getLogger(__name__)

_FIRST_FETCH_TIMEOUT = 5.0


class _NotYet(Exception):
    """The function stays as it is for now."""


class RollingUpdate(RolloutPolicy):
    """As in a Deployment, a dedicated function's sandboxes serve until a successor is ready."""

    def __init__(self, engine: Engine) -> None:
        self._status = engine.status

    def needs_candidate(self, old: Function, new: Function, changing: int) -> bool:
        is_dedicated = old.scaling.strategy is new.scaling.strategy is Strategy.DEDICATED
        return is_dedicated and bool(self._status.instances(old.name))


@dataclass(frozen=True, slots=True)
class CallTarget:
    """A function as a request needs it."""

    resource: schema.Function
    key: Key
    engine: Engine
    name: str
    """The function's name in the engine."""
    headers: RawHeaders
    """The headers that tell the function who it is."""
    timeout: float | None

    @classmethod
    def of(cls, resource: schema.Function, engine: Engine) -> "CallTarget":
        metadata, streaming = resource.metadata, resource.spec.streaming
        headers = [
            (b"X-Fission-Function-Uid", metadata.uid.encode()),
            (b"X-Fission-Function-Name", metadata.name.encode()),
            (b"X-Fission-Function-Namespace", metadata.namespace.encode()),
            (b"X-Fission-Function-ResourceVersion", (metadata.resource_version or "1").encode()),
        ]
        timeout = (streaming and streaming.max_duration_seconds) or None
        return cls(resource, resource.key, engine, resource.key.short, headers, timeout)


class Reconciler(Observer):
    """Translates changed resources into functions. It is also an observer of the engines."""

    def __init__(self, resources: ResourceCache, translator: Translator, fetcher: Fetcher) -> None:
        self.resources, self.settings = resources, translator.settings
        self.targets: dict[Key, CallTarget] = {}
        self.on_change: list[Callable[[set[Key]], None]] = []
        """These hear which resources have changed, once that has taken effect."""
        self._translator, self._package_cache = translator, PackageCache(fetcher, resources.touch)
        self._registries: dict[str, FunctionRegistry] = {}
        self._readers: defaultdict[Key, set[Key]] = defaultdict(set)
        self._read_by: dict[Key, set[Key]] = {}
        self._pins = PackagePins()
        self._versions_in_use: set[Key] = set()
        """A version is fetched and defined only once something names it or calls it."""
        self._fetching: set[Key] = set()
        self._outliving: dict[str, Key] = {}
        """Functions that are behind their resources for as long as they have sandboxes."""
        self._passed = asyncio.Condition()
        self._applying = asyncio.Lock()
        self._failed: set[Key] = set()
        self._has_failed = asyncio.Event()

    def add_engine(self, namespace: str, engine: Engine) -> FunctionRegistry:
        """Has the engine run the namespace's functions, or all functions if the name is empty."""
        self._registries[namespace] = FunctionRegistry(engine, RollingUpdate(engine))
        return self._registries[namespace]

    async def start(self, tasks: Tasks) -> None:
        """Defines the functions, waits briefly for their packages, and follows any changes."""
        with contextlib.ExitStack() as stack:
            # A function is unknown until its package is here, and its dependencies would be pruned.
            for registry in self._registries.values():
                stack.enter_context(registry.deferring())
            await self._apply(self._take_due())
            tasks.keep(self._follow, "deploy")
            tasks.keep(self._retry, "deploy what failed")
            await within(_FIRST_FETCH_TIMEOUT, self._until(lambda: not self._fetching))

    async def close(self) -> None:
        await self._package_cache.close()

    def has_engine_for(self, key: Key) -> bool:
        return bool({key.namespace, ""} & self._registries.keys())

    def choose(self, key: Key) -> CallTarget | None:
        """The function for one call, which an alias draws by its weights."""
        if key.kind == schema.Function.kind:
            return self.targets.get(key)
        try:
            weights = self.resources.resolve(key)
        except Unusable:
            return None
        [chosen] = random.choices(list(weights), list(weights.values()))
        # A version that has only just arrived may have no target yet.
        resource = self.resources.get(schema.Function, chosen)
        assert resource is not None
        return self.targets.get(chosen) or CallTarget.of(resource, self._registry_of(key).engine)

    async def until_known(self, key: Key) -> None:
        """Waits for the resource to arrive in the resource cache."""
        await self._until(lambda: key in self.resources.items)

    async def settled(self, key: Key) -> CallTarget | None:
        """Waits for the function to be as the resource cache has it."""

        def is_settled() -> bool:
            target = self.targets.get(key)
            is_current = (target and target.resource) == self.resources.items.get(key)
            is_due = target and target.resource.version and not target.engine.function(target.name)
            return is_current and not is_due and key not in self._fetching

        if self._is_unused_version(key):
            self._versions_in_use.add(key)
            self.resources.touch(key)
        if not is_settled():
            await self._until(is_settled)
        return self.targets.get(key)

    async def look_up_images(self) -> None:
        """Moves functions to what their images' tags now stand for."""
        if self.settings.runs_images:
            for registry in self._registries.values():
                await registry.refresh(retry=True)
            for listener in self.on_change:
                listener(set(self.targets))

    def sandbox_changed(self, event: SandboxEvent) -> None:
        if event.state == "gone" and (key := self._outliving.get(event.function)):
            self.resources.touch(key)

    async def _until(self, condition: Callable[[], bool]) -> None:
        async with self._passed:
            await self._passed.wait_for(condition)

    def _registry_of(self, key: Key) -> FunctionRegistry:
        return self._registries.get(key.namespace) or self._registries[""]

    async def _follow(self) -> None:
        while await self.resources.has_news.wait():
            due = self._take_due()
            try:
                await self._apply(due)
            except Exception:
                log.exception("a change could not be acted on, and is tried again")
                self._failed |= due
                self._has_failed.set()

    async def _retry(self) -> None:
        """Apart from new changes, so that one that keeps failing holds up no other."""
        while await self._has_failed.wait():
            due, self._failed = self._failed, set()
            if error := await self._apply_in_halves(sorted(due)):
                raise error
            if not self._failed:
                self._has_failed.clear()

    async def _apply_in_halves(self, due: list[Key]) -> Exception | None:
        """Narrows a failure down to the resources that cause it, which stay in `_failed`."""
        await asyncio.sleep(0)  # an attempt may fail before it has yielded
        try:
            await self._apply(set(due))
        except Exception as error:
            if len(due) <= 1:
                self._failed.update(due)
                return error
        else:
            return None
        first = await self._apply_in_halves(due[: len(due) // 2])
        return await self._apply_in_halves(due[len(due) // 2 :]) or first

    def _take_due(self) -> set[Key]:
        changed = self.resources.take_changes()
        named = {each for key in changed for each in self._versions_named_by(key)}
        changed |= named - self._versions_in_use
        self._versions_in_use |= named
        return changed.union(*(self._readers.get(key, ()) for key in changed))

    def _versions_named_by(self, key: Key) -> list[Key]:
        if trigger := self.resources.get(schema.Trigger, key):
            key = versions.key_of(key.namespace, trigger.spec.functionref)
        elif key.kind != schema.Alias.kind:
            return []
        with contextlib.suppress(Unusable):
            return list(self.resources.resolve(key)) if key.tag else []
        return []

    def _is_unused_version(self, key: Key) -> bool:
        resource = self.resources.get(schema.Function, key)
        return bool(resource and resource.version) and key not in self._versions_in_use

    def _note_reads(self, look: Lookup) -> None:
        for read in self._read_by.pop(look.owner, ()):
            self._readers[read].discard(look.owner)
            if not self._readers[read]:
                del self._readers[read]
        for read in look.asked:
            self._readers[read].add(look.owner)
        if look.asked:
            self._read_by[look.owner] = look.asked

    async def _apply(self, due: set[Key]) -> None:
        async with self._applying:
            await self._catch_up(due)

    async def _catch_up(self, due: set[Key]) -> None:
        functions: defaultdict[FunctionRegistry, dict[str, Function | None]] = defaultdict(dict)
        pools: defaultdict[FunctionRegistry, dict[str, Function | None]] = defaultdict(dict)
        resources, fetching = {}, set[Key]()
        async for key in in_steps(sorted(due)):
            look, registry = Lookup(self.resources, key), self._registry_of(key)
            if key.kind == schema.Environment.kind:
                pools[registry][f"pool:{key.short}"] = self._pool(look)
            elif key.kind == schema.Function.kind:
                resources[key] = self.resources.get(schema.Function, key)
                try:
                    functions[registry][key.short] = self._function(resources[key], look)
                except _NotYet:
                    fetching |= set() if key.short in self._outliving else {key}
            self._note_reads(look)
        for registry in functions.keys() | pools.keys():
            before = {name: registry.engine.function(name) for name in functions[registry]}
            await registry.apply(functions[registry], pools[registry])
            for name, old in before.items():
                new = registry.engine.function(name)
                if new and new.defect and str(new.defect) != str(old and old.defect):
                    log.warning("%s cannot run: %s", name, new.defect)
        for key, resource in resources.items():
            self.targets.pop(key, None)
            if resource:
                self.targets[key] = CallTarget.of(resource, self._registry_of(key).engine)
        self._fetching = (self._fetching - due) | fetching
        self.resources.report_unread()
        for listener in self.on_change:
            listener(due)
        async with self._passed:
            self._passed.notify_all()
        if functions:
            await self._prune()

    async def _prune(self) -> None:
        in_use = {code for each in self._registries.values() for code in each.snapshots()}
        in_use |= {e.inputs for sets in self._translator.stock_packages.values() for e in sets}
        await self._package_cache.prune(in_use)

    def _pool(self, look: Lookup) -> Function | None:
        environment = self.resources.get(schema.Environment, look.owner)
        try:
            return self._translator.pool_of(environment, look) if environment else None
        except CallError as error:
            log.info("%s has no pool: %s", look.owner.short, error.message)
            return None

    def _function(self, resource: schema.Function | None, look: Lookup) -> Function | None:
        key = look.owner
        self._outliving.pop(key.short, None)
        if resource is None or self._is_unused_version(key):
            self._package_cache.forget(key)
            self._pins.forget(key)
            self._versions_in_use.discard(key)
            return None
        try:
            base = self._translator.base_of(resource, look)
            if base.environment is None:
                return self._translator.function(resource, base, None)
            return self._with_code(resource, base, look)
        except CallError as error:
            if self._runs_on_despite(resource, error):
                log.warning("%s runs on as it was: %s", key.short, error.message)
                self._outliving[key.short] = key
                raise _NotYet from None
            nothing = Environment(resource.spec.environment.name or key.short)
            return Function(key.short, "unusable", Command(("nothing",)), nothing, defect=error)

    def _with_code(self, resource: schema.Function, base: Base, look: Lookup) -> Function:
        key, reference = look.owner, resource.spec.package.packageref
        its_key = Key(schema.Package.kind, key.namespace, reference.name)
        package = self._pins.held(resource, self.resources.get(schema.Package, its_key))
        if package and self.settings.is_live and self._has_sandboxes(key):
            look.asked.add(its_key)
            self._outliving[key.short] = key
        else:
            package = look.find(schema.Package, reference.name, reference.namespace)
        request = self._translator.fetch_request(resource, package, base)
        fetched: FetchedPackage | FetchRequest | None = request
        if standalone.is_standalone(resource.spec, self.settings):
            self._package_cache.forget(key)
        elif (fetched := self._package_cache.get(key, request)) is None:
            raise _NotYet
        self._pins.note(resource, package)
        return self._translator.function(resource, base, fetched)

    def _has_sandboxes(self, key: Key) -> bool:
        return bool(self._registry_of(key).engine.status.instances(key.short))

    def _runs_on_despite(self, resource: schema.Function, error: CallError) -> bool:
        target = self.targets.get(resource.key)
        if not target or not self._has_sandboxes(resource.key):
            return False
        # A Deployment's pods serve until others are ready, and a build or a download may yet work.
        if resource.spec.executor != schema.POOLMGR or not isinstance(error, Unusable):
            return True
        has_lost_its_pool = isinstance(error, Missing) and error.key.kind == schema.Environment.kind
        return isinstance(error, Missing) and target.resource == resource and not has_lost_its_pool
