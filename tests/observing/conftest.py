import json

import pytest

from tests.support.server import Server
from tests.support.waiting import eventually

MARKUP = '<img src=x onerror="document.title=1"><b>\x1b[2J[bold]'
CODE = f"""
import time
def echo(request):
    headers = {{"Content-Type": "text/html", "Set-Cookie": "a=b"}}
    seen = [request.method, request.path, request.query.get("q"), request.headers.get("authorization")]
    return " ".join(map(str, [*seen, request.text])), 200, headers
def context(request):
    return {{name: request.headers.get(name) for name in ("traceparent", "tracestate")}}
def fails(request):
    print({MARKUP!r})
    raise ValueError({MARKUP!r})
def slow(request):
    time.sleep(0.3)
    return "busy", 503
def redirects(request):
    return "", 307, {{"Location": "/api/v1/status"}}
def drips(request):
    while True:
        yield "drip "
        time.sleep(0.05)
"""
FUNCTIONS = {
    **{
        name: {"handler": f"f.py:{name}"}
        for name in ("context", "echo", "fails", "slow", "redirects", "drips")
    },
    **{f"idle{number:02}": {"handler": "f.py:echo"} for number in range(20)},
}


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """With a few calls behind it. No test calls `fails` or `slow` again."""
    files = {"f.py": CODE, "hotplate.yaml": json.dumps({"functions": FUNCTIONS})}
    with Server(tmp_path_factory.mktemp("observed"), files, "--memory-budget", "4Gi") as server:
        for name in ("echo", "echo", "echo", "fails", "fails", "slow"):
            server.call(name)
        eventually(lambda: server.api("overview")["summary"]["calls"] == 6)
        yield server
