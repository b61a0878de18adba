"""Turns an HTTP request into a call, and its end into a response."""

from collections.abc import Awaitable

from aiohttp import web

from hotplate.engine.call import Call
from hotplate.engine.core import Engine
from hotplate.fronts.native.api_keys import ApiKeys
from hotplate.fronts.native.background import BackgroundGateway, prefers_async
from hotplate.fronts.native.routes import JOBS, PREFIX, Routes
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Auth, Function, WebServer
from hotplate.model.invocation import Invocation
from hotplate.model.limits import Limits
from hotplate.model.units import parse_duration
from hotplate.web.bodies import body_budget, count_head, read_body, stream_body
from hotplate.web.connection_shares import ConnectionShares
from hotplate.web.problems import problem
from hotplate.web.proxying import Tunnel, forwarded_headers, wants_websocket
from hotplate.web.replies import own_headers, send_reply
from hotplate.web.responses import header_pairs

_TIMEOUT_HEADER = "Hotplate-Timeout"
_LONGEST_PATIENCE = 365 * 86400.0


class NativeGateway:
    def __init__(
        self,
        engine: Engine,
        limits: Limits,
        keys: ApiKeys,
        background: BackgroundGateway,
        bodies: Budget | None = None,
    ) -> None:
        self._engine = engine
        self._limits = limits
        self._keys = keys
        self._background = background
        self._bodies = bodies or body_budget(limits)
        self._connections = ConnectionShares()
        self.routes = Routes()

    def handle(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        target = self.routes.match(request.rel_url.raw_path)
        return self.call(request, *target, is_admin=False) if target else _nothing_here()

    async def call(
        self, request: web.BaseRequest, name: str, path: str, *, is_admin: bool = True
    ) -> web.StreamResponse:
        function = self._engine.function(name)
        if function is None:
            return await self._not_a_function(request, name, path)
        query = request.rel_url.raw_query_string
        invocation = Invocation(name, b"", request.method, path, query, request.raw_headers)
        claim = invocation.claim = Claim(self._bodies, name)
        tunnel, refusal = None, self._connections.take(name)
        try:
            try:
                if refusal:
                    raise refusal
                needs_key = function.auth is Auth.API_KEY and not is_admin
                caller = self._admit(request, invocation, needs_key)
                count_head(request, claim)
                if "Prefer" in request.headers and prefers_async(request):
                    return await self._in_background(request, invocation, function, caller)
                if patience := request.headers.get(_TIMEOUT_HEADER):
                    invocation.patience = _patience(patience)
                if function.is_web:
                    tunnel = self._as_a_proxy(request, invocation, function)
                if invocation.incoming is None:
                    invocation.body = await read_body(request, self._limits, claim)
            except CallError as error:
                return _failure(self._engine.refuse(invocation, error), error)
            call = self._engine.submit(invocation)
            try:
                reply = await call.result()
            except CallError as error:
                return _failure(call, error)
            own = own_headers(call.record)
            return await send_reply(request, call, reply, own, tunnel, self._limits.stall_timeout)
        finally:
            claim.end()
            self._connections.release(name)

    def _admit(self, request: web.BaseRequest, invocation: Invocation, needs_key: bool) -> str:
        """Returns who is calling, if that is known. Raises `CallError`."""
        if "Authorization" in request.headers or "X-API-Key" in request.headers:
            invocation.headers = self._keys.without_keys(invocation.headers)
        return self._keys.admit(request, invocation.function) if needs_key else ""

    async def _not_a_function(
        self, request: web.BaseRequest, name: str, path: str
    ) -> web.StreamResponse:
        if name != JOBS:
            return problem(CallError(Reason.NOT_FOUND, f"there is no function named {name!r}"))
        try:
            return await self._background.handle(request, path)
        except CallError as error:
            return problem(error)

    async def _in_background(
        self, request: web.BaseRequest, invocation: Invocation, function: Function, caller: str
    ) -> web.StreamResponse:
        if function.is_web:
            invocation.headers = forwarded_headers(request, invocation, upgrade=False)
        assert invocation.claim is not None
        invocation.body = await read_body(request, self._limits, invocation.claim)
        invocation.claim = None  # it ends with this request, and the call comes later
        return await self._background.accept(request, invocation, caller)

    def _as_a_proxy(
        self, request: web.BaseRequest, invocation: Invocation, function: Function
    ) -> Tunnel | None:
        wants_upgrade = wants_websocket(request)
        invocation.headers = forwarded_headers(request, invocation, upgrade=wants_upgrade)
        if wants_upgrade:
            invocation.upgrade, invocation.incoming = True, (tunnel := Tunnel(request)).incoming
            return tunnel
        if isinstance(function.entry, WebServer) and not request.content.is_eof():
            invocation.incoming = stream_body(request, self._limits, invocation.claim)
        return None


async def _nothing_here() -> web.StreamResponse:
    message = f"nothing is served here; functions are at {PREFIX}NAME"
    return problem(CallError(Reason.NOT_FOUND, message))


def _patience(text: str) -> float:
    try:
        return min(parse_duration(text), _LONGEST_PATIENCE)
    except ValueError as error:
        raise CallError(Reason.BAD_REQUEST, f"{_TIMEOUT_HEADER}: {error}") from None


def _failure(call: Call, error: CallError) -> web.Response:
    response = problem(error, call.id)
    response.headers.extend(header_pairs(own_headers(call.record)))
    if error.reason in (Reason.TOO_LARGE, Reason.STALLED):
        response.force_close()
    return response
