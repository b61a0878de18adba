"""Warm calls a second."""

from collections.abc import Iterator

from bench import servers
from bench.load import ASYNC_ECHO, SYNC_ECHO, median_rates
from bench.results import Plan, Result

_ASGI_PEER = """
import functions_framework.aio
from starlette.responses import Response

@functions_framework.aio.http
async def handler(request):
    return Response(await request.body())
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
        servers.first_reply(asgi_framework)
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
