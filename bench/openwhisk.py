"""OpenWhisk's front: its cost beside the native one's, concurrency, and acks under faults."""

import asyncio
import contextlib
import io
import json
import random
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import psutil

from bench import servers
from bench.results import Plan, Result, require
from tests.support.docker import container_of, docker
from tests.support.openwhisk import Controller, Couch, Invoker, W, frees_a_slot, runtime_image

CALLS = 2000
ACTIVATIONS = 10_000
KILL_EVERY = 100

_CONTROLLER_GIVES_UP = 180.0
_LOGS = "def main(args): return print('a line') or args"
_SLEEPS = "import time\ndef main(args): return time.sleep({seconds}) or args"


def run(plan: Plan) -> Iterator[Result]:
    yield _cpu_per_activation(plan)
    yield _concurrency(plan)
    yield _acks_under_faults(plan)


@contextlib.contextmanager
def _invoker(folder: Path, memory: str, **more: object) -> Iterator[Invoker]:
    folder.mkdir()
    given = {f"{W}containerPool_userMemory": memory, f"{W}concurrencyLimit_max": "10"}
    invoker = Invoker(folder, Couch(), env=given, **more).__enter__()
    try:
        yield invoker
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            invoker.__exit__()


async def _post_all(url: str, bodies: list[bytes], callers: int, expected: bytes) -> None:
    async def call(session: aiohttp.ClientSession) -> None:
        while bodies:
            headers = {"Content-Type": "application/json"}
            async with session.post(url, data=bodies.pop(), headers=headers) as response:
                require(expected in await response.read(), f"a call to {url} failed")

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(call(session) for _ in range(callers)))


def _messages(invoker: Invoker, action: dict[str, object], count: int) -> list[bytes]:
    return [json.dumps(invoker.message(action, {"a": "b"})).encode() for _ in range(count)]


def _cpu_per_activation(plan: Plan) -> Result:
    """One call at a time to the same image, which for the native front runs with no output."""
    quiet = {"code": "MARKERS = False\ndef main(a): return a", "main": "main"}
    quiet |= {"binary": False, "env": {}}
    config = {"functions": {"f": {"image": runtime_image(), "port": 8080}}}
    with (
        servers.hotplate(plan.folder / "native", {}, config, backend="docker") as native,
        _invoker(plan.folder / "cpu", "1g") as invoker,
    ):
        url, action = f"http://127.0.0.1:{native.port}/fn/f", invoker.couch.action("f", _LOGS)
        asyncio.run(_post_all(f"{url}/init", [json.dumps({"value": quiet}).encode()], 1, b"OK"))
        invoker.run(action)
        ours, theirs = [], []
        for _ in range(plan.rounds):
            bodies = _messages(invoker, action, CALLS)
            ours.append(_cpu(invoker.process.pid, f"{invoker.url}/invoke", bodies, b"a line"))
            theirs.append(_cpu(native.pid, f"{url}/run", [b'{"value":{"a":"b"}}'] * CALLS, b'"b"'))
    mine, base = statistics.median(ours), statistics.median(theirs)
    measure = "CPU per activation, to a proxied call's"
    return Result(measure, mine / base, 2.5, f"{mine:.0f} against {base:.0f} µs", at_most=True)


def _cpu(pid: int, url: str, bodies: list[bytes], expected: bytes) -> float:
    process = psutil.Process(pid)
    before = sum(process.cpu_times()[:2])
    asyncio.run(_post_all(url, bodies, 1, expected))
    time.sleep(0.5)  # for the last records to be written
    return (sum(process.cpu_times()[:2]) - before) / CALLS * 1e6


def _concurrency(plan: Plan) -> Result:
    rates: dict[int, list[float]] = {1: [], 10: []}
    with _invoker(plan.folder / "concurrency", "128m") as invoker:  # which is one container
        code = _SLEEPS.format(seconds=0.1)
        actions = {n: invoker.couch.action(f"f{n}", code, concurrency=n) for n in rates}
        for concurrency in [*rates] * plan.rounds:
            invoker.run(actions[concurrency])
            count, began = 20 * concurrency, time.perf_counter()
            bodies = _messages(invoker, actions[concurrency], count)
            asyncio.run(_post_all(f"{invoker.url}/invoke", bodies, 20, b'"statusCode":0'))
            rates[concurrency].append(count / (time.perf_counter() - began))
    one, ten = map(statistics.median, rates.values())
    return Result(
        "Concurrency 10 to 1, in one container", ten / one, 8, f"{ten:.1f} against {one:.1f}/s"
    )


def _acks_under_faults(plan: Plan) -> Result:
    """Kills follow the count and not the clock, so that a slow engine still gets through."""
    numbers, choose = iter(range(ACTIVATIONS)), random.Random(1).choice

    def kill_one() -> bool:
        ready = [each for each in invoker.api("sandboxes") if each["state"] == "ready"]
        return bool(ready and docker("kill", container_of(choose(ready)), check=False))

    async def call(controller: Controller) -> int:
        kills = 0
        for number in numbers:
            if number % KILL_EVERY == KILL_EVERY // 2:
                kills += await asyncio.to_thread(kill_one)
            message = invoker.message(action, blocking=number % 2 == 0)
            with contextlib.suppress(TimeoutError):  # and it is missing from the count
                await controller.invoke(message, _CONTROLLER_GIVES_UP)
        return kills

    async def drive() -> tuple[int, list[int]]:
        async with Controller(invoker, slots=4) as controller:
            kills = await asyncio.gather(*(call(controller) for _ in range(16)))
            await asyncio.sleep(2)  # for any that is sent twice
            return sum(kills), [sum(map(frees_a_slot, each)) for each in controller.acks.values()]

    with _invoker(plan.folder / "faults", "512m", kafka=True) as invoker:
        action = invoker.couch.action("f", _SLEEPS.format(seconds=0.01))
        kills, freeing = asyncio.run(drive())
        found = re.search(r'status="developer_error"} (\d+)', invoker.request("/metrics").text)
    cut_short = int(found[1]) if found else 0
    require(max(freeing, default=0) <= 1, "an activation freed its slot twice")
    require(cut_short, "no container was killed during an activation")
    figures = f"{kills} containers killed, {cut_short} activations cut short"
    return Result("Slot-freeing acks", sum(freeing), ACTIVATIONS, figures)
