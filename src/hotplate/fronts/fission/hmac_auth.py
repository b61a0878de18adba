"""Reads the body of a request to an internal port, if it is signed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

from aiohttp import web

from hotplate.fronts.fission.signing import Signer
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.limits import Limits
from hotplate.model.units import MIB
from hotplate.web.bodies import body_budget, read_body
from hotplate.web.problems import STATUSES

_HASHED_ON_THE_LOOP = MIB


class HmacAuth:
    def __init__(
        self, signer: Signer, service: str, limits: Limits, largest: int, bodies: Budget
    ) -> None:
        """Bodies count against `bodies`, or a budget of their own if `largest` would not fit it."""
        self._signer, self._service = signer, service
        self._limits = replace(limits, request_size=largest)
        self._bodies = bodies if bodies.capacity >= largest else body_budget(self._limits)

    @contextlib.asynccontextmanager
    async def body_of(self, request: web.BaseRequest, function: str = "") -> AsyncIterator[bytes]:
        """The body of a signed request. Raises `CallError`, which `auth_error` answers."""
        signer = self._signer
        if signer.masters and not signer.is_timely(request.headers):
            raise CallError(Reason.UNAUTHORIZED, "")
        with Claim(self._bodies, function or self._service or "login") as claim:
            body = await read_body(request, self._limits, claim)
            if signer.masters and not await self._is_signed(request, body):
                raise CallError(Reason.UNAUTHORIZED, "")
            yield body

    async def _is_signed(self, request: web.BaseRequest, body: bytes) -> bool:
        parts = (self._service, request.method, request.raw_path, request.headers, body)
        if len(body) > _HASHED_ON_THE_LOOP:
            return await asyncio.to_thread(self._signer.is_signed, *parts)
        return self._signer.is_signed(*parts)


def auth_error(error: CallError) -> web.Response:
    response = web.Response(status=STATUSES[error.reason], text=error.message)
    response.force_close()
    return response
