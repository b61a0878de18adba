"""Warm calls a second, and how long one takes."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from bench import servers
from bench.load import ASYNC_ECHO, SYNC_ECHO, Target, median_latencies, median_rates
from bench.results import Plan, Result, require

CORES = os.cpu_count() or 1

_ASGI_APP = Path(__file__).with_name("echo_app.py").read_text()
_FRAMEWORK_HANDLER = "def handler(request):\n    return request.get_data()\n"
_FRAMEWORK_ASYNC_HANDLER = f"""{_ASGI_APP}
import functions_framework.aio
from starlette.responses import Response

@functions_framework.aio.http
async def handler(request):
    return Response(await request.body() or parts())
"""
_ON_HTTPTOOLS = "uvloop HttpToolsProtocol"

_COMPARISONS = (
    ("async", "uvicorn", 1.1),
    ("async", "Granian", 1),
    ("async", f"uvicorn, {CORES} workers", None),
    ("async", f"Granian, {CORES} workers", None),
    ("async", "functions-framework --asgi", 1),
    ("async", "nginx", 0.35),
    ("ASGI", "uvicorn", None),
    ("sync", "uvicorn", 0.7),
    ("sync", "functions-framework", 4),
)


def run(plan: Plan) -> Iterator[Result]:
    files = {"sync.py": SYNC_ECHO, "async.py": ASYNC_ECHO, "asgi.py": _ASGI_APP}
    functions = {
        "sync": {"handler": "sync.py"},
        "async": {"handler": "async.py"},
        "asgi": {"app": "asgi.py:app"},
    }
    with (
        servers.hotplate(plan.folder, files, {"functions": functions}) as ours,
        _peers(plan.folder) as peers,
    ):
        targets = {name: (ours.port, [f"/fn/{name.lower()}"]) for name in ("sync", "async", "ASGI")}
        targets |= peers
        rates = median_rates(targets, plan, ours.until_settled)
        # One connection reaches only one worker.
        alone = {name: each for name, each in targets.items() if not name.endswith("workers")}
        latencies = median_latencies(alone, plan)
    for kind, peer, target in _COMPARISONS:
        figures = f"{rates[kind]:,.0f} against {rates[peer]:,.0f} calls/s"
        yield Result(f"Warm echo, {kind}, to {peer}", rates[kind] / rates[peer], target, figures)
    for name, (p50, p99) in latencies.items():
        measure = f"One connection, {name}, p50 to uvicorn's"
        figures = f"p50 {p50:,.0f} µs, p99 {p99:,.0f} µs"
        yield Result(measure, p50 / latencies["uvicorn"][0], None, figures)


@contextlib.contextmanager
def _peers(folder: Path) -> Iterator[dict[str, Target]]:
    source, async_source = folder / "peer.py", folder / "async_peer.py"
    source.write_text(_FRAMEWORK_HANDLER)
    async_source.write_text(_FRAMEWORK_ASYNC_HANDLER)
    # Each with the parts that it must be found to use.
    peers = {
        "uvicorn": (servers.uvicorn(folder, 1), _ON_HTTPTOOLS),
        f"uvicorn, {CORES} workers": (servers.uvicorn(folder, CORES), _ON_HTTPTOOLS),
        "Granian": (servers.granian(folder, 1), "uvloop"),
        f"Granian, {CORES} workers": (servers.granian(folder, CORES), "uvloop"),
        "functions-framework": (servers.functions_framework(source, workers=CORES), ""),
        "functions-framework --asgi": (
            servers.functions_framework(async_source, "--asgi", workers=CORES),
            _ON_HTTPTOOLS,
        ),
        "nginx": (servers.nginx(folder), ""),
    }
    with contextlib.ExitStack() as stack:
        ports = {name: stack.enter_context(server) for name, (server, _) in peers.items()}
        for name, (_, parts) in peers.items():
            # Without httptools, uvicorn silently parses HTTP in Python, at about half the rate.
            found = servers.first_reply(ports[name]).decode()
            require(found == parts, f"{name} serves with {found}, and has to use {parts}")
        yield {name: (port, ["/"]) for name, port in ports.items()}
