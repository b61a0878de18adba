"""What a real API server does only under load, or in the instant after a kind is defined."""

import contextlib

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hotplate.clients.kubernetes.api import PODS, Api, ApiError
from tests.support.files import write_files


async def test_a_request_that_is_deferred_is_sent_again_but_not_for_ever(tmp_path):
    deferrals = [3]

    async def answer(request):
        deferrals[0] -= 1
        if deferrals[0] < 0:
            return web.json_response(await request.json())
        return web.json_response({"message": "busy"}, status=429, headers={"Retry-After": "0"})

    async with RawTestServer(answer) as server, contextlib.AsyncExitStack() as stack:
        config = f"""
            current-context: a
            contexts: [{{name: a, context: {{cluster: a}}}}]
            clusters: [{{name: a, cluster: {{server: "http://127.0.0.1:{server.port}"}}}}]
        """
        variables = {"KUBECONFIG": str(write_files(tmp_path, {"config": config}) / "config")}
        api = await Api.connect(variables, "default")
        stack.push_async_callback(api.close)
        assert await api.create(PODS, {"kind": "Pod"}) == {"kind": "Pod"}
        deferrals[0] = 1000
        with pytest.raises(ApiError, match="Kubernetes: busy"):
            await api.create(PODS, {"kind": "Pod"})
