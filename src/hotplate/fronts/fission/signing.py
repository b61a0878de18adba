"""Makes and checks the signatures that Fission's parts put on their requests to each other."""

import asyncio
import contextlib
import hashlib
import hmac
import re
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

from aiohttp import web

from hotplate.fronts.fission.signatures import (
    SIGNATURE,
    TIMESTAMP,
    service_key,
    signature,
    signed_headers,
)
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.limits import Limits
from hotplate.model.units import MIB
from hotplate.web.aiohttp_request import AnyRequest, as_request
from hotplate.web.bodies import body_budget, read_body
from hotplate.web.problems import STATUSES
from hotplate.web.request import Request

_VARIABLE = "FISSION_INTERNAL_AUTH_SECRET"
_SKEW = 60
_HASHED_ON_THE_LOOP = MIB


@dataclass(frozen=True, slots=True)
class Signer:
    """Signs with the first master secret, and accepts any. With none, nothing is signed."""

    masters: tuple[bytes, ...] = field(default=(), repr=False)

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> "Signer":
        if _VARIABLE not in variables:
            return cls()
        if not variables[_VARIABLE].strip():
            raise SetupError(f"{_VARIABLE} is blank; give it a value, or unset it")
        given = filter(None, (variables[_VARIABLE], variables.get(f"{_VARIABLE}_OLD", "")))
        return cls(tuple(each.encode(errors="surrogateescape") for each in given))

    def headers(self, service: str, method: str, target: str, now: int) -> dict[str, str]:
        """The headers that sign a request with no body."""
        if not self.masters:
            return {}
        return signed_headers(service_key(self.masters[0], service), method, target, now)

    def is_timely(self, headers: Mapping[str, str]) -> bool:
        """Whether a request has a signature and a recent timestamp, which needs no body."""
        stamp = headers.get(TIMESTAMP, "")
        is_number = re.fullmatch(r"[0-9]{1,12}", stamp)
        return bool(is_number and SIGNATURE in headers and abs(time.time() - int(stamp)) <= _SKEW)

    def is_signed(
        self, service: str, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> bool:
        """Whether the signature is right, for a request that `is_timely`."""
        digest, stamp = hashlib.sha256(body).hexdigest(), int(headers[TIMESTAMP])
        given = headers[SIGNATURE].encode(errors="surrogateescape")
        keys = (service_key(each, service) for each in self.masters)
        valid = (signature(key, method, target, digest, stamp).encode() for key in keys)
        return any(hmac.compare_digest(each, given) for each in valid)


class HmacAuth:
    """Reads the body of a request to an internal port, if it is signed."""

    def __init__(self, signer: Signer, service: str, limits: Limits, bodies: Budget) -> None:
        """Bodies count against `bodies`, or a budget of their own if the largest would not fit."""
        self._signer, self._service, self._limits = signer, service, limits
        self._bodies = bodies if bodies.capacity >= limits.request_size else body_budget(limits)

    @contextlib.asynccontextmanager
    async def body_of(self, given: AnyRequest, function: str = "") -> AsyncIterator[bytes]:
        """The body of a signed request. Raises `CallError`, which `auth_error` answers."""
        signer, request = self._signer, as_request(given)
        if signer.masters and not signer.is_timely(request.headers):
            raise CallError(Reason.UNAUTHORIZED, "")
        with Claim(self._bodies, function or self._service or "login") as claim:
            body = await read_body(request, self._limits, claim)
            if signer.masters and not await self._is_signed(request, body):
                raise CallError(Reason.UNAUTHORIZED, "")
            yield body

    async def _is_signed(self, request: Request, body: bytes) -> bool:
        parts = (self._service, request.method, request.target, request.headers, body)
        if len(body) > _HASHED_ON_THE_LOOP:
            return await asyncio.to_thread(self._signer.is_signed, *parts)
        return self._signer.is_signed(*parts)


def auth_error(error: CallError) -> web.Response:
    response = web.Response(status=STATUSES[error.reason], text=error.message)
    response.force_close()
    return response
