"""What `load_once` saves in time and memory, and what a sandbox for each call costs."""

import contextlib
import http.client
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from bench import servers
from bench.results import Plan, Result, quicker, require

ROUTES, SANDBOXES, CALLS = 100, 8, 300
MIB = 2**20

_ROUTE = """
class Item{n}(pydantic.BaseModel):
    name: str
    price: float = 0
    tags: list[str] = []

@app.post("/items{n}/{{number}}")
async def add{n}(number: int, item: Item{n} | None = None, note: str = "") -> Item{n}:
    return item or Item{n}(name=f"item {{number}}")
"""
API = "import fastapi, pydantic\napp = fastapi.FastAPI()\n" + "".join(
    _ROUTE.format(n=n) for n in range(ROUTES)
)
MODEL = """
import time, numpy
weights = numpy.random.default_rng(1).random((5000, 5000))

def handler(request):
    time.sleep(0.5)
    return str((weights @ numpy.ones(5000)).shape)
"""
EMPTY = "def handler(request):\n    return 'ok'\n"
_OWN_PYTHON = {"python": sys.executable, "learn_preload": False, "pool_size": 0}


def run(plan: Plan) -> Iterator[Result]:
    yield from _new_sandbox(plan)
    yield _memory(plan.folder)
    yield from _cpu(plan)


def _new_sandbox(plan: Plan) -> Iterator[Result]:
    """Each call is the first in its sandbox. With no pool it pays for the fork and the lifespan."""
    api = {"app": "api.py:app", "load_once": True, "max_calls": 1}
    config = {
        "environments": {"cold": _OWN_PYTHON, "warm": _OWN_PYTHON | {"pool_size": 2}},
        "functions": {start: api | {"environment": start} for start in ("cold", "warm")},
    }
    paths = {start: f"/fn/{start}/items{ROUTES // 2}/7" for start in ("cold", "warm")}
    ours: dict[str, list[float]] = {start: [] for start in paths}
    theirs = []
    with servers.hotplate(plan.folder / "api", {"api.py": API}, config) as server:
        for path in paths.values():
            servers.request(server.port, path)
        for _ in range(plan.rounds):
            server.until_settled()
            began = time.perf_counter()
            load = [sys.executable, "-c", "import api, os; os._exit(0)"]
            subprocess.run(load, cwd=plan.folder / "api/project", check=True)
            theirs.append(time.perf_counter() - began)
            for start in [*paths] * 8:
                time.sleep(0.1)
                seconds, head, body = servers.request(server.port, paths[start])
                require(b"item 7" in body and f"Start: {start}" in head, f"{head} {body!r}")
                ours[start].append(seconds)
    yield quicker("A new sandbox of a FastAPI app, times quicker", ours["cold"], theirs, 40)
    yield quicker("The same with a fork waiting", ours["warm"], theirs, None)


def _memory(folder: Path) -> Result:
    one = _memory_of(folder / "one", 1, load_once=False)
    all_of_them = _memory_of(folder / "forks", SANDBOXES, load_once=True)
    figures = f"{all_of_them / MIB:.0f} MiB with their parent, against {one / MIB:.0f}"
    measure = f"{SANDBOXES} sandboxes of a 200 MB model, to one"
    return Result(measure, all_of_them / one, 1.3, figures, at_most=True)


def _memory_of(folder: Path, count: int, *, load_once: bool) -> int:
    """What the sandboxes add, in proportional set size and page tables, once each has served."""
    config = {
        "environments": {"python": _OWN_PYTHON},
        "functions": {"model": {"memory": "512Mi", "load_once": load_once}},
    }
    with servers.hotplate(folder, {"model.py": MODEL}, config) as server:
        before = _size(server)
        with ThreadPoolExecutor(count) as threads:
            replies = list(
                threads.map(servers.request, [server.port] * count, ["/fn/model"] * count)
            )
        require({body for _, _, body in replies} == {b"(5000,)"}, "the model's reply was wrong")
        served = sum(each["calls"] == 1 for each in server.sandboxes())
        require(served == count, f"{served} sandboxes served the calls")
        return _size(server) - before


def _size(server: servers.Hotplate) -> int:
    total = 0
    for each in psutil.Process(server.pid).children(recursive=True):
        page_tables = Path(f"/proc/{each.pid}/status").read_text().partition("VmPTE:")[2]
        total += each.memory_full_info().pss + int(page_tables.split()[0]) * 1024
    return total


def _cpu(plan: Plan) -> Iterator[Result]:
    functions = {
        "plain": {"handler": "empty.py", "max_calls": 1},
        "once": {"handler": "empty.py", "max_calls": 1, "load_once": True},
    }
    port = servers.free_port()
    bare = [sys.executable, "-I", "-S", Path(__file__).with_name("bare_fork.py"), port]
    with (
        servers.hotplate(
            plan.folder / "cpu", {"empty.py": EMPTY}, {"functions": functions}
        ) as ours,
        servers.running(bare, plan.folder / "bare.log"),
    ):
        servers.first_reply(port)
        cases = {"bare": (port, "/")} | {name: (ours.port, f"/fn/{name}") for name in functions}
        turns = [
            {name: _cpu_per_call(*case) for name, case in cases.items()} for _ in range(plan.rounds)
        ]
    cpu = {name: statistics.median(turn[name] for turn in turns) for name in cases}
    for name, measure in (("plain", "max_calls: 1"), ("once", "max_calls: 1 and load_once")):
        figures = f"{cpu[name] * 1000:.2f} against {cpu['bare'] * 1000:.2f} ms"
        yield Result(
            f"CPU with {measure}, to a bare fork",
            cpu[name] / cpu["bare"],
            2.2,
            figures,
            at_most=True,
        )


def _cpu_per_call(port: int, path: str) -> float:
    """The whole machine's but for the caller's, since the kernel frees namespaces by itself."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:

        def call() -> None:
            connection.request("GET", path)
            require(connection.getresponse().read() == b"ok", f"{path} gave a wrong reply")

        call()
        time.sleep(0.2)
        before = _others_cpu()
        for _ in range(CALLS):
            call()
        time.sleep(0.2)
        return (_others_cpu() - before) / CALLS


def _others_cpu() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq - time.process_time()
