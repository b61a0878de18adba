"""Calls from the admin port: a ResourceList in, and a ResourceList out."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web

from hotplate.clients import krm
from hotplate.engine.core import Engine
from hotplate.fronts.porch.runner import parse_reply
from hotplate.guest.porch.result import EvaluationError, check_result
from hotplate.model.admission import hold_reply
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Invocation, Reply, trace_headers
from hotplate.model.limits import Limits
from hotplate.web.bodies import read_body
from hotplate.web.problems import problem
from hotplate.web.replies import own_headers, send_body
from hotplate.web.responses import header_pairs


@dataclass(frozen=True, slots=True)
class AdminInvoke:
    """Calls functions that are defined already, by the names that the admin port lists."""

    engines: Sequence[Engine]
    limits: Limits
    size_limit: int
    bodies: Budget

    async def call(self, request: web.BaseRequest, name: str, _: str) -> web.StreamResponse:
        """Answers the request. Raises `CallError` if it is refused before it becomes a call."""
        name = unquote(name)
        engine = next((each for each in self.engines if each.function(name)), None)
        if engine is None:
            advice = "`hotplate porch eval IMAGE` calls any image"
            raise CallError(Reason.NOT_FOUND, f"there is no function named {name!r}; {advice}")
        with Claim(self.bodies, name) as claim:
            body = await read_body(request, self.limits, claim)
            headers = trace_headers(request.headers.items())
            call = engine.submit(Invocation(name, body, headers=headers))
            try:
                output = await self._output(name, await call.result(), claim, len(body))
            except CallError as error:
                response = problem(error, call.id)
                response.headers.extend(header_pairs(own_headers(call.record)))
                return response
            lines = f"{own_headers(call.record)}Content-Type: application/yaml\r\n"
            return await send_body(request, 200, lines, output, self.limits.stall_timeout)

    async def _output(self, name: str, reply: Reply, claim: Claim, request_size: int) -> bytes:
        """The ResourceList in a function's reply. Raises `CallError`."""
        try:
            finished = parse_reply(name, name, reply)
            if not hold_reply(claim, len(finished.stdout), request_size):
                raise self.bodies.refusal(name)
            message = await asyncio.to_thread(check_result, name, finished, self.size_limit)
        except EvaluationError as error:
            raise CallError(Reason.HANDLER_ERROR, str(error)) from None
        return krm.decode(message, 1)[0]
