"""Warm calls a second."""

from collections.abc import Iterator

from bench import servers
from bench.load import ASYNC_ECHO, SYNC_ECHO, median_rates
from bench.results import Plan, Result, require

# An empty request is answered with the protocol class of the connection that it came on.
_ASGI_PEER = """
import asyncio, gc
import functions_framework.aio
from starlette.responses import Response

def protocols():
    kinds = {type(each) for each in gc.get_objects()}
    return " ".join(
        kind.__name__ for kind in kinds
        if issubclass(kind, asyncio.Protocol) and kind.__module__.startswith("uvicorn.")
    )

@functions_framework.aio.http
async def handler(request):
    return Response(await request.body() or protocols())
"""


def run(plan: Plan) -> Iterator[Result]:
    source, asgi_source = plan.folder / "peer.py", plan.folder / "asgi_peer.py"
    source.write_text("def handler(request):\n    return request.get_data()\n")
    asgi_source.write_text(_ASGI_PEER)
    with (
        servers.hotplate(plan.folder, {"sync.py": SYNC_ECHO, "async.py": ASYNC_ECHO}, {}) as ours,
        servers.functions_framework(source) as framework,
        servers.functions_framework(asgi_source, "--asgi") as asgi_framework,
        servers.nginx(plan.folder) as nginx,
        servers.bare_aiohttp(plan.folder) as bare,
    ):
        servers.first_reply(framework)
        require_httptools(asgi_framework)
        targets = {
            "sync": (ours.port, ["/fn/sync"]),
            "functions-framework": (framework, ["/"]),
            "async": (ours.port, ["/fn/async"]),
            "functions-framework --asgi": (asgi_framework, ["/"]),
            "nginx": (nginx, ["/"]),
            "aiohttp alone": (bare, ["/"]),
        }
        rates = median_rates(targets, plan)
    for kind, peer, target in (
        ("sync", "functions-framework", 4),
        ("async", "functions-framework --asgi", 1),
        ("async", "nginx", 0.35),
        ("aiohttp alone", "nginx", None),
    ):
        figures = f"{rates[kind]:,.0f} against {rates[peer]:,.0f} calls/s"
        yield Result(f"Warm echo, {kind}, to {peer}", rates[kind] / rates[peer], target, figures)


def require_httptools(port: int) -> None:
    """Without httptools, uvicorn silently parses HTTP in Python, at about half the rate."""
    protocol = servers.first_reply(port).decode()
    require(
        protocol == "HttpToolsProtocol",
        f"functions-framework --asgi serves with {protocol}, and has to use httptools",
    )
