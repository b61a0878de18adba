"""Fission's front: first calls, the router's cost, and the executor types side by side."""

import contextlib
import json
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench import servers
from bench.first_call import CALLS_PER_ROUND, GAP, PLAIN, framework_from_nothing
from bench.kubernetes import fresh_pod
from bench.load import rate
from bench.results import Plan, Result, quicker, require
from tests.support import fission as specs
from tests.support.kubernetes import Namespace, kubectl, pod_of

ROUTES = 10_000

_HELLO = 'def main(*_):\n    return "Hello, world!"\n'
_ECHO = "from flask import request\ndef main():\n    return request.get_data()\n"
_NATIVE_ECHO = f"import flask\n{_ECHO}app = flask.Flask('a')\napp.post('/')(main)\n"
_KINDS = {
    "poolmgr": {},
    "newdeploy at zero": {"strategy": specs.newdeploy(), "idletimeout": 3},
    "newdeploy with a minimum": {"strategy": specs.newdeploy(1)},
}


def run(plan: Plan) -> Iterator[Result]:
    runtime = specs.environment("env", specs.PYTHON, poolsize=3)
    ours, theirs = [], []
    with _serving(plan.folder / "first", _hellos(runtime, plan.rounds * CALLS_PER_ROUND)) as server:
        for _ in range(plan.rounds):
            theirs += [framework_from_nothing(plan.folder, PLAIN) for _ in range(2)]
            for _ in range(CALLS_PER_ROUND):
                time.sleep(GAP)
                ours.append(_call(server, f"f{len(ours)}", "pool"))
    yield quicker("Fission's hello from the pool, times quicker", ours, theirs, 20)
    yield from _router_cost(plan, runtime)
    yield from _executor_types(plan, runtime, "process")


def run_pods(plan: Plan) -> Iterator[Result]:
    runtime = specs.environment("env", specs.runtime_image(), poolsize=3, terminationGracePeriod=1)
    ours, theirs = [], []
    with Namespace(restricted=False) as namespace:
        resources = _hellos(runtime, plan.rounds * 4)
        with _serving(
            plan.folder / "first", resources, *namespace.flags, backend="kubernetes"
        ) as server:
            for number in range(plan.rounds * 4):
                time.sleep(0.5)
                server.until_settled()
                theirs.append(fresh_pod(namespace, f"fresh-{number}"))
                ours.append(_call(server, f"f{number}", "pool"))
    yield quicker("Fission's hello from the pool, to a fresh pod's Ready", ours, theirs, 10)
    with Namespace(restricted=False) as namespace:
        yield from _executor_types(plan, runtime, "kubernetes", *namespace.flags)


def _hellos(runtime: dict[str, object], count: int, **spec: object) -> list[object]:
    functions = [specs.function(f"f{number}", code="hello", **spec) for number in range(count)]
    return specs.with_triggers(runtime, specs.package("hello", _HELLO), *functions)


def _serving(
    folder: Path, resources: list[object], *flags: str, backend: str = "process"
) -> contextlib.AbstractContextManager[servers.Hotplate]:
    files = {"all.yaml": "\n---\n".join(map(json.dumps, resources))}
    flags += ("--python", sys.executable, "--internal-port", "off", "--executor-port", "off")
    flags += ("--memory-budget", "1Ti")
    return servers.hotplate(folder, files, None, *flags, backend=backend, subcommand="fission")


def _call(server: servers.Hotplate, name: str, start: str) -> float:
    seconds, head, body = servers.request(server.port, f"/{name}")
    require(b"Hello, world!" in body and f"Hotplate-Start: {start}" in head, f"{head} {body!r}")
    return seconds


def _router_cost(plan: Plan, runtime: dict[str, object]) -> Iterator[Result]:
    """The server's own CPU, for the same Flask view in the same number of sandboxes."""
    one = specs.with_triggers(
        runtime, specs.package("f", _ECHO), specs.function("f", concurrency=4)
    )
    others = [specs.trigger(f"t{n}", "f", relativeurl=f"/t{n}/{{id}}") for n in range(ROUTES)]
    config = {
        "environments": {"python": {"python": sys.executable}},
        "functions": {"f": {"app": "f.py:app", "max_instances": 4}},
    }
    with (
        servers.hotplate(plan.folder / "native", {"f.py": _NATIVE_ECHO}, config) as native,
        _serving(plan.folder / "one", one) as router,
        _serving(plan.folder / "many", one + others) as crowded,
    ):
        cases = [(native, "/fn/f"), (router, "/f"), (crowded, "/f")]
        for server, path in cases:
            _cpu_per_call(server, path, 1)
        rounds = [
            [_cpu_per_call(*case, plan.seconds) for case in cases] for _ in range(plan.rounds)
        ]
    own, routed, among_many = map(statistics.median, zip(*rounds, strict=True))
    for measure, ours, base, target in (
        ("The router's CPU per call, to the native front's", routed, own, 1.25),
        (f"The same with {ROUTES:,} routes, to one route", among_many, routed, None),
    ):
        yield Result(
            measure, ours / base, target, f"{ours:.0f} against {base:.0f} µs", at_most=True
        )


def _cpu_per_call(server: servers.Hotplate, path: str, seconds: int) -> float:
    process = psutil.Process(server.pid)
    before = sum(process.cpu_times()[:2])
    calls = rate((server.port, [path]), seconds) * seconds
    return (sum(process.cpu_times()[:2]) - before) / calls * 1e6


def _executor_types(
    plan: Plan, runtime: dict[str, object], backend: str, *flags: str
) -> Iterator[Result]:
    """For each: a first call, and what its sandboxes hold before that call."""
    for kind, spec in _KINDS.items():
        pool = runtime | {"spec": runtime["spec"] | {"poolsize": 3 * (kind == "poolmgr")}}
        folder, resources = plan.folder / kind, _hellos(pool, plan.rounds, **spec)
        own = (*flags, "--installation", kind.replace(" ", "-"))
        with _serving(folder, resources, *own, backend=backend) as server:
            count = {"poolmgr": 3, "newdeploy at zero": 0}.get(kind, plan.rounds)
            time.sleep(20 if backend == "kubernetes" else 1)  # which reports memory late
            while len(sandboxes := server.sandboxes()) != count:
                time.sleep(1)
            memory = sum(_memory(each, backend) for each in sandboxes) / 2**20
            times = []
            for number in range(plan.rounds):
                time.sleep(GAP)
                server.until_settled()
                times.append(_call(server, f"f{number}", ""))
        idle = f"{memory / count:.1f} MiB in each of {count} idle" if count else "nothing idle"
        yield Result(
            f"First call in ms: {kind}, {backend}", statistics.median(times) * 1000, None, idle
        )


def _memory(sandbox: dict[str, object], backend: str) -> int:
    """A process's proportional set size, or a pod's working set."""
    if backend == "process":
        return psutil.Process(int(str(sandbox["location"]).split()[1])).memory_full_info().pss
    [node] = kubectl("get", "nodes", "--output=name").split()
    summary = kubectl("get", "--raw", f"/api/v1/{node.replace('/', 's/')}/proxy/stats/summary")
    pods = {each["podRef"]["name"]: each for each in json.loads(summary)["pods"]}
    return pods[pod_of(sandbox)]["memory"]["workingSetBytes"]
