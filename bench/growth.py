"""Whether ten times the work costs the server more than ten times the CPU or the memory."""

import asyncio
import contextlib
import resource
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench import servers
from bench.load import SYNC_ECHO
from bench.results import Plan, Result, require

MIB = 2**20
MOST_GROWTH = 15
"""Ten, and room for noise."""

_GATED = """
import time
def handler(request):
    time.sleep(3 if request.body == b"first" else 0)
    return request.body
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory: int
    """At its peak."""

    @classmethod
    def of(cls, server: servers.Hotplate) -> "Cost":
        return cls(sum(psutil.Process(server.pid).cpu_times()[:2]), server.peak_memory())

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds - other.seconds, self.memory - other.memory)


def run(plan: Plan) -> Iterator[Result]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    cases: dict[str, tuple[Callable[[Path, int], Cost], int]] = {
        "functions": (_functions, 2000),
        "sandboxes": (_sandboxes, 100),
        # A function's callers may hold about three eighths of the server's descriptors.
        "queued calls": (_queued, min(1000, most // 30)),
        "MiB in a body": (_body, 3),
    }
    for unit, (measure, usual) in cases.items():
        small, large = (measure(plan.folder / f"{unit} {n}", n) for n in (usual, 10 * usual))
        what = f"{10 * usual:,} to {usual:,} {unit}"
        figures = f"{large.seconds:.2f} against {small.seconds:.2f} s"
        yield Result(f"CPU, {what}", large.seconds / small.seconds, MOST_GROWTH, figures, True)
        figures = f"{large.memory / MIB:.1f} against {small.memory / MIB:.1f} MiB"
        yield Result(f"Memory, {what}", large.memory / small.memory, MOST_GROWTH, figures, True)


def _serve(
    folder: Path, count: int, code: str = SYNC_ECHO, **settings: object
) -> contextlib.AbstractContextManager[servers.Hotplate]:
    functions = {f"f{number}": {"handler": "f.py"} for number in range(count)}
    config: dict[str, object] = {"defaults": settings, "functions": functions}
    return servers.hotplate(folder, {"f.py": code}, config, "--memory-budget", "1Ti")


def _functions(folder: Path, count: int) -> Cost:
    """Starting, reloading after an edit to all of them, and listing."""

    def cost(folder: Path, count: int) -> Cost:
        with _serve(folder, count) as server:
            (folder / "project" / "f.py").write_text(f"{SYNC_ECHO}# edited")
            server.reload()
            server.admin("/api/v1/functions")
            return Cost.of(server)

    return cost(folder / "many", count) - cost(folder / "one", 1)


def _sandboxes(folder: Path, count: int) -> Cost:
    with _serve(folder, count) as server:
        before = Cost.of(server)
        for number in range(count):
            require(servers.request(server.port, f"/fn/f{number}", b"x")[2] == b"x", "wrong reply")
        require(sum(each["state"] == "ready" for each in server.sandboxes()) == count, "not warm")
        return Cost.of(server) - before


def _queued(folder: Path, count: int) -> Cost:
    """All of them wait at once, behind a slow call."""

    async def call(port: int, body: bytes) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            head = b"POST /fn/f0 HTTP/1.1\r\nHost: b\r\nContent-Length: %d\r\n\r\n" % len(body)
            writer.write(head + body)
            require(b" 200 " in await reader.readuntil(b"\r\n\r\n"), "a queued call failed")

    async def calls(port: int) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(call(port, b"first"))
            for number in range(count):
                group.create_task(call(port, b"x"))
                if number % 100 == 0:
                    await asyncio.sleep(0.005)  # or the listener's backlog would overflow

    with _serve(folder, 1, _GATED, max_instances=1, max_queue=count + 1) as server:
        before = Cost.of(server)
        asyncio.run(calls(server.port))
        return Cost.of(server) - before


def _body(folder: Path, mebibytes: int) -> Cost:
    body = b"x" * (mebibytes * MIB)
    with _serve(folder, 1, memory="1Gi") as server:
        before = Cost.of(server)
        for _ in range(20):
            require(servers.request(server.port, "/fn/f0", body)[2] == body, "wrong reply")
        return Cost.of(server) - before
