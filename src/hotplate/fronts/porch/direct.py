"""Calls from the admin port: a ResourceList in, and a ResourceList out."""

import asyncio
from collections.abc import Sequence
from urllib.parse import unquote

from aiohttp import web

from hotplate.clients import krm
from hotplate.engine.core import Engine
from hotplate.fronts.porch.evaluators import Target
from hotplate.fronts.porch.runner import finished_of
from hotplate.fronts.porch.verdict import Refusal, judge
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Invocation, trace_headers
from hotplate.model.limits import Limits
from hotplate.web.bodies import stream_body
from hotplate.web.problems import problem
from hotplate.web.replies import own_headers
from hotplate.web.responses import header_pairs


class DirectCalls:
    """Only to functions that are defined already, by the names that the admin port lists."""

    def __init__(self, engines: Sequence[Engine], limits: Limits, size_limit: int) -> None:
        self._engines, self._limits, self._size_limit = engines, limits, size_limit

    async def call(self, request: web.BaseRequest, name: str, _: str) -> web.StreamResponse:
        """Raises `CallError` if it is refused before it becomes a call."""
        name = unquote(name)
        engine = next((each for each in self._engines if each.function(name)), None)
        if engine is None:
            advice = "`hotplate porch eval IMAGE` calls any image"
            raise CallError(Reason.NOT_FOUND, f"there is no function named {name!r}; {advice}")
        body = b"".join([piece async for piece in stream_body(request, self._limits)])
        call = engine.submit(Invocation(name, body, headers=trace_headers(request.headers.items())))
        try:
            finished = finished_of(name, Target(engine, name), await call.result())
            answer = await asyncio.to_thread(judge, name, finished, self._size_limit)
            response = web.Response(body=krm.decode(answer, 1)[0], content_type="application/yaml")
        except Refusal as refusal:
            response = problem(CallError(Reason.HANDLER_ERROR, str(refusal)), call.id)
        except CallError as error:
            response = problem(error, call.id)
        response.headers.extend(header_pairs(own_headers(call.record)))
        return response
