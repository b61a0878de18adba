"""Checks that a server at rest has no more than it began with, and that a stopped one has nothing.

Each check yields the name of what is held, and a line about it.
"""

from hotplate.model.units import MIB, format_size
from tests.soak.sites import command_lines
from tests.support.server import is_running

_POOLED_CONNECTIONS = 24
"""To the engine or the API server. They are kept for the next request."""
_MORE_OF_OURS, _MORE_OF_OTHERS = 20, 2000
"""Objects of one class. Others' include those of imports and caches."""
_HISTORY = "hotplate.telemetry.activity."
"""The dashboard's, which grows with the time served until it has filled its windows."""
_MORE_MEMORY = 48 * MIB


class Baseline:
    """Of a server that has served nothing yet."""

    def __init__(self, life, site):
        self.processes = command_lines(life.server.descendants())
        self.descriptors = life.descriptors(site.cable and site.cable.port)
        self.descriptors["the server", "service"] += _POOLED_CONNECTIONS
        self.objects = life.census()
        self.resident = life.process.memory_info().rss


def slots(server):
    """Sandboxes expire only once nothing holds them, so the pool is all that may be left."""
    for each in server.api("functions"):
        if held := {key: each[key] for key in ("running", "waiting", "sandboxes") if each[key]}:
            yield "slots", f"{each['name']} has {held}"
    status, sandboxes = server.api("status"), server.api("sandboxes")
    wanted = sum(pool["size"] for pool in status["pools"])
    if (states := [each["state"] for each in sandboxes]) != ["generic"] * wanted:
        yield "slots", f"for pools of {wanted}, there are sandboxes that are {states}"
    if (used := status["memory"]["used"]) != sum(each["memory"] for each in sandboxes):
        yield "slots", f"{format_size(used)} of the budget is taken"


def at_rest(run):
    life, site, before = run.life, run.site, run.baseline
    yield from slots(life.server)
    yield from _outside(run, life.server.api("sandboxes"))
    for name, count in (command_lines(life.server.descendants()) - before.processes).items():
        yield "processes", f"{count} more of {name}"
    descriptors = life.descriptors(site.cable and site.cable.port)
    for (whose, kind), count in (descriptors - before.descriptors).items():
        yield "descriptors", f"{whose} has {count} more of {kind}"


def memory(run):
    """Apart from the rest, since collecting garbage could close what was left open."""
    for kind, count in (run.life.census() - run.baseline.objects).items():
        if kind.startswith(_HISTORY):
            continue
        if count > (
            _MORE_OF_OURS if kind.startswith(("hotplate", "_asyncio")) else _MORE_OF_OTHERS
        ):
            yield "memory", f"{count} more of {kind}"
    run.grown = run.life.process.memory_info().rss - run.baseline.resident
    if run.grown > _MORE_MEMORY:
        yield "memory", f"{format_size(run.grown)} more is resident"


def after_stopping(run):
    for name, line in _outside(run, None):
        yield name, f"after stopping, {line}"


def _outside(run, sandboxes):
    yield from run.site.strays(run.life.server, sandboxes)
    for life in run.lives:
        for process in filter(is_running, life.offspring):
            yield "processes", f"{process} has outlived server {life.number}"
