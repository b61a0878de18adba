"""Whether the server's memory and disk stay level under floods and slow readers."""

import contextlib
import http.client
import json
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench import servers
from bench.results import Plan, Result, require

MIB = 2**20
LEVEL = 1.25
"""The most that ten times the load may add, as a ratio of peak memory."""

_FUNCTIONS = {
    "lines.py": "def handler(request):\n    print('x\\n' * 500_000, end='')\n",
    "row.py": "def handler(request):\n    print('x' * 1_000_000)\n",
    "large.py": f"BODY = bytes({30 * MIB})\nasync def handler(request):\n    return BODY\n",
    "slow.py": "import time\ndef handler(request):\n    time.sleep(3)\n",
}
_CONFIG: dict[str, object] = {
    "functions": {
        "lines": {"max_instances": 4},
        "row": {"max_instances": 4},
        "large": {"concurrency": 300, "max_instances": 1},
        "slow": {"max_instances": 1},
    }
}
_BODIES, _KEPT = 64 * MIB, 16 * MIB
_LOGS = 16 * MIB + 64 * MIB
"""What may wait for the terminal, and for the disk."""
_ADMIN_REPLY = 64 * MIB


@dataclass(frozen=True)
class Case:
    load: Callable[[servers.Hotplate, int], object]
    usual: int
    limits: int


def run(plan: Plan) -> Iterator[Result]:
    cases = {
        "calls print 500,000 lines": Case(_print_lines, 20, _LOGS),
        "callers read 30 MiB slowly": Case(_read_slowly, 30, _BODIES),
        "uploads of 8 MiB wait": Case(_upload, 64, _BODIES),
        "log rows of 1 MB are listed": Case(_list_logs, 100, _LOGS + _ADMIN_REPLY),
        "names are deployed and deleted": Case(_churn, 500, _LOGS),
    }
    for number, (what, case) in enumerate(cases.items()):
        (idle, usual), (_, tenfold) = (
            _peak(plan.folder / f"{number}-{count}", case, count)
            for count in (case.usual, 10 * case.usual)
        )
        figures = f"{usual / MIB:.0f} MiB; {idle / MIB:.0f} idle, limits of {case.limits // MIB}"
        share = usual / (idle + 2 * case.limits)
        yield Result(f"Peak to allowed, {case.usual} {what}", share, 1, figures, True)
        figures = f"{tenfold / MIB:.0f} against {usual / MIB:.0f} MiB"
        yield Result("  the same at ten times the load", tenfold / usual, LEVEL, figures, True)
    yield _disk(plan.folder / "disk")


def _serve(folder: Path, *flags: str) -> contextlib.AbstractContextManager[servers.Hotplate]:
    flags = ("--max-buffered-size", str(_BODIES), *flags)
    return servers.hotplate(folder, _FUNCTIONS, _CONFIG, *flags, may_drop_records=True)


def _peak(folder: Path, case: Case, count: int) -> tuple[int, int]:
    """The server's memory when idle, and at its peak."""
    with _serve(folder) as server:
        idle = psutil.Process(server.pid).memory_info().rss
        case.load(server, count)
        time.sleep(2)  # for what is still on its way to the terminal and the disk
        return idle, server.peak_memory()


def _call_all(server: servers.Hotplate, names: list[str]) -> None:
    with ThreadPoolExecutor(4) as callers:
        statuses = set(callers.map(lambda name: servers.status(server.port, f"/fn/{name}"), names))
    require(statuses == {204}, f"calls got {statuses}")


def _print_lines(server: servers.Hotplate, count: int) -> None:
    _call_all(server, ["lines"] * count)


def _read_slowly(server: servers.Hotplate, count: int) -> None:
    """Each takes a little and waits. Those that were not refused then get all of theirs."""
    with contextlib.ExitStack() as stack:
        responses = []
        for _ in range(count):
            connection = http.client.HTTPConnection("127.0.0.1", server.port)
            stack.callback(connection.close)
            connection.request("GET", "/fn/large")
            responses.append(connection.getresponse())
        reading = [each for each in responses if each.status != 429]
        require(len(reading) >= 30, "too many callers were refused")
        received = 0
        while pieces := sum(len(each.read(MIB)) for each in reading):
            received += pieces
        require(received == len(reading) * 30 * MIB, "a reply was cut short")


def _upload(server: servers.Hotplate, count: int) -> None:
    message = b"POST /fn/slow HTTP/1.1\r\nHost: b\r\nContent-Length: %d\r\n\r\n" % (8 * MIB)
    message += bytes(8 * MIB)
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            with contextlib.suppress(ConnectionError):  # it has been refused
                caller.sendall(message)
        require(servers.status(server.port, "/fn/row") == 204, "an idle function was refused")


def _list_logs(server: servers.Hotplate, count: int) -> None:
    for _ in range(count // 10):
        _call_all(server, ["row"] * 10)
        server.admin("/api/v1/calls?limit=1")  # which waits for them to be stored
    require(json.loads(server.admin("/api/v1/logs?limit=1000")), "no logs were listed")


def _churn(server: servers.Hotplate, count: int) -> None:
    config = server.state.parent / "project" / "hotplate.yaml"
    for first in range(0, count, 100):
        names = [f"f{number}" for number in range(first, first + 100)]
        functions = {name: {"handler": "slow.py"} for name in names}
        config.write_text(json.dumps({"functions": functions}))
        server.reload()
        for name in names:
            require(servers.status(server.port, f"/fn/{name}", "soon") == 400, "not recorded")
    require('function="f0"' not in server.admin("/metrics"), "a deleted function has series")


def _disk(folder: Path) -> Result:
    with _serve(folder, "--keep-size", str(_KEPT)) as server:
        most, until = 0, time.monotonic() + 10
        while time.monotonic() < until:
            _call_all(server, ["row"] * 4)
            most = max(most, sum(each.stat().st_size for each in server.state.glob("records*")))
    measure = "Peak on disk to --keep-size, 10 s of 1 MB logs"
    return Result(measure, most / _KEPT, 2, f"{most / MIB:.0f} MiB", True)
