"""The registry on a real engine, whose backend keeps its sandboxes in memory."""

import asyncio
from dataclasses import replace

import pytest

from hotplate.engine.core import Engine
from hotplate.functions.registry import FunctionRegistry, RolloutPolicy
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Auth, Code
from tests.engine.in_memory import Cluster, InMemoryBackend, NamingRuntime, _Session
from tests.scheduler.world import function
from tests.support.waiting import soon


class TaggingBackend(InMemoryBackend):
    """Resolving adds the tag's present digest to a revision."""

    def __init__(self):
        super().__init__(Cluster())
        self.digest = self.latest = "a"
        self.prepared = []
        self.may_refresh = asyncio.Event()
        self.may_refresh.set()

    async def fit(self, functions, *, afresh=False):
        if afresh:
            await self.may_refresh.wait()
            self.digest = self.latest
        return [replace(each, revision=f"{each.revision}@{self.digest}") for each in functions]

    async def prepare(self, environments, functions):
        self.prepared.append(sorted(each.name for each in functions))


class Candidates(RolloutPolicy):
    def __init__(self):
        self.outcomes = []

    def needs_candidate(self, old, new, changing):
        return True

    def rolled_out(self, old, new, error):
        self.outcomes.append((new.revision, error and error.reason))


@pytest.fixture(autouse=True)
def broken_revisions_do_not_load(monkeypatch):
    async def load(self, function, _):
        if function.revision.startswith("broken"):
            raise CallError(Reason.LOAD_FAILED, "it is broken")
        if function.revision.startswith("slow"):
            await asyncio.Future()
        return self

    monkeypatch.setattr(_Session, "load", load)


@pytest.fixture
def backend():
    return TaggingBackend()


@pytest.fixture
def policy():
    return Candidates()


@pytest.fixture
async def registry(backend, policy):
    async with Engine(backend, NamingRuntime()) as engine:
        yield (made := FunctionRegistry(engine, policy))
        await made.close()


def serving(registry):
    return {each.name: each.revision for each in registry.engine.functions()}


def making(name, made):
    async def make():
        made.append(name)
        return function(name)

    return make


async def test_a_revision_serves_only_if_it_loads(registry, policy):
    for revision, served in ("1", "1@a"), ("broken", "1@a"), ("2", "2@a"):
        await registry.apply({"f": function("f", revision)})
        await registry.settled()
        assert serving(registry) == {"f": served}
    assert policy.outcomes == [("broken@a", Reason.LOAD_FAILED), ("2@a", None)]


@pytest.mark.parametrize(("change", "left"), [(function("f", "3"), {"f": "3@a"}), (None, {})])
async def test_a_later_change_ends_a_rollout(registry, change, left):
    for spec in function("f"), function("f", "slow"), change:
        await registry.apply({"f": spec})
        await asyncio.sleep(0)
    await registry.settled()
    assert serving(registry) == left


async def test_a_key_is_needed_at_once_though_the_revision_that_asks_for_it_fails(registry):
    await registry.apply({"f": function("f")})
    await registry.apply({"f": replace(function("f", "broken"), auth=Auth.API_KEY)})
    assert registry.engine.function("f").auth is Auth.API_KEY


async def test_configure_removes_the_others_and_says_whether_anything_changed(registry):
    environment = function().environment
    steps = [
        ("fg", environment, True),
        ("fg", environment, False),
        ("fg", replace(environment, pool_size=environment.pool_size + 1), True),
        ("g", environment, True),
    ]
    for names, each, changed in steps:
        assert await registry.configure(map(function, names), [each], refresh=False) == changed
    assert serving(registry) == {"g": "1@a"}


async def test_a_deploy_changes_every_function_or_none(registry):
    committed = []

    async def commit(functions):
        committed.append((serving(registry), [each.revision for each in functions]))

    await registry.apply({"f": function("f")})
    with pytest.raises(CallError, match="g: it is broken"):
        await registry.apply_together([function("f", "2"), function("g", "broken")], commit)
    assert (serving(registry), committed) == ({"f": "1@a"}, [])
    await registry.apply_together([function("f", "2"), function("g")], commit)
    assert committed == [({"f": "1@a"}, ["2@a", "1@a"])]
    assert serving(registry) == {"f": "2@a", "g": "1@a"}


async def test_a_moved_tag_is_followed(registry, backend):
    await registry.apply({"f": function("f")})
    assert not await registry.refresh()
    backend.latest = "b"
    assert await registry.refresh()
    await registry.settled()
    assert serving(registry) == {"f": "1@b"}


async def test_a_slow_refresh_undoes_no_change_that_was_made_meanwhile(registry, backend):
    await registry.apply({name: function(name) for name in "fg"})
    backend.latest = "b"
    backend.may_refresh.clear()
    refreshing = asyncio.create_task(registry.refresh())
    await asyncio.sleep(0)
    await registry.apply({"f": None, "g": function("g", "2")})
    backend.may_refresh.set()
    await refreshing
    await registry.settled()
    assert serving(registry) == {"g": "2@a"}


async def test_functions_made_on_demand_are_made_once_and_share_a_round(registry, backend):
    made, names = [], [f"f{number}" for number in range(50)]
    await asyncio.gather(*(registry.ensure(name, making(name, made)) for name in names * 2))
    await soon(lambda: backend.prepared[-1:] == [sorted(names)])
    assert (made, len(backend.prepared)) == (names, 1)


async def test_only_idle_functions_that_were_made_on_demand_are_forgotten(registry):
    await registry.apply({"declared": function("declared")})
    for name in "idle", "busy":
        await registry.ensure(name, making(name, []))
    async with registry.engine.lease("busy", 60):
        registry.forget_unused(60)
        assert "idle" in serving(registry)
        registry.forget_unused(-1)
    await registry.refresh(retry=True)
    assert serving(registry).keys() == {"declared", "busy"}


async def test_the_backend_hears_nothing_while_that_is_deferred(registry, backend):
    with registry.deferring():
        for name in "fg":
            await registry.apply({name: function(name)})
    await registry.prepared()
    assert backend.prepared == [["f", "g"]]


async def test_the_code_of_a_failed_revision_is_kept_for_another_try(registry):
    codes = {revision: Code(revision, f"/{revision}") for revision in ("1", "broken")}
    for revision, code in codes.items():
        await registry.apply({"f": replace(function("f", revision), code=code)})
    await registry.settled()
    assert registry.snapshots() == set(codes.values())


async def test_a_pool_follows_a_change_of_its_size_alone(registry):
    for size in 1, 4:
        environment = replace(function().environment, pool_size=size)
        spec = replace(function(), environment=environment)
        await registry.configure([spec], [environment], refresh=False)
        assert [each.size for each in registry.engine.status.pools()] == [size]
