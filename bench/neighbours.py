"""How much a busy function, a scrape or a lack of descriptors harms the other functions."""

import contextlib
import http.client
import resource
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import servers
from bench.load import SYNC_ECHO
from bench.results import Plan, Result, require

_BUSY = """
import time

def spin(request):
    until = time.monotonic() + 0.5
    while time.monotonic() < until:
        pass

def prints(request):
    until = time.monotonic() + 0.5
    while time.monotonic() < until:
        print("a line of a log")

def rows(request):
    until = time.monotonic() + 0.5
    while time.monotonic() < until:
        yield "a row\\n"
"""
_KINDS = {"spin": "a CPU spin", "prints": "a print loop", "rows": "a row-by-row stream"}
_SCRAPED = 10_000
_PAUSE = 0.002


def run(plan: Plan) -> Iterator[Result]:
    yield from _beside_a_busy_function(plan)
    yield _during_a_scrape(plan)
    yield _with_few_descriptors(plan.folder / "descriptors")


def _latencies(server: servers.Hotplate, goes_on: Callable[[], bool]) -> list[float]:
    """Of the quiet function, called on one connection with a short pause after each reply."""
    seconds = []
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        while goes_on():
            began = time.perf_counter()
            connection.request("POST", "/fn/quiet", b"x")
            require(connection.getresponse().read() == b"x", "the quiet function failed")
            seconds.append(time.perf_counter() - began)
            time.sleep(_PAUSE)
    return seconds


def _beside_a_busy_function(plan: Plan) -> Iterator[Result]:
    functions = {kind: {"handler": f"busy.py:{kind}"} for kind in _KINDS} | {"quiet": {}}
    files = {"busy.py": _BUSY, "quiet.py": SYNC_ECHO}
    seconds: dict[str, list[float]] = {kind: [] for kind in _KINDS}
    config: dict[str, object] = {"functions": functions}
    with servers.hotplate(plan.folder / "busy", files, config, may_drop_records=True) as server:
        servers.request(server.port, "/fn/quiet", b"x")
        for kind in list(_KINDS) * plan.rounds:
            url = f"http://127.0.0.1:{server.port}/fn/{kind}"
            command = ["wrk", "-t1", "-c4", f"-d{plan.seconds}s", "--timeout=60s", url]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as callers:
                seconds[kind] += _latencies(server, lambda: callers.poll() is None)
                report = callers.communicate()[0]
            require("Non-2xx" not in report and "Socket errors" not in report, report)
            time.sleep(1)  # the calls that were left, and their logs, are not the next case's
    p99 = {kind: statistics.quantiles(each, n=100)[98] for kind, each in seconds.items()}
    for kind in ("prints", "rows"):
        figures = f"{p99[kind] * 1000:.1f} against {p99['spin'] * 1000:.1f} ms"
        measure = f"Quiet p99, {_KINDS[kind]} to {_KINDS['spin']}"
        yield Result(measure, p99[kind] / p99["spin"], 3, figures, True)


def _during_a_scrape(plan: Plan) -> Result:
    names = [*(f"f{number}" for number in range(_SCRAPED - 1)), "quiet"]
    config: dict[str, object] = {
        "defaults": {"idle_timeout": "1s"},
        "functions": {name: {"handler": "f.py"} for name in names},
    }
    with servers.hotplate(plan.folder / "scrape", {"f.py": SYNC_ECHO}, config) as server:
        for name in names:
            require(servers.request(server.port, f"/fn/{name}", b"x")[2] == b"x", "wrong reply")
        until = time.monotonic() + 5
        _latencies(server, lambda: time.monotonic() < until)  # while the other sandboxes expire
        page, rounds = plan.folder / "page", []
        url = f"http://127.0.0.1:{server.admin_port}/metrics"
        for _ in range(plan.rounds):
            began = time.perf_counter()
            with subprocess.Popen(["curl", "-sf", "--noproxy", "*", "-o", page, url]) as scrape:
                longest = max(_latencies(server, lambda: scrape.poll() is None))
            taken = time.perf_counter() - began
            require(page.read_text().count("call_seconds_count") == _SCRAPED, "series are missing")
            rounds.append((longest / taken, longest, taken))
    share, longest, taken = statistics.median_high(rounds)
    figures = f"{longest * 1000:.1f} ms in {taken:.2f} s, {page.stat().st_size / 1e6:.1f} MB"
    return Result(f"Longest call to a scrape, {_SCRAPED:,} functions", share, 0.02, figures, True)


def _with_few_descriptors(folder: Path) -> Result:
    names = [f"f{number}" for number in range(600)]
    config: dict[str, object] = {"functions": {name: {"handler": "f.py"} for name in names}}

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    flags = ("--memory-budget", "1Ti")
    with servers.hotplate(folder, {"f.py": SYNC_ECHO}, config, *flags, before=limit) as server:
        failed = sum(servers.status(server.port, f"/fn/{name}") != 200 for name in names * 2)
        figures = f"{len(server.sandboxes())} sandboxes are left warm"
    return Result("Failures, 600 functions in turn, 1,024 descriptors", failed, 0, figures, True)
