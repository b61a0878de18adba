"""The router's two ports: triggers on the public one, and functions by name on the internal one."""

import random
import re
from collections.abc import Awaitable
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from aiohttp import web

from hotplate import __version__
from hotplate.aio.supervision import Health, current_health
from hotplate.fronts.fission import failures
from hotplate.fronts.fission.gateway import FissionGateway, RoutedRequest
from hotplate.fronts.fission.reconciler import CallTarget
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.schema import Key
from hotplate.fronts.fission.router import cors
from hotplate.fronts.fission.router.login import PATH as LOGIN_PATH
from hotplate.fronts.fission.router.login import Login
from hotplate.fronts.fission.router.routes import Route, Triggers
from hotplate.fronts.fission.signing import HmacAuth, auth_error
from hotplate.model.errors import CallError, Reason
from hotplate.web.problems import problem

_BY_NAME = "/fission-function/"
_HEALTH = ("/router-healthz", "/readyz")
_OWN_ROUTES = (*_HEALTH, "/", "/_version", LOGIN_PATH)
_REQUEST_ID = re.compile(r"[!-~]{1,192}")
_INVALID_IN_A_HEADER = re.compile(r"^ | $|[\x00-\x1f\x7f]")
_SET_BY_US = (
    *(b"x-fission-function-", b"x-fission-params-", b"x-fission-full-url"),
    *(b"x-fission-request-id", b"x-fission-auth-", b"x-forwarded-for"),
)
_BACKEND = b"Host", b"127.0.0.1:8888"
_UUID_BITS, _UUID_MASK = 0x4000_8000 << 48, ~(0xF000_C000 << 48)


