"""Warm load from wrk: a 1 KiB echo, with every reply checked."""

import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

from bench.results import Plan, require

SYNC_ECHO = "def handler(request):\n    return request.body\n"
ASYNC_ECHO = f"async {SYNC_ECHO}"

Target = tuple[int, list[str]]
"""A port, and the paths to call in turn."""


def rate(target: Target, seconds: int) -> float:
    """Calls a second, on 32 connections."""
    return _load(target, seconds, 32)[0]


def _load(target: Target, seconds: int, connections: int) -> tuple[float, int, int]:
    """Calls a second, and their p50 and p99 in microseconds."""
    port, paths = target
    script = Path(__file__).with_name("echo.lua")
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script]
    command += [f"http://127.0.0.1:{port}", "--", *paths]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    requests, microseconds, failed, p50, p99 = map(int, output.stdout.splitlines()[-1].split())
    require(requests and not failed, f"{failed} of {requests} calls to {paths[0]} went wrong")
    return requests / microseconds * 1e6, p50, p99


def median_rates(
    targets: dict[str, Target], plan: Plan, settle: Callable[[], object] = int
) -> dict[str, float]:
    """The cases take turns, so that changes in the machine's speed affect all of them alike."""
    for target in targets.values():
        rate(target, 1)
        settle()
    rates: dict[str, list[float]] = {name: [] for name in targets}
    for _ in range(plan.rounds):
        for name, target in targets.items():
            rates[name].append(rate(target, plan.seconds))
    return {name: statistics.median(values) for name, values in rates.items()}


def median_latencies(targets: dict[str, Target], plan: Plan) -> dict[str, tuple[float, float]]:
    """The p50 and p99 on one connection, in microseconds. The cases take turns of a second."""
    turns: dict[str, list[tuple[int, int]]] = {name: [] for name in targets}
    for _ in range(plan.rounds):
        for name, target in targets.items():
            turns[name].append(_load(target, 1, 1)[1:])
    return {
        name: tuple(map(statistics.median, zip(*each, strict=True))) for name, each in turns.items()
    }
