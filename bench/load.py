"""Warm load from wrk: a 1 KiB echo on 32 connections, with every reply checked."""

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
    port, paths = target
    script = Path(__file__).with_name("echo.lua")
    command = ["wrk", "-t1", "-c32", f"-d{seconds}s", "-s", script, f"http://127.0.0.1:{port}"]
    output = subprocess.run([*command, "--", *paths], capture_output=True, text=True, check=True)
    requests, microseconds, failed = map(int, output.stdout.splitlines()[-1].split())
    require(requests and not failed, f"{failed} of {requests} calls to {paths[0]} went wrong")
    return requests / microseconds * 1e6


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
