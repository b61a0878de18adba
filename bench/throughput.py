"""Warm calls a second."""

from collections.abc import Iterator

from bench import servers
from bench.load import ASYNC_ECHO, SYNC_ECHO, median_rates
from bench.results import Plan, Result


def run(plan: Plan) -> Iterator[Result]:
    source = plan.folder / "peer.py"
    source.write_text("def handler(request):\n    return request.get_data()\n")
    with (
        servers.hotplate(plan.folder, {"sync.py": SYNC_ECHO, "async.py": ASYNC_ECHO}, {}) as ours,
        servers.functions_framework(source) as framework,
        servers.nginx(plan.folder) as nginx,
    ):
        servers.first_reply(framework)
        targets = {
            "sync": (ours.port, ["/fn/sync"]),
            "functions-framework": (framework, ["/"]),
            "async": (ours.port, ["/fn/async"]),
            "nginx": (nginx, ["/"]),
        }
        rates = median_rates(targets, plan)
    for kind, peer, target in (("sync", "functions-framework", 4), ("async", "nginx", 0.25)):
        figures = f"{rates[kind]:,.0f} against {rates[peer]:,.0f} calls/s"
        yield Result(f"Warm echo, {kind}, to {peer}", rates[kind] / rates[peer], target, figures)
