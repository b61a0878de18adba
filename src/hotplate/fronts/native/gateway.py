"""The function port: its routes, API keys, and the headers that say how a call is to be made."""

from collections.abc import Awaitable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from aiohttp import web

from hotplate.aio.tasks import within
from hotplate.engine.core import Engine
from hotplate.fronts.base import FrontContext
from hotplate.fronts.gateway import BaseGateway
from hotplate.fronts.native.background import BackgroundGateway, runs_in_background
from hotplate.fronts.native.routes import JOBS, PREFIX, Routes
from hotplate.fronts.native.static import StaticFiles
from hotplate.functions.steps import is_held
from hotplate.model.background import Job
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Auth, Function, WebServer
from hotplate.model.invocation import Invocation, RawHeaders, Reply
from hotplate.model.units import parse_duration
from hotplate.model.web import Background, CorsPolicy
from hotplate.store.secrets import SecretStore, key_digest
from hotplate.web import cors
from hotplate.web.aiohttp_request import AiohttpRequest
from hotplate.web.bodies import read_body
from hotplate.web.problems import problem
from hotplate.web.proxying import forwarded_headers
from hotplate.web.request import Request
from hotplate.web.responses import with_lines
from hotplate.web.trusted_proxies import TrustedProxies

_LONGEST_TIMEOUT = 365 * 86400.0
_LARGEST_BUFFERED = 64 * 1024
_API_KEY, _ALWAYS = Auth.API_KEY, Background.ALWAYS  # Python 3.11 finds an enum's members slowly


class ApiKeys:
    """Who may call a function that has `auth: api_key`."""

    def __init__(self, store: SecretStore, given: Iterable[str]) -> None:
        """The keys that are `given` open every function."""
        self._store = store
        self._given = set(map(key_digest, given))

    def opens(self, function: str) -> bool:
        """Whether any key opens the function."""
        return any(self._grants(digest, function) for digest in (*self._given, *self._store.keys))

    def admit(self, request: Request, function: str) -> str:
        """Checks the request's API key, and returns its digest. Raises `CallError`."""
        key = request.header(b"x-api-key")
        if b"x-api-key" not in request.fields:
            scheme, _, token = request.header(b"authorization").partition(" ")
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


class _Caller(NamedTuple):
    is_admin: bool
    """Whether the request came to the admin port, where it needs no API key."""
    cors_lines: str = ""
    """Headers for every answer. They are empty unless the function has `cors`."""


_ADMIN, _PUBLIC = _Caller(is_admin=True), _Caller(is_admin=False)


