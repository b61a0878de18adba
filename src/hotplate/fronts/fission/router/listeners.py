"""The router's two ports: triggers on the public one, and functions by name on the internal one."""

import random
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import unquote

from aiohttp import web

from hotplate import __version__
from hotplate.aio.supervision import Health, current_health
from hotplate.fronts.fission import failures
from hotplate.fronts.fission.gateway import FissionGateway
from hotplate.fronts.fission.reconciler import CallTarget
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.schema import Key
from hotplate.fronts.fission.router import cors, requests
from hotplate.fronts.fission.router.login import PATH as LOGIN_PATH
from hotplate.fronts.fission.router.login import Login
from hotplate.fronts.fission.router.regexp import gradually
from hotplate.fronts.fission.router.routes import Route, Triggers
from hotplate.fronts.fission.signing import HmacAuth, auth_error
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.web.aiohttp_request import AiohttpRequest
from hotplate.web.cors import asks_preflight, without_cors
from hotplate.web.problems import problem
from hotplate.web.request import Request

_BY_NAME = "/fission-function/"
_HEALTH = ("/router-healthz", "/readyz")
_OWN_ROUTES = (*_HEALTH, "/_version")
_SWITCH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


@dataclass(eq=False)
class Router:
    triggers: Triggers
    gateway: FissionGateway
    internal_auth: HmacAuth
    login: Login | None
    login_auth: HmacAuth
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    health: Health = field(default_factory=current_health)

    def __post_init__(self) -> None:
        # Triggers then match a path as it was sent, so that %2F does not end a segment.
        given = self.variables.get("USE_ENCODED_PATH") or "false"
        if given.lower() not in _SWITCH:
            raise SetupError(f"USE_ENCODED_PATH must be true or false, not {given!r}")
        self._uses_encoded_path = _SWITCH[given.lower()]

    def public(self, request: Request) -> Awaitable[web.StreamResponse]:
        raw = request.path
        if requests.has_a_bad_escape(raw):
            return _resolved(_bad_request())
        path = requests.encoded(raw) if self._uses_encoded_path else unquote(raw)
        if path in _OWN_ROUTES or (path == LOGIN_PATH and self.login):
            return self._own_route(request, path)
        if self.triggers.table.has_expressions:
            return self._by_expressions(request, path)
        routes = self.triggers.table.match(request.header(b"host"), path)
        route = self._choose(routes, request)
        parameters = route.parameters(path) if route and route.variables else ()
        return self._by_route(request, path, routes, route, parameters)

    async def _by_expressions(self, request: Request, path: str) -> web.StreamResponse:
        """Expressions may take long over a long path, so other requests go on meanwhile."""
        routes = await gradually(self.triggers.table.match_in_steps(request.header(b"host"), path))
        while route := self._choose(routes, request):
            parameters = await gradually(route.parameters_in_steps(path))
            if self._is_served(route):  # its function may have gone meanwhile
                return await self._by_route(request, path, routes, route, parameters)
        return await self._by_route(request, path, routes, None, ())

    def _by_route(
        self,
        request: Request,
        path: str,
        routes: list[Route],
        route: Route | None,
        parameters: Iterable[tuple[str, str]],
    ) -> Awaitable[web.StreamResponse]:
        if route is None and path == "/":  # which a pattern may take
            return self._own_route(request, path)
        # A browser sends no token with a preflight.
        if route and route.cors and asks_preflight(request):
            return _resolved(route.cors.preflight(request))
        if self.login and (refusal := self.login.refusal(request)):
            return _resolved(refusal)
        if route is None:
            return _resolved(self._unrouted(routes))
        if route.is_async or _asks_for_async(request):
            return _resolved(_no_async())
        keys = route.functions
        key = keys[0] if len(keys) == 1 else random.choices(keys, route.weights)[0]
        rest = "/"
        if route.keeps_prefix and route.is_prefix:
            rest = requests.encoded(request.path)
        elif route.is_prefix:
            rest = requests.without_prefix(request.path, route.pattern)
        target = self.gateway.choose(key)
        assert target is not None
        routed = requests.routed(request, target, rest, route.pattern)
        if parameters:
            routed.headers = [*routed.headers, *map(requests.parameter, parameters)]
        if route.cors:
            routed.reply_lines += route.cors.lines_for(request)
            routed.edit_headers = None if route.cors.origins else without_cors
        return self.gateway.call(request, routed)

    async def internal(self, request: Request) -> web.StreamResponse:
        path = request.path
        if requests.has_a_bad_escape(path):
            return _own(_bad_request())
        if asks_preflight(request):
            return _own(cors.refusal())
        if path in (*_HEALTH, "/healthz"):
            return _own(failures.probe_response(self.health))
        found = self._by_name(path)
        try:
            async with self.internal_auth.body_of(request, found[0].name if found else "") as body:
                found = self._by_name(path)  # it may have changed meanwhile
        except CallError as error:
            return _own(auth_error(error))
        if found is None:
            return _own(failures.not_found({"X-Fission-Route-Miss": "1"}))
        if _asks_for_async(request) and "X-Fission-Invocation-Id" not in request.headers:
            return _own(_no_async())
        target, base = found
        routed = requests.routed(
            request, target, requests.without_prefix(path, unquote(base)), base
        )
        routed.body = body  # which the gateway counts from here on
        routed.edit_headers = without_cors
        return await self.gateway.call(request, routed)

    async def by_short_name(
        self, given: web.BaseRequest, name: str, path: str
    ) -> web.StreamResponse:
        """Calls a function from the admin port, for `hotplate invoke`."""
        request, key = AiohttpRequest(given), schema.function_key(unquote(name))
        if (target := self._named(key)) is None:
            return problem(CallError(Reason.NOT_FOUND, f"there is no {key}"))
        return await self.gateway.call(request, requests.routed(request, target, path, None))

    def _choose(self, routes: list[Route], request: Request) -> Route | None:
        method = request.method
        if asks_preflight(request):
            # Several triggers may share a path, so it is for the one that the real request is.
            asked = request.headers["Access-Control-Request-Method"]
            routes = sorted(routes, key=lambda each: not (each.cors and asked in each.methods))
        for route in routes:
            if method in route.methods and self._is_served(route):
                return route
        return None

    def _is_served(self, route: Route) -> bool:
        return all(map(self.gateway.choose, route.functions))

    def _unrouted(self, routes: list[Route]) -> web.Response:
        methods = {method for each in routes if self._is_served(each) for method in each.methods}
        allow = {"Allow": ", ".join(sorted(methods))}
        return failures.wrong_method(allow) if methods else failures.not_found()

    def _by_name(self, path: str) -> tuple[CallTarget, str] | None:
        """The function, and the part of the path that names it."""
        words = path.removeprefix(_BY_NAME).split("/")[:2] if path.startswith(_BY_NAME) else []
        for named in (words, words[:1]):
            namespace, name = ["default", "default", *named][-2:]
            key = Key(schema.Function.kind, namespace, unquote(name))
            if named and (target := self._named(key)):
                return target, _BY_NAME + "/".join(named)
        return None

    def _named(self, key: Key) -> CallTarget | None:
        """A function by `NAME`, `NAME:VERSION` or `NAME:ALIAS`."""
        return self.gateway.choose(key) or self.gateway.choose(key._replace(kind=schema.Alias.kind))

    async def _own_route(self, request: Request, path: str) -> web.StreamResponse:
        return _own(await self._answer(request, path))

    async def _answer(self, request: Request, path: str) -> web.Response:
        if asks_preflight(request):
            return cors.refusal()
        if path == LOGIN_PATH and self.login:
            if request.method not in ("POST", "OPTIONS"):
                return failures.wrong_method()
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
            now = {"Timezone": "UTC", "CurrentTime": datetime.now(UTC).isoformat()}
            build = {"Version": f"hotplate {__version__}"}
            return web.json_response({"Build": build, "ServerTime": now})
        return failures.probe_response(self.health) if path in _HEALTH else web.Response()


def _asks_for_async(request: Request) -> bool:
    return request.fields.get(b"x-fission-invoke-mode", b"").lower() == b"async"


def _bad_request() -> web.Response:
    return web.Response(status=400, text="400 Bad Request")


def _no_async() -> web.Response:
    """Fission's status for a cluster in which asynchronous calls are turned off."""
    return web.Response(status=501, text="hotplate makes no asynchronous calls for Fission\n")


def _own(response: web.StreamResponse) -> web.StreamResponse:
    """Adds what Fission's router sends with every reply."""
    response.headers.update(requests.SECURITY_HEADERS)
    return response


async def _resolved(response: web.StreamResponse) -> web.StreamResponse:
    return _own(response)
