"""What `--database` costs: warm calls, each with its record, and background calls."""

import json
import re
import statistics
import time
from collections.abc import Iterator

from bench import background, servers
from bench.load import ASYNC_ECHO, SYNC_ECHO, median_rates
from bench.results import Plan, Result, require
from tests.support.postgres import OwnPostgres, query

_FILES = {"sync.py": SYNC_ECHO, "async.py": ASYNC_ECHO, "f.py": SYNC_ECHO}
_KINDS = ("async", "sync")
_CALLS = re.compile(r"^hotplate_calls_total\{.*\} (\S+)$", re.MULTILINE)


def run(plan: Plan) -> Iterator[Result]:
    with (
        OwnPostgres() as postgres,
        servers.hotplate(plan.folder / "sqlite", _FILES, {}) as alone,
        servers.hotplate(plan.folder / "shared", _FILES, {}, "--database", postgres.url) as shared,
    ):
        stores = {"SQLite": alone, "PostgreSQL": shared}
        targets = {
            f"{kind} {store}": (server.port, [f"/fn/{kind}"])
            for kind in _KINDS
            for store, server in stores.items()
        }
        rates = median_rates(targets, plan, lambda: [s.until_settled() for s in stores.values()])
        for kind in _KINDS:
            ours, theirs = rates[f"{kind} PostgreSQL"], rates[f"{kind} SQLite"]
            yield _to_sqlite(f"Warm echo, {kind}, PostgreSQL", ours, theirs, 0.9)
        yield _records_kept(shared, postgres.url)
        turns = [[_background_rates(each) for each in stores.values()] for _ in range(plan.rounds)]
        for step, name in enumerate(("accepted", "ended")):
            theirs, ours = (statistics.median(turn[n][step] for turn in turns) for n in (0, 1))
            yield _to_sqlite(f"Background calls {name}, PostgreSQL", ours, theirs, None)


def _to_sqlite(measure: str, ours: float, theirs: float, target: float | None) -> Result:
    figures = f"{ours:,.0f} against {theirs:,.0f} calls/s"
    return Result(f"{measure} to SQLite", ours / theirs, target, figures)


def _records_kept(server: servers.Hotplate, url: str) -> Result:
    """Old rows have been trimmed by now, but the latest row's number says how many there were."""
    made, before = _calls_ended(server), None
    while made != before:  # the calls that wrk left behind are still ending
        time.sleep(0.5)
        made, before = _calls_ended(server), made
    server.admin("/api/v1/calls?limit=1")  # which waits for the writer
    [(written,)] = query(url, "SELECT max(seq) FROM calls")
    figures = f"{written:,} records of {made:,} calls"
    return Result("Calls without one record in the database", abs(made - written), 0, figures, True)


def _calls_ended(server: servers.Hotplate) -> int:
    return sum(int(float(count)) for count in _CALLS.findall(server.admin("/metrics")))


def _background_rates(server: servers.Hotplate) -> tuple[float, float]:
    """Calls a second: until the last is accepted, and until it has ended."""
    began = time.time()
    accepting = background.timed(server, background.LATER, b"202")
    background.until_idle(server)
    jobs = json.loads(server.admin(f"/api/v1/background?limit={background.CALLS}"))
    require(all(each["status"] == "succeeded" for each in jobs), "a background call failed")
    ending = max(each["ended"] for each in jobs) - began
    return background.CALLS / accepting, background.CALLS / ending
