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


def run(plan: Plan) -> Iterator[Result]:
    functions = {
        f"{case}-{number}": {"handler": "plain.py", "network": network}
        for case, network in NETWORKS.items()
        for number in range(plan.rounds * CALLS_PER_ROUND)
    }
    connects: dict[str, list[float]] = {"outbound": [], "allow": []}
    functions |= {each: {"handler": "connect.py", "network": NETWORKS[each]} for each in connects}
    files, config = {"plain.py": PLAIN, "connect.py": CONNECTING}, {"functions": functions}
    firsts: dict[str, list[float]] = {case: [] for case in NETWORKS}
    with servers.hotplate(plan.folder, files, config, "--memory-budget", "1Ti") as server:
        for _ in range(plan.rounds):
            for case, times in firsts.items():
                for _ in range(CALLS_PER_ROUND):
                    time.sleep(GAP)
                    times.append(first_call(server, f"{case}-{len(times)}", "pool"))
            for case, times in connects.items():
                times += [connect(server, case) for _ in range(CONNECTIONS_PER_ROUND)]
    for case in ("public", "allow"):
        yield slower(f"First call from the pool with {case}", firsts, case, 1.5)
    yield slower("A connection to loopback with allow", connects, "allow", None)


def connect(server: servers.Hotplate, name: str) -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return float(
            servers.request(server.port, f"/fn/{name}?port={listener.getsockname()[1]}")[2]
        )


def slower(measure: str, times: dict[str, list[float]], case: str, target: float | None) -> Result:
    ours, plain = statistics.median(times[case]), statistics.median(times["outbound"])
    figures = f"{ours * 1000:.2f} against {plain * 1000:.2f} ms"
    return Result(f"{measure}, times slower", ours / plain, target, figures, at_most=True)
