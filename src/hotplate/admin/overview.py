"""/api/v1/overview: a screenful, however many functions and sandboxes there are."""

import heapq
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from hotplate.aio.pacing import in_steps
from hotplate.engine.status import Statuses
from hotplate.model.errors import CallError, Reason
from hotplate.model.record import Record
from hotplate.store.database import Which
from hotplate.store.records import RecordStore
from hotplate.telemetry.activity import NOTHING, Activity, Step, Tally, Window
from hotplate.web.endpoints import Endpoints

_RATE_STEPS = 5
_TREND_POINTS = 30
_MOST_SANDBOXES = 50
_MOST_POOLS = 50

_RANKS: dict[str, Callable[[Tally], float]] = {
    "calls": lambda tally: tally.calls,
    "errors": lambda tally: tally.errors,
    "p95": lambda tally: tally.quantile(0.95) or 0.0,
    "cold": lambda tally: (tally.cold + tally.pool) / tally.calls,
}


class Query(Struct):
    window: Literal["5m", "1h"] = "5m"
    function: str | None = None
    search: str = ""
    sort: Literal["calls", "errors", "p95", "cold", "name"] = "calls"
    show: Literal["recent", "errors", "slowest"] = "recent"
    offset: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    limit: Annotated[int, Meta(ge=0, le=500)] = 20


class Overview:
    def __init__(self, status: Statuses, activity: Activity, store: RecordStore) -> None:
        self._status, self._activity, self._store = status, activity, store
        self.endpoints: Endpoints = {
            "GET overview": self._overview,
            "GET overview/calls": self._calls,
        }

    def _parse_query(self, request: web.BaseRequest) -> tuple[Window, Query]:
        try:
            query = msgspec.convert(dict(request.query), Query, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise CallError(Reason.BAD_REQUEST, f"the query is not valid: {error}") from None
        return self._activity.windows[query.window], query

    async def _overview(self, request: web.BaseRequest) -> dict[str, Any]:
        window, query = self._parse_query(request)
        status, subject = self._status, query.function
        defined = status.have_problems()
        search = query.search.lower()
        found = {k: v for k, v in defined.items() if search in k.lower()} if search else defined
        names = _ranked(found, window, query.sort, query.offset + query.limit)[query.offset :]
        # A function may be removed while this yields to the event loop.
        rows = [self._row(window, name) async for name in in_steps(names) if status.function(name)]
        pools = sorted(status.pools(), key=lambda pool: not pool.problem)
        return {
            "time": time.time(),
            "window": window.seconds,
            "summary": self._summary(window, subject),
            "series": _series(window, subject),
            "function": status.function(subject) if subject else None,
            "functions": {
                "defined": len(defined),
                "problems": sum(defined.values()),
                "found": len(found),
                "rows": rows,
            },
            "memory": {"used": status.memory_used, "budget": status.memory_budget},
            "pools": pools[:_MOST_POOLS],
            "sandboxes": self._sandboxes(subject),
        }

    def _summary(self, window: Window, function: str | None) -> dict[str, Any]:
        """A function's figures over the whole window, with its rate over the last few seconds."""
        tally, steps = window.of(function), self._activity.windows["5m"].steps
        latest = list(itertools.islice(reversed(steps), _RATE_STEPS))
        return {"rate": _rates(latest, function)[0], **_figures(tally, 50, 95, 99)}

    def _row(self, window: Window, name: str) -> dict[str, Any]:
        steps = list(window.steps)
        size = math.ceil(len(steps) / _TREND_POINTS) or 1
        ends = range(len(steps), 0, -size)
        trend = [_rates(steps[max(end - size, 0) : end], name) for end in reversed(ends)]
        described = msgspec.to_builtins(self._status.function(name))
        return {**described, **self._summary(window, name), "trend": trend}

    def _sandboxes(self, function: str | None) -> dict[str, Any]:
        counts: Counter[str] = Counter()
        memory: Counter[str] = Counter()
        for use, size in self._status.uses():
            counts[use] += 1
            memory[use] += size
        found, rows = self._status.busiest_sandboxes(function, _MOST_SANDBOXES)
        uses = {use: {"count": count, "memory": memory[use]} for use, count in counts.items()}
        return {"uses": uses, "found": found, "rows": rows}

    async def _calls(self, request: web.BaseRequest) -> list[Record]:
        window, query = self._parse_query(request)
        if query.show == "slowest":
            return heapq.nlargest(query.limit, window.slowest(query.function), key=_duration)
        which: Which = "errors" if query.show == "errors" else "all"
        pages = self._store.pages_of_calls(query.function, which, query.limit)
        return [each.without_detail() async for page in pages for each in page]


def _ranked(problems: Mapping[str, bool], window: Window, sort: str, most: int) -> list[str]:
    """Functions' names: those that cannot run, then those that were called, then the rest."""
    if sort == "name":
        return heapq.nsmallest(most, problems)
    rank = _RANKS[sort]
    called = ((-rank(each), name) for name, each in window.functions.items() if name in problems)
    names = itertools.chain(
        heapq.nsmallest(most, filter(problems.get, problems)),
        (name for _, name in heapq.nsmallest(most, called)),
        heapq.nsmallest(most, problems),
    )
    return list(dict.fromkeys(names))[:most]


def _figures(tally: Tally, *percentiles: int) -> dict[str, float | None]:
    counts = {"calls": tally.calls, "errors": tally.errors, "cold": tally.cold, "pool": tally.pool}
    return counts | {f"p{each}": tally.quantile(each / 100) for each in percentiles}


def _series(window: Window, function: str | None) -> list[dict[str, float | None]]:
    return [
        {"time": round(step.time, 3), "seconds": round(step.seconds, 3), **_figures(tally, 50, 95)}
        for step in window.steps
        if (tally := step.of(function)) is not None
    ]


def _rates(steps: list[Step], function: str | None) -> tuple[float, float]:
    """A function's calls and errors per second, over those steps."""
    calls = errors = seconds = 0.0
    for step in steps:
        if (tally := step.of(function)) is not None:
            seconds += step.seconds
            if tally is not NOTHING:
                calls, errors = calls + tally.calls, errors + tally.errors
    return (round(calls / seconds, 4), round(errors / seconds, 4)) if calls else (0.0, 0.0)


def _duration(record: Record) -> float:
    return record.queued + record.starting + record.running
