"""The function port: its routes, API keys, and the headers that say how a call is to be made."""

from collections.abc import Awaitable

from aiohttp import web

from hotplate.engine.core import Engine
from hotplate.fronts.gateway import Gateway
from hotplate.fronts.native.api_keys import ApiKeys
from hotplate.fronts.native.background import BackgroundGateway, prefers_async
from hotplate.fronts.native.routes import JOBS, PREFIX, Routes
from hotplate.model.budget import Budget
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Auth, Function, WebServer
from hotplate.model.invocation import Invocation
from hotplate.model.limits import Limits
from hotplate.model.units import parse_duration
from hotplate.web.bodies import read_body
from hotplate.web.problems import problem
from hotplate.web.proxying import forwarded_headers, wants_websocket

_TIMEOUT_HEADER = "Hotplate-Timeout"
_LONGEST_TIMEOUT = 365 * 86400.0


class NativeGateway(Gateway[bool]):
    """A request's context is whether it came to the admin port, where it needs no API key."""

    def __init__(
        self,
        engine: Engine,
        limits: Limits,
        keys: ApiKeys,
        background: BackgroundGateway,
        bodies: Budget,
    ) -> None:
        super().__init__(limits, bodies)
        self._engine, self._keys, self._background = engine, keys, background
        self.routes = Routes()

    def handle(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        target = self.routes.match(request.rel_url.raw_path)
        return self.call(request, *target, is_admin=False) if target else _no_route()

    def call(
        self, request: web.BaseRequest, name: str, path: str, *, is_admin: bool = True
    ) -> Awaitable[web.StreamResponse]:
        if self._engine.function(name) is None:
            return self._not_a_function(request, name, path)
        return self.relay(request, self._engine, name, path, is_admin)

    def prepare(
        self, request: web.BaseRequest, invocation: Invocation, function: Function, is_admin: bool
    ) -> Awaitable[web.StreamResponse] | None:
        headers = request.headers
        if "Authorization" in headers or "X-API-Key" in headers:
            invocation.headers = self._keys.without_keys(invocation.headers)
        needs_key = function.auth is Auth.API_KEY and not is_admin
        caller = self._keys.admit(request, function.name) if needs_key else ""
        if "Prefer" in headers and prefers_async(request):
            return self._in_background(request, invocation, function, caller)
        if timeout := headers.get(_TIMEOUT_HEADER):
            invocation.patience = _parse_timeout(timeout)
        if function.is_web:
            invocation.upgrade = wants_websocket(request)
            invocation.headers = forwarded_headers(request, invocation)
            if isinstance(function.entry, WebServer) and not invocation.upgrade:
                self.stream_request(request, invocation)
        return None

    async def _not_a_function(
        self, request: web.BaseRequest, name: str, path: str
    ) -> web.StreamResponse:
        if name != JOBS:
            return problem(CallError(Reason.NOT_FOUND, f"there is no function named {name!r}"))
        try:
            return await self._background.handle(request, path, self.limits.stall_timeout)
        except CallError as error:
            return problem(error)

    async def _in_background(
        self, request: web.BaseRequest, invocation: Invocation, function: Function, caller: str
    ) -> web.StreamResponse:
        if function.is_web:
            invocation.headers = forwarded_headers(request, invocation)
        assert invocation.claim is not None
        invocation.body = await read_body(request, self.limits, invocation.claim)
        invocation.claim = None  # it ends with this request, and the call comes later
        return await self._background.accept(request, invocation, caller)


async def _no_route() -> web.StreamResponse:
    message = f"nothing is served here; functions are at {PREFIX}NAME"
    response = problem(CallError(Reason.NOT_FOUND, message))
    response.headers["Hotplate-Port"] = "functions"  # for a client that meant the admin port
    return response


def _parse_timeout(text: str) -> float:
    try:
        return min(parse_duration(text), _LONGEST_TIMEOUT)
    except ValueError as error:
        raise CallError(Reason.BAD_REQUEST, f"{_TIMEOUT_HEADER}: {error}") from None
