"""What an open dashboard takes from warm throughput.

It makes the page's requests at the page's rate, and a test holds them to what a browser sees. The
browser itself is left out, since it runs on the operator's machine.
"""

import contextlib
import json
import statistics
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench import servers
from bench.load import SYNC_ECHO, rate
from bench.results import Plan, Result, require

EVERY = 2.0
REQUESTS = (
    "/api/v1/overview?window=5m&sort=calls&limit=10",
    "/api/v1/overview/calls?window=5m&show=recent&limit=15",
)

_TURNS_PER_ROUND = 6
_CASES = ((1, 1), (10_000, 500))
"""How many functions are defined, and how many of those are called."""


def run(plan: Plan) -> Iterator[Result]:
    for defined, called in _CASES:
        functions = {f"f{number}": {"handler": "echo.py"} for number in range(defined)}
        project = {"echo.py": SYNC_ECHO}, {"functions": functions}
        folder = plan.folder / str(defined)
        with servers.hotplate(folder, *project, "--memory-budget", "1Ti") as server:
            paths = [f"/fn/f{number}" for number in range(called)]
            for path in paths:
                require(servers.request(server.port, path, b"hi")[2] == b"hi", f"{path} was wrong")
            target = server.port, paths
            rate(target, 2 * int(EVERY))
            server.until_settled()
            rates: dict[bool, list[float]] = {True: [], False: []}
            # Many short turns, since the machine's own swings are far larger than what is sought.
            for number in range(_TURNS_PER_ROUND * plan.rounds):
                # Each goes first in turn, because the records grow as the run goes on.
                for is_open in (True, False) if number % 2 else (False, True):
                    with _open_page(server) if is_open else contextlib.nullcontext():
                        rates[is_open].append(rate(target, int(EVERY)))
        opened, closed = map(statistics.mean, rates.values())
        differences = [a - b for a, b in zip(*rates.values(), strict=True)]
        error = statistics.stdev(differences) / len(differences) ** 0.5 / closed
        figures = f"{opened:,.0f} against {closed:,.0f} calls/s; standard error {error:.2f}"
        measure = f"Dashboard open, {defined:,} defined, {called} called"
        yield Result(measure, opened / closed, 0.95, figures)


@contextlib.contextmanager
def _open_page(server: servers.Hotplate) -> Iterator[None]:
    closed = threading.Event()

    def poll() -> None:
        pause = EVERY / 2  # so that a turn has as many polls as that long a time has
        while not closed.wait(pause):
            overview, calls = map(json.loads, threads.map(server.admin, REQUESTS))
            require(overview["summary"]["calls"] and calls, "the dashboard showed no calls")
            pause = EVERY

    with ThreadPoolExecutor(1 + len(REQUESTS)) as threads:
        polling = threads.submit(poll)
        try:
            yield
        finally:
            closed.set()
            polling.result()
