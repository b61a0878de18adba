"""The Docker backend, beside `docker run` and beside the process backend."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator

import psutil

from bench import servers
from bench.first_call import PLAIN, first_call
from bench.load import ASYNC_ECHO, SYNC_ECHO, median_rates
from bench.results import Plan, Result, quicker, require

CALLS_PER_ROUND = 4
LOGGED_CALLS = 2000

_GAP = 1.5
"""Long enough for the pool to replace a container."""
_ECHOES = {"sync.py": SYNC_ECHO, "async.py": ASYNC_ECHO}
_WRITING = (
    "import os\ndef handler(request):\n    os.write({}, b'x' * 99 + b'\\n')\n    return 'ok'\n"
)


def run(plan: Plan) -> Iterator[Result]:
    yield from _latencies(plan)
    yield from throughput(plan, "docker")
    yield _log_collection(plan)


def _docker_run(image: str, *command: str, body: bytes = b"") -> tuple[float, bytes]:
    """Removing the container is not counted."""
    name = f"hotplate-bench-{os.getpid()}"
    flags = ["--name", name, *(["--interactive"] if body else [])]
    began = time.perf_counter()
    done = subprocess.run(
        ["docker", "run", *flags, image, *command], input=body, capture_output=True
    )
    taken = time.perf_counter() - began
    subprocess.run(["docker", "rm", name], capture_output=True, check=True)
    return taken, done.stdout


def _latencies(plan: Plan) -> Iterator[Result]:
    python, busybox, upper = (
        servers.image("python:3.11"),
        servers.image("busybox"),
        ("tr", "a-z", "A-Z"),
    )
    names = [f"f{number}" for number in range(plan.rounds * CALLS_PER_ROUND)]
    functions = {name: {"handler": "f.py"} for name in names}
    functions["upper"] = {"image": busybox, "args": upper}
    times: dict[str, list[float]] = {"pool": [], "run": [], "warm": [], "run -i": []}
    config = {"functions": functions}
    with servers.hotplate(
        plan.folder / "first", {"f.py": PLAIN}, config, backend="docker"
    ) as server:
        servers.request(server.port, "/fn/upper", b"abc")
        for image in (python, busybox):
            subprocess.run(["docker", "pull", image], capture_output=True, check=True)
        for name in names:
            time.sleep(_GAP)
            taken, said = _docker_run(python, "python3", "-c", "print('sum 45')")
            again, shouted = _docker_run(busybox, *upper, body=b"abc")
            time.sleep(_GAP / 5)
            warm, _, reply = servers.request(server.port, "/fn/upper", b"abc")
            require((said, shouted, reply) == (b"sum 45\n", b"ABC", b"ABC"), "a reply was wrong")
            pool = first_call(server, name, "pool")
            for case, seconds in zip(times, (pool, taken, warm, again), strict=True):
                times[case].append(seconds)
    yield quicker("First call from the pool, to docker run", times["pool"], times["run"], 10)
    yield quicker(
        "Warm call to an entrypoint, to docker run -i", times["warm"], times["run -i"], 50
    )


def throughput(plan: Plan, backend: str, *flags: str) -> Iterator[Result]:
    with (
        servers.hotplate(plan.folder / "process", _ECHOES, {}) as process,
        servers.hotplate(plan.folder / backend, _ECHOES, {}, *flags, backend=backend) as containers,
    ):
        targets = {
            f"{kind} {where}": (server.port, [f"/fn/{kind}"])
            for kind in ("sync", "async")
            for where, server in (("ours", containers), ("process", process))
        }
        for port, [path] in targets.values():
            servers.request(port, path)
        rates = median_rates(targets, plan, settle=containers.until_settled)
    for kind in ("sync", "async"):
        ours, theirs = rates[f"{kind} ours"], rates[f"{kind} process"]
        figures = f"{ours:,.0f} against {theirs:,.0f} calls/s"
        yield Result(f"Warm echo, {kind}, {backend} to process", ours / theirs, 0.6, figures)


def _log_collection(plan: Plan) -> Result:
    """What a line on stdout adds to the server's CPU, over the same line written to /dev/null."""
    files = {"loud.py": _WRITING.format(1), "quiet.py": _WRITING.format("null")}
    files["quiet.py"] += "null = os.open(os.devnull, os.O_WRONLY)\n"
    own: dict[str, list[float]] = {"loud": [], "quiet": []}
    machine: dict[str, list[float]] = {"loud": [], "quiet": []}
    with servers.hotplate(plan.folder / "logs", files, {}, backend="docker") as server:
        for name in own:
            servers.request(server.port, f"/fn/{name}")
        server.until_settled()
        for name in [*own] * plan.rounds:
            before = _cpu(server.pid)
            for _ in range(LOGGED_CALLS):
                require(servers.request(server.port, f"/fn/{name}")[2] == b"ok", "a call failed")
            time.sleep(0.5)  # for the last records and lines to be written
            for used, after, was in zip((own, machine), _cpu(server.pid), before, strict=True):
                used[name].append((after - was) / LOGGED_CALLS * 1e6)
        kept = server.admin("/api/v1/logs?function=loud&limit=100000").count("x" * 99)
        require(kept == plan.rounds * LOGGED_CALLS + 1, f"only {kept} lines were kept")
    added, in_all = (
        statistics.median(each["loud"]) - statistics.median(each["quiet"])
        for each in (own, machine)
    )
    figures = f"{in_all:.0f} µs on the whole machine, with Docker's own copying"
    return Result(
        "Log collection, µs of the server's CPU per call", added, 100, figures, at_most=True
    )


def _cpu(pid: int) -> tuple[float, float]:
    times = psutil.cpu_times()
    return sum(psutil.Process(pid).cpu_times()[:2]), times.user + times.system + times.softirq
