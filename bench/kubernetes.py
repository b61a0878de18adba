"""The Kubernetes backend, beside a fresh pod and beside the process backend."""

import contextlib
import json
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench import servers
from bench.docker import CALLS_PER_ROUND, throughput
from bench.first_call import PLAIN, first_call
from bench.results import Plan, Result, quicker, require
from tests.support import shipping
from tests.support.kubernetes import Namespace, kubectl

CALLERS = 4
FUNCTIONS = 4

_WINDOW = 30.0
"""Long enough for the pods' leases to be renewed once."""
_WHERE = "import socket\nasync def handler(request):\n    return socket.gethostname()\n"


def run(plan: Plan) -> Iterator[Result]:
    with Namespace() as namespace:
        yield _first_call(plan, namespace)
    with Namespace() as namespace:
        yield from throughput(plan, "kubernetes", *namespace.flags)
    with Namespace() as namespace:
        yield from _in_the_cluster(namespace)


def fresh_pod(namespace: Namespace, name: str) -> float:
    """From its creation to Ready. It has no init container and no probe, so nothing is quicker."""
    security = {"runAsUser": 1, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    security |= {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    container = {"name": "a", "image": servers.image("python:3.11"), "command": ["sleep", "99"]}
    spec = {"containers": [container | {"securityContext": security}]}
    ready = '--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}{"\\n"}'
    watch = [
        "kubectl",
        "-n",
        namespace.name,
        "get",
        "pods",
        "--watch",
        f"--field-selector=metadata.name={name}",
        ready,
    ]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watching:
        namespace.apply({"kind": "Pod", "metadata": {"name": name}, "spec": spec})
        began = time.perf_counter()
        require("True\n" in watching.stdout, "a pod never became ready")
        taken = time.perf_counter() - began
        watching.kill()
    namespace.kubectl("delete", "pod", name, "--now")
    return taken


def _first_call(plan: Plan, namespace: Namespace) -> Result:
    functions = {f"f{n}": {"handler": "f.py"} for n in range(plan.rounds * CALLS_PER_ROUND)}
    ours, theirs = [], []
    with servers.hotplate(
        plan.folder / "first",
        {"f.py": PLAIN},
        {"functions": functions},
        *namespace.flags,
        backend="kubernetes",
    ) as server:
        for name in functions:
            time.sleep(0.5)
            server.until_settled()
            theirs.append(fresh_pod(namespace, f"fresh-{name}"))
            ours.append(first_call(server, name, "pool"))
    return quicker("First call from the pool, to a fresh pod's Ready", ours, theirs, 10)


def _in_the_cluster(namespace: Namespace) -> Iterator[Result]:
    """Two replicas, installed by the chart and called through its Service."""
    names = [f"f{number}" for number in range(FUNCTIONS)]
    config = json.dumps({"functions": {name: {"handler": "f.py"} for name in names}})
    values = {
        "image": shipping.own_image(),
        "project": {"files": {"hotplate.yaml": config, "f.py": _WHERE}},
        "settings": {"python-image": servers.image("python:3.11")},
    }
    address = shipping.install(namespace, values)
    time.sleep(3)  # for the Service's rules

    def call(name: str) -> bytes | None:
        with contextlib.suppress(OSError):
            _, head, body = servers.request(80, f"/fn/{name}", host=address)
            return body if " 200 " in head.partition("\r")[0] else None
        return None

    @contextlib.contextmanager
    def under_load(pause: float) -> Iterator[list[bytes | None]]:
        stop, answers = threading.Event(), []

        def keep_calling() -> None:
            while not stop.wait(pause):
                answers.extend(map(call, names))

        with ThreadPoolExecutor(CALLERS) as threads:
            for _ in range(CALLERS):
                threads.submit(keep_calling)
            try:
                yield answers
            finally:
                stop.set()

    warm = {call(name) for name in names * 20}
    require(None not in warm and len(warm) == FUNCTIONS, f"the pods that answered are {warm}")
    time.sleep(10)  # for the pool to be full again
    counts = []
    for pause in (5.0, 0.0):
        with under_load(pause) as answers:
            before = _requests_for_workloads()
            time.sleep(_WINDOW)
            counts.append((_requests_for_workloads() - before, len(answers)))
    (few, few_calls), (many, many_calls) = counts
    figures = f"{many} during {many_calls:,} calls, and {few} during {few_calls:,}"
    yield Result("API requests, under load to nearly idle", many / few, 1.25, figures, at_most=True)
    with under_load(0.01) as answers:
        namespace.kubectl("rollout", "restart", "deployment/hotplate")
        namespace.kubectl("rollout", "status", "deployment/hotplate", "--timeout=200s")
        while len(namespace.get("pods", "--selector=app.kubernetes.io/name=hotplate")) > 2:
            time.sleep(0.5)
    kept = warm & {call(name) for name in names * 20}
    yield Result(
        "Calls that fail in a rolling restart",
        answers.count(None),
        0,
        f"of {len(answers):,}",
        at_most=True,
    )
    yield Result("Warm pods that it loses", len(warm - kept), 0, f"of {len(warm)}", at_most=True)


def _requests_for_workloads() -> int:
    """As the API server counts them, from any client."""
    resources = "pods|deployments|services|secrets|horizontalpodautoscalers"
    counters = re.findall(
        rf'^apiserver_request_total{{.*resource="(?:{resources})".*verb="(?!WATCH).*}} (\S+)$',
        kubectl("get", "--raw", "/metrics"),
        re.MULTILINE,
    )
    return round(sum(map(float, counters)))
