import pytest

from tests.support.server import Server

FILES = {
    "echo.py": """
        def handler(request):
            return {
                "method": request.method,
                "path": request.path,
                "query": {name: request.query.getall(name) for name in request.query},
                "headers": {name: request.headers.getall(name) for name in request.headers},
                "text": request.text,
            }
    """,
    "run.py": """
        import asyncio

        async def handler(request):
            value = eval(request.text)
            return await value if asyncio.iscoroutine(value) else value
    """,
    "hotplate.yaml": "defaults: {max_instances: 4, concurrency: 1, timeout: 10m}",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server in another process, whose function `run` evaluates its body."""
    with Server(tmp_path_factory.mktemp("api"), FILES) as running:
        yield running
