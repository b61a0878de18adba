"""The time to the first reply of a function that has never been loaded.

hotplate is running already, and either has a fork waiting in its pool or has to make one. The peer
is timed from the launch of its whole server, which is how it starts an instance of a function.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench import servers
from bench.results import Plan, Result, quicker, require

CALLS_PER_ROUND = 8
GAP = 0.1

PLAIN = 'def handler(request):\n    return "sum 45"\n'
NUMPY = 'import numpy\n\ndef handler(request):\n    return f"sum {numpy.arange(10).sum()}"\n'

CASES = {
    # environment: its settings, the handler, the kind of start, the measure, the target
    "pool": ({}, PLAIN, "pool", "from the pool", 100),
    "cold": ({"pool_size": 0}, PLAIN, "cold", "with no pool", 12),
    "numpy": (
        {"pool_size": 0, "python": sys.executable, "preload": ["numpy"]},
        NUMPY,
        "cold",
        "with no pool, and numpy",
        12,
    ),
}


def run(plan: Plan) -> Iterator[Result]:
    calls = plan.rounds * CALLS_PER_ROUND
    files = {f"{case}.py": CASES[case][1] for case in CASES}
    config = {
        "environments": {case: CASES[case][0] for case in CASES},
        "functions": {
            f"{case}-{number}": {"handler": f"{case}.py", "environment": case}
            for case in CASES
            for number in range(calls)
        },
    }
    ours: dict[str, list[float]] = {case: [] for case in CASES}
    peers: dict[str, list[float]] = {PLAIN: [], NUMPY: []}
    with servers.hotplate(plan.folder, files, config, "--memory-budget", "1Ti") as server:
        for _ in range(plan.rounds):
            for handler, times in peers.items():
                times += [framework_from_nothing(plan.folder, handler) for _ in range(2)]
            for case, times in ours.items():
                for _ in range(CALLS_PER_ROUND):
                    time.sleep(GAP)
                    times.append(first_call(server, f"{case}-{len(times)}", CASES[case][2]))
    for case, (_, handler, _, measure, target) in CASES.items():
        yield quicker(f"First call {measure}, times quicker", ours[case], peers[handler], target)


def first_call(server: servers.Hotplate, name: str, start: str) -> float:
    seconds, head, body = servers.request(server.port, f"/fn/{name}")
    require(body == b"sum 45" and f"Hotplate-Start: {start}" in head, f"{name}: {head} {body!r}")
    return seconds


def framework_from_nothing(folder: Path, handler: str) -> float:
    source = folder / "peer.py"
    source.write_text(handler)
    began = time.perf_counter()
    with servers.functions_framework(source) as port:
        require(servers.first_reply(port) == b"sum 45", "functions-framework's reply was wrong")
        return time.perf_counter() - began
