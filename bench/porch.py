"""Porch's front, beside a runner that starts a process for each call."""

import contextlib
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc

from bench import servers
from bench.results import Plan, Result, quicker, require
from hotplate.artifacts.bundle import base_python
from tests.support import krm_functions
from tests.support.images import Repository, busybox
from tests.support.kubernetes import Namespace
from tests.support.porch import Client, Porch
from tests.support.shipping import own_image

CALLS_PER_ROUND = 3
CALLERS = 8
TARGETS = {"node": 5, "python": 2.5}

_GAP = 1.0
_SLEEPING = b'#!/bin/sh\ninput=$(cat); sleep 0.2; echo "$input"'


def run(plan: Plan) -> Iterator[Result]:
    functions = plan.folder / "functions"
    krm_functions.put_libraries_in(functions)
    binaries = {"node": krm_functions.NODE, "python": krm_functions.PYTHON}
    port = servers.free_port()
    # The same interpreters and as few variables as in a sandbox.
    path = (
        f"PATH={Path(base_python()).parent}:{Path(shutil.which('node')).resolve().parent}:/usr/bin"
    )
    peer = [
        "env",
        "-i",
        path,
        sys.executable,
        Path(__file__).with_name("spawning_runner.py"),
        port,
        functions,
    ]
    with (
        _porch(plan.folder, "--backend=process", "--require-isolation", binaries=binaries) as ours,
        servers.running(peer, plan.folder / "peer.log"),
    ):
        theirs = Client(f"127.0.0.1:{port}")
        grpc.channel_ready_future(theirs.channel).result(30)
        for name, target in TARGETS.items():
            calls = [partial(_timed, client, name) for client in (ours, theirs)]
            times: list[list[float]] = [[], []]
            for call in calls:
                call()
            for _ in range(plan.rounds * CALLS_PER_ROUND):
                for call, taken in zip(calls, times, strict=True):
                    time.sleep(_GAP)
                    taken.append(call())
            yield quicker(f"KRM function in {name}, 1 s apart, times quicker", *times, target)
            mine, its = _median_rates(calls, plan)
            yield Result(
                f"KRM function in {name}, saturated",
                mine / its,
                0.8,
                f"{mine:.1f} against {its:.1f} calls/s",
            )


def run_pods(plan: Plan) -> Iterator[Result]:
    repository = Repository("sleeping")
    programs = {f"bin/{name}": busybox() for name in ("sh", "cat", "sleep")}
    repository.push(
        "v1", programs | {"function": _SLEEPING}, Entrypoint=["/function"], Env=["PATH=/bin"]
    )
    with contextlib.ExitStack() as stack:
        calls = []
        for most in (4, 1):
            namespace = stack.enter_context(Namespace(restricted=False))
            flags = [f"--pod-namespace={namespace.name}", f"--wrapper-server-image={own_image()}"]
            flags += ["--max-calls-per-pod=1", f"--max-parallel-pods-per-function={most}"]
            client = stack.enter_context(_porch(plan.folder / str(most), *flags))
            calls.append(partial(client.evaluate, f"{repository.name}:v1"))
            _rate(calls[-1], 15)  # for its pods to start
        four, one = _median_rates(calls, plan)
    yield Result(
        "Four pods to one, at one call each", four / one, 3, f"{four:.1f} against {one:.1f} calls/s"
    )


@contextlib.contextmanager
def _porch(folder: Path, *flags: str, **more: object) -> Iterator[Client]:
    with contextlib.ExitStack() as stack:
        server = Porch(folder, *flags, **more).__enter__()
        stack.callback(server.process.wait)
        stack.callback(server.process.terminate)
        yield server.client


def _timed(client: Client, name: str) -> float:
    began = time.perf_counter()
    output = client.evaluate(f"{name}:v1", krm_functions.LIST).resource_list
    taken = time.perf_counter() - began
    require(krm_functions.labelled_by(output) == name, f"{name} gave {output!r}")
    return taken


def _rate(call: Callable[[], object], seconds: float) -> float:
    def keep_calling(_: int) -> int:
        count = 0
        while time.perf_counter() - began < seconds:
            call()
            count += 1
        return count

    began = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as threads:
        return sum(threads.map(keep_calling, range(CALLERS))) / (time.perf_counter() - began)


def _median_rates(calls: list[Callable[[], object]], plan: Plan) -> list[float]:
    rates: list[list[float]] = [[] for _ in calls]
    for _ in range(plan.rounds):
        for call, own in zip(calls, rates, strict=True):
            time.sleep(_GAP)  # for processes that are started ahead not to slow the other down
            own.append(_rate(call, plan.seconds))
    return [statistics.median(each) for each in rates]
