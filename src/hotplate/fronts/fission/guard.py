"""Reads the body of a request to an internal port, if it is signed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

from aiohttp import web

from hotplate.fronts.fission.signing import Signer
from hotplate.model.errors import CallError, Reason
from hotplate.model.limits import Limits
from hotplate.model.units import MIB
from hotplate.web.bodies import Buffers
from hotplate.web.problems import STATUSES

_HASHED_ON_THE_LOOP = MIB


class Guard:
    def __init__(self, signer: Signer, service: str, limits: Limits, largest: int) -> None:
        self._signer, self._service = signer, service
        self._buffers = Buffers(replace(limits, request_size=largest))

    @contextlib.asynccontextmanager
    async def body_of(self, request: web.BaseRequest) -> AsyncIterator[bytes]:
        """Raises `CallError`, for `turned_away`."""
        signer = self._signer
        if signer.masters and not signer.is_timely(request.headers):
            raise CallError(Reason.UNAUTHORIZED, "")
        body = await self._buffers.read(request)
        try:
            if signer.masters and not await self._is_signed(request, body):
                raise CallError(Reason.UNAUTHORIZED, "")
            yield body
        finally:
            self._buffers.release(body)

    async def _is_signed(self, request: web.BaseRequest, body: bytes) -> bool:
        parts = (self._service, request.method, request.raw_path, request.headers, body)
        if len(body) > _HASHED_ON_THE_LOOP:
            return await asyncio.to_thread(self._signer.is_signed, *parts)
        return self._signer.is_signed(*parts)


def turned_away(error: CallError) -> web.Response:
    response = web.Response(status=STATUSES[error.reason], text=error.message)
    response.force_close()
    return response
