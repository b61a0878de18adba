"""What idle sandboxes cost, and whether many functions slow the rest down."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench import servers
from bench.load import SYNC_ECHO, median_rates
from bench.results import Plan, Result, require

DEFINED, WARM = 10_000, 500
FOR_ONE_FUNCTION = 16
"""The sandboxes that one function has under load."""
GIB, MIB = 2**30, 2**20

_KERNEL_MEMORY = ("Slab:", "PageTables:", "KernelStack:", "Percpu:")
_SETTLE = 2.0


def run(plan: Plan) -> Iterator[Result]:
    with _serve(plan.folder / "one", 1) as one, _serve(plan.folder / "many", DEFINED) as many:
        paths = [f"/fn/f{number}" for number in range(WARM)]
        before = _memory(many)
        for path in paths:
            require(servers.request(many.port, path, b"hi")[2] == b"hi", f"{path} was wrong")
        own, kernel = (after - was for after, was in zip(_memory(many), before, strict=True))
        ready = sum(sandbox["state"] == "ready" for sandbox in many.sandboxes())
        require(ready == WARM, f"{ready} sandboxes are warm")
        figures = f"{own / WARM / MIB:.2f} MiB each, and {kernel / WARM / MIB:.2f} in the kernel"
        yield Result("Idle sandboxes per GiB", WARM * GIB / (own + kernel), 600, figures)
        with (
            servers.bare_workers(plan.folder, FOR_ONE_FUNCTION) as few_workers,
            servers.bare_workers(plan.folder, WARM) as many_workers,
        ):
            targets = {
                "one": (one.port, paths[:1]),
                "to one of them": (many.port, paths[:1]),
                "over all 500": (many.port, paths),
                "few workers": (few_workers, ["/"]),
                "many workers": (many_workers, ["/"]),
            }
            rates = median_rates(targets, plan)
    # The second also pays for switching between 500 processes, as the third does.
    for measure, case, peer, target in (
        ("10,000 defined, 500 warm, calls to one of them", "to one of them", "one", 0.95),
        ("10,000 defined, 500 warm, calls over all 500", "over all 500", "one", 0.95),
        ("A bare server with 500 workers, to one with 16", "many workers", "few workers", None),
    ):
        figures = f"{rates[case]:,.0f} against {rates[peer]:,.0f} calls/s"
        yield Result(measure, rates[case] / rates[peer], target, figures)


def _serve(folder: Path, count: int) -> contextlib.AbstractContextManager[servers.Hotplate]:
    functions = {f"f{number}": {"handler": "echo.py"} for number in range(count)}
    files = {"echo.py": SYNC_ECHO}
    return servers.hotplate(folder, files, {"functions": functions}, "--memory-budget", "1Ti")


def _memory(server: servers.Hotplate) -> tuple[int, int]:
    """The proportional set size of the server and all under it, and the kernel's own memory."""
    time.sleep(_SETTLE)
    parent = psutil.Process(server.pid)
    own = sum(each.memory_full_info().pss for each in (parent, *parent.children(recursive=True)))
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    return own, sum(int(line[1]) * 1024 for line in lines if line[0] in _KERNEL_MEMORY)