@dataclass(eq=False)
class Router:
    triggers: Triggers
    gateway: FissionGateway
    internal_auth: HmacAuth
    login: Login | None
    login_auth: HmacAuth
    health: Health = field(default_factory=current_health)

    def public(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        raw = request.rel_url.raw_path
        path = unquote(raw) if "%" in raw else raw
        if path in _OWN_ROUTES:
            return self._own_route(request, path)
        routes = self.triggers.table.match(request.headers.get("Host", ""), path)
        route = self._choose(routes, request)
        # A browser sends no token with a preflight.
        if route and route.cors and cors.is_preflight(request):
            return _resolved(route.cors.preflight(request))
        if self.login and (refusal := self.login.refusal(request)):
            return _resolved(refusal)
        if route is None:
            return _resolved(self._unrouted(routes))
        keys = route.functions
        key = keys[0] if len(keys) == 1 else random.choices(keys, route.weights)[0]
        rest = _rest(route, raw, path) if route.is_prefix else "/"
        routed = _routed(request, self.gateway.targets[key], rest, route.pattern)
        if route.variables or route.expression:
            routed.headers = [*routed.headers, *map(_parameter, route.parameters(path))]
        if route.cors:
            routed.reply_lines += route.cors.lines_for(request)
        return self.gateway.call(request, routed)

    async def internal(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if path in (*_HEALTH, "/healthz"):
            return failures.probe_response(self.health)
        if cors.is_preflight(request):
            return cors.refusal()
        found = self._by_name(path)
        try:
            async with self.internal_auth.body_of(request, found[0].name if found else "") as body:
                found = self._by_name(path)  # it may have changed meanwhile
        except CallError as error:
            return auth_error(error)
        if found is None:
            return failures.not_found({"X-Fission-Route-Miss": "1"})
        target, base = found
        routed = _routed(request, target, path[len(base) :] or "/", base)
        routed.body = body  # which the gateway counts from here on
        return await self.gateway.call(request, routed)

    async def by_short_name(
        self, request: web.BaseRequest, name: str, path: str
    ) -> web.StreamResponse:
        """Calls a function from the admin port, for `hotplate invoke`."""
        key = schema.function_key(unquote(name))
        if (target := self.gateway.targets.get(key)) is None:
            return problem(CallError(Reason.NOT_FOUND, f"there is no {key}"))
        return await self.gateway.call(request, _routed(request, target, path, None))

    def _choose(self, routes: list[Route], request: web.BaseRequest) -> Route | None:
        method = request.method
        if method == "OPTIONS" and cors.is_preflight(request):
            # Several triggers may share a path, so it is for the one that the real request is.
            asked = request.headers["Access-Control-Request-Method"]
            routes = sorted(routes, key=lambda each: not (each.cors and asked in each.methods))
        for route in routes:
            if method in route.methods and self._is_served(route):
                return route
        return None

    def _is_served(self, route: Route) -> bool:
        return all(map(self.gateway.targets.__contains__, route.functions))

    def _unrouted(self, routes: list[Route]) -> web.Response:
        methods = {method for each in routes if self._is_served(each) for method in each.methods}
        allow = {"Allow": ", ".join(sorted(methods))}
        return failures.wrong_method(allow) if methods else failures.not_found()

    def _by_name(self, path: str) -> tuple[CallTarget, str] | None:
        """The function, and the part of the path that names it."""
        words = path.removeprefix(_BY_NAME).split("/")[:2] if path.startswith(_BY_NAME) else []
        for named in (words, words[:1]):
            namespace, name = ["default", "default", *named][-2:]
            key = Key(schema.Function.kind, namespace, name)
            if named and (target := self.gateway.targets.get(key)):
                return target, _BY_NAME + "/".join(named)
        return None

    async def _own_route(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        if cors.is_preflight(request):
            return cors.refusal()
        if path == LOGIN_PATH:
            if not self.login or request.method != "POST":
                return failures.not_found()
            try:
                async with self.login_auth.body_of(request) as body:
                    return self.login.answer(body)
            except CallError as error:
                return auth_error(error)
        if self.login and path not in _HEALTH and (refusal := self.login.refusal(request)):
            return refusal
        if request.method not in ("GET", "HEAD", "OPTIONS"):
            return failures.wrong_method()
        if path == "/_version":
            return web.json_response({"Build": {"Version": f"hotplate {__version__}"}})
        return failures.probe_response(self.health) if path in _HEALTH else web.Response()


def _routed(
    request: web.BaseRequest, target: CallTarget, path: str, pattern: str | None
) -> RoutedRequest:
    given = request.headers
    request_id = given.get("X-Fission-Request-ID")
    if not request_id or not _REQUEST_ID.fullmatch(request_id):
        request_id = _new_id()
    callers = request.remote or ""
    if "X-Forwarded-For" in given:
        callers = ", ".join([*given.getall("X-Forwarded-For"), callers])
    headers = [
        each
        for each in request.raw_headers
        if (name := each[0].lower()) != b"host" and not name.startswith(_SET_BY_US)
    ]
    headers += target.headers
    headers += (
        _BACKEND,
        (b"X-Fission-Full-Url", request.raw_path.encode(errors="surrogateescape")),
        (b"X-Fission-Request-ID", request_id.encode()),
        (b"X-Forwarded-For", callers.encode(errors="surrogateescape")),
    )
    if "Forwarded" not in given and "X-Forwarded-Host" not in given:
        host = given.get("Host", "").encode(errors="surrogateescape")
        headers += (b"X-Forwarded-Host", host), (b"Forwarded", b"host=%b;" % host)
    lines = f"X-Fission-Request-ID: {request_id}\r\nX-Content-Type-Options: nosniff\r\n"
    return RoutedRequest(target, path, headers, request_id, pattern, lines)


def _new_id() -> str:
    """A UUID, in a third of the time that `uuid4` takes. It need not be unguessable."""
    digits = f"{random.getrandbits(128) & _UUID_MASK | _UUID_BITS:032x}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _parameter(found: tuple[str, str]) -> tuple[bytes, bytes]:
    name, value = found
    value = _INVALID_IN_A_HEADER.sub(lambda match: quote(match[0]), value)
    return f"X-Fission-Params-{name}".encode(), value.encode(errors="surrogateescape")


def _rest(route: Route, raw: str, path: str) -> str:
    """The path without its prefix. A prefix with variables is not removed, as in Fission."""
    if route.keeps_prefix or not path.startswith(route.pattern):
        return raw
    length = len(route.pattern)
    rest = raw[length:] if raw.startswith(route.pattern) else quote(path[length:], errors="replace")
    return rest if rest.startswith("/") else f"/{rest}"


async def _resolved(response: web.StreamResponse) -> web.StreamResponse:
    return response
