"""Calls from the admin port: a ResourceList in, and a ResourceList out."""

import asyncio
import contextlib
from collections.abc import Sequence
from urllib.parse import unquote

from aiohttp import web

from hotplate.clients import krm
from hotplate.engine.core import Engine
from hotplate.fronts.porch.evaluators import Target
from hotplate.fronts.porch.runner import finished_of
from hotplate.guest.porch.result import Refusal, judge
from hotplate.model.admission import hold_reply
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Invocation, trace_headers
from hotplate.model.limits import Limits
from hotplate.web.bodies import body_budget, read_body
from hotplate.web.problems import problem
from hotplate.web.replies import own_headers
from hotplate.web.responses import header_pairs


class AdminInvoke:
    """Only to functions that are defined already, by the names that the admin port lists."""

    def __init__(
        self,
        engines: Sequence[Engine],
        limits: Limits,
        size_limit: int,
        bodies: Budget | None = None,
    ) -> None:
        self._engines, self._limits, self._size_limit = engines, limits, size_limit
        self._bodies = bodies or body_budget(limits)

    async def call(self, request: web.BaseRequest, name: str, _: str) -> web.StreamResponse:
        """Raises `CallError` if it is refused before it becomes a call."""
        name = unquote(name)
        engine = next((each for each in self._engines if each.function(name)), None)
        if engine is None:
            advice = "`hotplate porch eval IMAGE` calls any image"
            raise CallError(Reason.NOT_FOUND, f"there is no function named {name!r}; {advice}")
        with Claim(self._bodies, name) as claim:
            response = await self._answer(request, engine, name, claim)
            with contextlib.suppress(ConnectionError):  # here, so that it counts until it is sent
                await response.prepare(request)
                await response.write_eof()
        return response

    async def _answer(
        self, request: web.BaseRequest, engine: Engine, name: str, claim: Claim
    ) -> web.StreamResponse:
        body = await read_body(request, self._limits, claim)
        call = engine.submit(Invocation(name, body, headers=trace_headers(request.headers.items())))
        try:
            finished = finished_of(name, Target(engine, name), await call.result())
            if not hold_reply(claim, len(finished.stdout), len(body)):
                raise self._bodies.refusal(name)
            answer = await asyncio.to_thread(judge, name, finished, self._size_limit)
            response = web.Response(body=krm.decode(answer, 1)[0], content_type="application/yaml")
        except Refusal as refusal:
            response = problem(CallError(Reason.HANDLER_ERROR, str(refusal)), call.id)
        except CallError as error:
            response = problem(error, call.id)
        response.headers.extend(header_pairs(own_headers(call.record)))
        return response
