"""Porch's front, beside Porch's own function runner, which has to be given."""

import contextlib
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc

from bench import servers
from bench.results import BenchmarkError, Plan, Result, quicker, require
from hotplate.artifacts.bundle import base_python
from tests.support import krm_functions
from tests.support.docker import docker
from tests.support.images import Repository, busybox
from tests.support.kubernetes import Namespace
from tests.support.porch import PREFIX, Client, Porch
from tests.support.services import NODE_IMAGE, REGISTRY
from tests.support.shipping import own_image

CALLS_PER_ROUND = 3
CALLERS = 8
TARGETS = {"node": 4, "python": 2.5}

_GAP = 1.0
_SLEEPING = b'#!/bin/sh\ninput=$(cat); sleep 0.2; echo "$input"'


def run(plan: Plan) -> Iterator[Result]:
    if not plan.porch_runner:
        print("porch is skipped: it compares with Porch's own runner, so give --porch-runner")
        return
    krm_functions.put_libraries_in(plan.folder / "functions")
    binaries = {"node": krm_functions.NODE, "python": krm_functions.PYTHON}
    # The same interpreters and as few variables as in a sandbox.
    path = f"{Path(base_python()).parent}:{Path(shutil.which('node')).resolve().parent}:/usr/bin"
    same = [f"--functions={plan.folder}/functions", f"--config={plan.folder}/config.yaml"]
    with (
        _porch(plan.folder, "--backend=process", "--require-isolation", binaries=binaries) as ours,
        _upstream(plan, "--disable-runtimes=pod", *same, PATH=path) as theirs,
    ):
        for name, target in TARGETS.items():
            calls = [partial(_timed, each, f"{PREFIX}/{name}:v1", name) for each in (ours, theirs)]
            yield from _compare(f"KRM binary in {name}", calls, plan, target)


def run_pods(plan: Plan) -> Iterator[Result]:
    if plan.porch_runner and plan.porch_wrapper_image:
        yield from _beside_upstream(plan)
    else:
        print("Porch's own pods are skipped: give --porch-runner and --porch-wrapper-image")
    yield from _four_pods_to_one(plan)


def _beside_upstream(plan: Plan) -> Iterator[Result]:
    """Each runner with its own wrapper, in a namespace of its own, runs one image."""
    image = _node_image(plan.folder / "image")
    variables = {
        "KUBECONFIG": os.environ["KUBECONFIG"],
        "WRAPPER_SERVER_IMAGE": plan.porch_wrapper_image,
    }
    with (
        Namespace(restricted=False) as own,
        Namespace(restricted=False) as its,
        _porch(
            plan.folder / "ours",
            f"--pod-namespace={own.name}",
            f"--wrapper-server-image={own_image()}",
        ) as ours,
        _upstream(
            plan, "--disable-runtimes=exec", f"--pod-namespace={its.name}", **variables
        ) as theirs,
    ):
        calls = [partial(_timed, each, image, "node") for each in (ours, theirs)]
        yield from _compare("KRM pod in node", calls, plan, TARGETS["node"])


def _four_pods_to_one(plan: Plan) -> Iterator[Result]:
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


@contextlib.contextmanager
def _upstream(plan: Plan, *flags: str, **variables: str) -> Iterator[Client]:
    port, given = servers.free_port(), [f"{name}={value}" for name, value in variables.items()]
    command = [
        "env",
        "-i",
        *given,
        plan.porch_runner,
        f"--port={port}",
        "--warm-up-pod-cache=false",
    ]
    client, log = Client(f"127.0.0.1:{port}"), plan.folder / "upstream.log"
    with servers.running([*command, *flags], log), client.channel:
        try:
            grpc.channel_ready_future(client.channel).result(30)
        except grpc.FutureTimeoutError:
            raise BenchmarkError(f"Porch's runner did not start: {log.read_text()}") from None
        yield client


def _node_image(folder: Path) -> str:
    image = f"{REGISTRY}/tests/node-function:v1"
    shutil.copytree(krm_functions.SDK, folder / "node_modules", symlinks=True)
    (folder / "function.js").write_text(krm_functions.NODE)
    steps = f'FROM {NODE_IMAGE}\nCOPY . /app\nENTRYPOINT ["node", "/app/function.js"]'
    (folder / "Dockerfile").write_text(steps)
    docker("build", "--tag", image, folder)
    docker("push", image)
    return image


def _compare(
    subject: str, calls: list[Callable[[], float]], plan: Plan, target: float
) -> Iterator[Result]:
    """`calls` has hotplate's call and then Porch's. Each returns the seconds that it took."""
    times: list[list[float]] = [[], []]
    for call in calls:
        call()
    for _ in range(plan.rounds * CALLS_PER_ROUND):
        for call, taken in zip(calls, times, strict=True):
            time.sleep(_GAP)
            taken.append(call())
    yield quicker(f"{subject}, 1 s apart, times quicker", *times, target)
    mine, its = _median_rates(calls, plan)
    yield Result(f"{subject}, saturated", mine / its, 0.8, f"{mine:.1f} against {its:.1f} calls/s")


def _timed(client: Client, image: str, name: str) -> float:
    began = time.perf_counter()
    output = client.evaluate(image, krm_functions.LIST).resource_list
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