class NativeGateway(BaseGateway[Request, _Caller]):
    def __init__(
        self, context: FrontContext[Any], engine: Engine, keys: ApiKeys, jobs: BackgroundGateway
    ) -> None:
        super().__init__(context.settings.limits, context.bodies)
        self._engine, self._keys, self._background = engine, keys, jobs
        self._static = StaticFiles(engine.functions, self.limits.stall_timeout)
        networks = context.settings.trusted_proxy
        self._proxies = TrustedProxies(networks) if networks else None
        self.routes = Routes()

    def handle(self, request: Request) -> Awaitable[web.StreamResponse]:
        if (target := self.routes.match(request.path)) is None:
            return _no_route()
        name, path = target
        return self.call(request, name, path, is_admin=False)

    def invoke(
        self, request: web.BaseRequest, name: str, path: str
    ) -> Awaitable[web.StreamResponse]:
        """Calls a function from the admin port."""
        return self.call(AiohttpRequest(request), name, path, is_admin=True)

    def call(
        self, request: Request, name: str, path: str, *, is_admin: bool
    ) -> Awaitable[web.StreamResponse]:
        if (function := self._engine.function(name)) is None:
            return self._not_a_function(request, name, path, is_admin)
        caller = _ADMIN if is_admin else _PUBLIC
        if (policy := function.web.cors) and not is_admin:
            # Before `auth`, since a browser sends no key with a preflight.
            if cors.asks_preflight(request):
                return _preflight(request, policy)
            caller = _Caller(False, cors.reply_lines(policy, request.header(b"origin")))
        if function.web.static and not function.builds and not self._static.is_listed(function):
            return self._call_once_listed(request, function, path, is_admin)
        return self.new_relay(request, self._engine, name, path, caller, caller.cors_lines)

    def prepare(
        self, request: Request, invocation: Invocation, function: Function, caller: _Caller
    ) -> Awaitable[web.StreamResponse] | None:
        fields, options = request.fields, function.web
        if b"authorization" in fields or b"x-api-key" in fields:
            invocation.headers = self._keys.without_keys(invocation.headers)
        needs_key = function.auth is _API_KEY and not caller.is_admin
        key = self._keys.admit(request, function.name) if needs_key else ""
        lines = caller.cors_lines
        if options.static and function.builds:
            if is_held(function) and request.method in ("GET", "HEAD"):
                return self._call_once_built(request, function, invocation.path, caller.is_admin)
        elif options.static and (file := self._static.answer(request, invocation, function, lines)):
            return file
        may_be_queued = b"prefer" in fields or options.background is _ALWAYS
        if may_be_queued and runs_in_background(request, function, is_admin=caller.is_admin):
            return self._in_background(request, invocation, function, key, lines)
        if fields.get(b"hotplate-timeout"):
            invocation.patience = _parse_timeout(request.header(b"hotplate-timeout"))
        if function.is_web:
            invocation.upgrade = request.wants_websocket
            invocation.headers = forwarded_headers(request, invocation, self._proxies)
            if not invocation.upgrade and _is_streamed(request, function):
                self.stream_request(request, invocation)
        return None

    def edit_reply(self, reply: Reply, caller: _Caller) -> None:
        if caller.cors_lines:  # a browser refuses a reply that has these headers twice
            reply.headers = cors.without_cors(reply.headers)

    async def _call_once_listed(
        self, request: Request, function: Function, path: str, is_admin: bool
    ) -> web.StreamResponse:
        await self._static.list_files(function)
        return await self.call(request, function.name, path, is_admin=is_admin)

    async def _call_once_built(
        self, request: Request, function: Function, path: str, is_admin: bool
    ) -> web.StreamResponse:
        """Until its first build ends, it is not known whether a path is a static file's."""
        engine, name, limit = self._engine, function.name, function.scaling.start_timeout
        await within(
            limit, engine.until(lambda: engine.function(name) is not function or engine.draining)
        )
        if engine.function(name) is function:
            reason = Reason.SHUTTING_DOWN if engine.draining else Reason.START_TIMEOUT
            raise CallError(reason, f"{name} is still being built")
        return await self.call(request, name, path, is_admin=is_admin)

    async def _not_a_function(
        self, request: Request, name: str, path: str, is_admin: bool
    ) -> web.StreamResponse:
        if name != JOBS:
            return problem(CallError(Reason.NOT_FOUND, f"there is no function named {name!r}"))
        try:
            found: tuple[Job, bool] | CallError = await self._background.find(path)
        except CallError as error:
            found = error
        origin = request.header(b"origin")
        policy = None if is_admin else self._cors_of(found, origin)
        if policy and cors.asks_preflight(request):
            return await _preflight(request, replace(policy, methods=("GET", "DELETE")))
        lines = cors.reply_lines(policy, origin) if policy else ""
        try:
            if isinstance(found, CallError):
                raise found
            return await self._background.handle(request, *found, lines, self.limits.stall_timeout)
        except CallError as error:
            return with_lines(problem(error), lines)

    def _cors_of(self, found: tuple[Job, bool] | CallError, origin: str) -> CorsPolicy | None:
        """The policy at a background call's address, which is that of its function."""
        if isinstance(found, CallError):  # any function's pages may learn that a call has expired
            policies = self.routes.cors_policies
            return next((each for each in policies if cors.allows_origin(each, origin)), None)
        function = self._engine.function(found[0].function)
        return function.web.cors if function else None

    async def _in_background(
        self,
        request: Request,
        invocation: Invocation,
        function: Function,
        key: str,
        lines: str,
    ) -> web.StreamResponse:
        if function.is_web:
            invocation.headers = forwarded_headers(request, invocation, self._proxies)
        assert invocation.claim is not None
        invocation.body = await read_body(request, self.limits, invocation.claim)
        invocation.claim = None  # it ends with this request, and the call comes later
        return await self._background.accept(request, invocation, key, lines)


def _is_streamed(request: Request, function: Function) -> bool:
    """An app gets a small body with its call, so that a slow sender of one holds no slot."""
    length = request.content_length
    is_large = length is None or length > _LARGEST_BUFFERED
    return (is_large or isinstance(function.entry, WebServer)) and not function.web.buffer_requests


async def _preflight(request: Request, policy: CorsPolicy) -> web.StreamResponse:
    try:
        return request.respond(204, cors.preflight_lines(policy, request.headers), b"")
    except CallError as error:
        return problem(error)


async def _no_route() -> web.StreamResponse:
    message = f"nothing is served here; functions are at {PREFIX}NAME"
    response = problem(CallError(Reason.NOT_FOUND, message))
    response.headers["Hotplate-Port"] = "functions"  # for a client that meant the admin port
    return response


def _parse_timeout(text: str) -> float:
    try:
        return min(parse_duration(text), _LONGEST_TIMEOUT)
    except ValueError as error:
        raise CallError(Reason.BAD_REQUEST, f"Hotplate-Timeout: {error}") from None
