"""The function port: its routes, API keys, and the headers that say how a call is to be made."""

from collections.abc import Awaitable, Iterable
from typing import Any

from aiohttp import web

from hotplate.engine.core import Engine
from hotplate.fronts.base import FrontContext
from hotplate.fronts.gateway import Gateway
from hotplate.fronts.native.background import BackgroundGateway, prefers_async
from hotplate.fronts.native.routes import JOBS, PREFIX, Routes
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Auth, Function, WebServer
from hotplate.model.invocation import Invocation, RawHeaders
from hotplate.model.units import parse_duration
from hotplate.store.secrets import SecretStore, key_digest
from hotplate.web.bodies import read_body
from hotplate.web.problems import problem
from hotplate.web.proxying import forwarded_headers, wants_websocket

_TIMEOUT_HEADER = "Hotplate-Timeout"
_LONGEST_TIMEOUT = 365 * 86400.0


class ApiKeys:
    """Who may call a function that has `auth: api_key`."""

    def __init__(self, store: SecretStore, given: Iterable[str]) -> None:
        """The keys that are `given` open every function."""
        self._store = store
        self._given = set(map(key_digest, given))

    def opens(self, function: str) -> bool:
        """Whether any key opens the function."""
        return any(self._grants(digest, function) for digest in (*self._given, *self._store.keys))

    def admit(self, request: web.BaseRequest, function: str) -> str:
        """Checks the request's API key, and returns its digest. Raises `CallError`."""
        if (key := request.headers.get("X-API-Key")) is None:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            key = token if scheme.lower() == "bearer" else ""
        if not self._grants(digest := key_digest(key.strip()), function):
            advice = "as a bearer token or in X-API-Key"
            message = f"that key does not open {function}" if key else f"send an API key, {advice}"
            raise CallError(Reason.UNAUTHORIZED, message)
        return digest

    def without_keys(self, headers: RawHeaders) -> RawHeaders:
        return [each for each in headers if not self._carries_a_key(*each)]

    def _carries_a_key(self, name: bytes, value: bytes) -> bool:
        if name.lower() not in (b"x-api-key", b"authorization"):
            return False
        digest = key_digest(value.strip().rpartition(b" ")[2].decode(errors="surrogateescape"))
        return digest in self._given or digest in self._store.keys

    def _grants(self, digest: str, function: str) -> bool:
        if key := self._store.keys.get(digest):
            return not key.functions or function in key.functions
        return digest in self._given


class NativeGateway(Gateway[bool]):
    """A request's context is whether it came to the admin port, where it needs no API key."""

    def __init__(
        self, context: FrontContext[Any], engine: Engine, keys: ApiKeys, jobs: BackgroundGateway
    ) -> None:
        super().__init__(context.settings.limits, context.bodies)
        self._engine, self._keys, self._background = engine, keys, jobs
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
