"""Background calls: how quickly they are accepted, and that none is lost to `kill -9`."""

import asyncio
import contextlib
import json
import os
import random
import signal
import statistics
import time
from collections.abc import Iterator

from bench import servers
from bench.load import SYNC_ECHO
from bench.results import Plan, Result, require

CALLS = 2000
CONNECTIONS = 32
KILLS = 20
LATER = b"Prefer: respond-async\r\n"
BODY = b"0123456789abcdef" * 64
FLAKY = """
import random
def handler(request):
    return ("", 500) if random.random() < 0.2 else request.body
"""


def run(plan: Plan) -> Iterator[Result]:
    yield _accepting(plan)
    yield _killing(plan)


def _accepting(plan: Plan) -> Result:
    direct, later = [], []
    with servers.hotplate(plan.folder / "accepting", {"f.py": SYNC_ECHO}, {}) as server:
        timed(server, b"", b"200")
        for _ in range(plan.rounds):
            direct.append(timed(server, b"", b"200"))
            later.append(timed(server, LATER, b"202"))
            until_idle(server)
        done = json.loads(server.admin("/api/v1/background?status=succeeded&limit=100000"))
        require(len(done) == CALLS * plan.rounds, f"only {len(done)} background calls succeeded")
    ours, theirs = statistics.median(later), statistics.median(direct)
    figures = f"{ours * 1000:.0f} against {theirs * 1000:.0f} ms for {CALLS:,}"
    return Result("Accepting background calls, to direct calls", ours / theirs, 4, figures, True)


def _killing(plan: Plan) -> Result:
    chance, ids = random.Random(0), set()
    config: dict[str, object] = {"functions": {"f": {"retries": 1}}}
    for life in range(KILLS + 1):
        with (
            contextlib.suppress(OSError),  # from the last look at a server that has been killed
            servers.hotplate(plan.folder / "killing", {"f.py": FLAKY}, config) as server,
        ):
            if life == KILLS:
                until_idle(server)
                jobs = json.loads(server.admin("/api/v1/background?limit=100000"))
                break

            async def load_and_kill(pid: int = server.pid, port: int = server.port) -> None:
                delay = chance.uniform(0.05, 0.6)
                asyncio.get_running_loop().call_later(delay, os.kill, pid, signal.SIGKILL)
                replies = await _send(port, LATER, b"202", 10 * CALLS)
                ids.update(json.loads(each)["id"] for each in replies)

            asyncio.run(load_and_kill())
    ended = {each["id"]: each["status"] for each in jobs if each["ended"]}
    dead = sum(ended.get(each) == "dead" for each in ids)
    figures = f"of {len(ids):,} accepted; {dead:,} dead letters"
    return Result(
        f"Background calls lost in {KILLS} kills", len(ids - ended.keys()), 0, figures, True
    )


def timed(server: servers.Hotplate, header: bytes, status: bytes) -> float:
    began = time.perf_counter()
    replies = asyncio.run(_send(server.port, header, status, CALLS))
    require(len(replies) == CALLS, "a connection was lost")
    return time.perf_counter() - began


async def _send(port: int, header: bytes, status: bytes, count: int) -> list[bytes]:
    """Returns the replies' bodies. It ends early if the server does."""
    request = b"POST /fn/f HTTP/1.1\r\nHost: b\r\n%bContent-Length: %d\r\n\r\n%b"
    turns, bodies = iter(range(count)), []

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            for _ in turns:
                writer.write(request % (header, len(BODY), BODY))
                head = await reader.readuntil(b"\r\n\r\n")
                require(head[9:12] == status, head.decode())
                length = int(head.partition(b"Content-Length: ")[2].split(None, 1)[0])
                bodies.append(await reader.readexactly(length))

    ends = await asyncio.gather(*(connection() for _ in range(CONNECTIONS)), return_exceptions=True)
    for end in ends:
        if end and not isinstance(end, (OSError, EOFError)):
            raise end
    return bodies


def until_idle(server: servers.Hotplate) -> None:
    give_up = time.monotonic() + servers.START_TIMEOUT
    while any(
        json.loads(server.admin(f"/api/v1/background?status={status}&limit=1"))
        for status in ("queued", "running", "queued")
    ):
        require(time.monotonic() < give_up, "the backlog never emptied")
        time.sleep(0.2)
