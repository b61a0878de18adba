"""What `network: public` and `allow` cost, beside the same function on the host's network."""

import socket
import statistics
import time
from collections.abc import Iterator

from bench import servers
from bench.first_call import CALLS_PER_ROUND, GAP, PLAIN, first_call
from bench.results import Plan, Result

CONNECTING = """
import socket, time

def handler(request):
    began = time.perf_counter()
    socket.create_connection(("127.0.0.1", int(request.query["port"]))).close()
    return str(time.perf_counter() - began)
"""
NETWORKS = {
    "outbound": "outbound",
    "public": "public",
    "allow": {"allow": ["api.example.com", "*.example.org", "127.0.0.1"]},
}
CONNECTIONS_PER_ROUND = 50
DOCKER_GAP = 2.5
"""Long enough for the pool to replace a container and its guard."""


def run(plan: Plan) -> Iterator[Result]:
    yield from first_calls(plan, "process", CALLS_PER_ROUND, GAP)
    times: dict[str, list[float]] = {"outbound": [], "allow": []}
    functions = {case: {"handler": "f.py", "network": NETWORKS[case]} for case in times}
    config: dict[str, object] = {"functions": functions}
    with servers.hotplate(plan.folder / "connect", {"f.py": CONNECTING}, config) as server:
        for _ in range(plan.rounds):
            for case in times:
                times[case] += [connect(server, case) for _ in range(CONNECTIONS_PER_ROUND)]
    yield slower("A connection to loopback with allow", times, "allow", None)


def run_docker(plan: Plan) -> Iterator[Result]:
    return first_calls(plan, "docker", 2, DOCKER_GAP)


def first_calls(plan: Plan, backend: str, per_round: int, gap: float) -> Iterator[Result]:
    functions = {
        f"{case}-{number}": {"handler": "f.py", "network": network}
        for case, network in NETWORKS.items()
        for number in range(plan.rounds * per_round)
    }
    times: dict[str, list[float]] = {case: [] for case in NETWORKS}
    project = plan.folder, {"f.py": PLAIN}, {"functions": functions}
    with servers.hotplate(*project, "--memory-budget", "1Ti", backend=backend) as server:
        server.until_settled()
        for _ in range(plan.rounds):
            for case, taken in times.items():
                for _ in range(per_round):
                    time.sleep(gap)
                    taken.append(first_call(server, f"{case}-{len(taken)}", "pool"))
    for case in ("public", "allow"):
        yield slower(f"First call from the pool with {case}", times, case, 1.5)


def connect(server: servers.Hotplate, name: str) -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return float(
            servers.request(server.port, f"/fn/{name}?port={listener.getsockname()[1]}")[2]
        )


def slower(measure: str, times: dict[str, list[float]], case: str, target: float | None) -> Result:
    ours, plain = statistics.median(times[case]), statistics.median(times["outbound"])
    figures = f"{ours * 1000:.2f} against {plain * 1000:.2f} ms"
    return Result(f"{measure}, times slower", ours / plain, target, figures, at_most=True)
