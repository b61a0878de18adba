"""What Fission's router adds to the path from a request to a call: checks, errors and metrics."""

import posixpath
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from urllib.parse import unquote

from aiohttp import web

from hotplate.aio import deadlines
from hotplate.engine.external_lease import ExternalLease
from hotplate.fronts import gateway
from hotplate.fronts.fission import failures
from hotplate.fronts.fission.metrics import FissionMetrics
from hotplate.fronts.fission.reconciler import CallTarget, Reconciler
from hotplate.fronts.fission.resources import schema
from hotplate.model.budget import Budget
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import App, Function, WebServer
from hotplate.model.invocation import Headers, Invocation, RawHeaders, Reply
from hotplate.model.limits import Limits
from hotplate.web.request import Request

_LOAD_ROUTES = ("/specialize", "/v2/specialize")


@dataclass(slots=True)
class RoutedRequest:
    """What a listener has made of a request."""

    target: CallTarget
    path: str
    headers: RawHeaders
    request_id: str = ""
    pattern: str | None = None
    """The route, for the metrics. None for a call that is not this router's to count."""
    reply_lines: str = ""
    body: bytes = b""
    """The body, if the listener has read it."""
    edit_headers: Callable[[Headers], Headers] | None = None
    """What to do to the headers of the function's reply."""
    began: float = field(default_factory=time.monotonic)


class FissionGateway(gateway.BaseGateway[Request, RoutedRequest]):
    def __init__(
        self, reconciler: Reconciler, metrics: FissionMetrics, limits: Limits, bodies: Budget
    ) -> None:
        super().__init__(limits, bodies)
        self.targets, self.choose = reconciler.targets, reconciler.choose
        self._reconciler, self._metrics = reconciler, metrics

    def call(
        self, request: Request, routed: RoutedRequest, lease: ExternalLease | None = None
    ) -> Awaitable[web.StreamResponse]:
        engine, name = routed.target.engine, routed.target.name
        return self.new_relay(request, engine, name, routed.path, routed, routed.reply_lines, lease)

    async def find_missing(self, name: str, routed: RoutedRequest) -> Function:
        target = routed.target
        try:
            async with deadlines.timeout(target.resource.spec.timeout):
                await self._reconciler.settled(target.key)
        except TimeoutError:
            message = f"the package of {name} is still being fetched"
            raise CallError(Reason.START_TIMEOUT, message) from None
        if function := target.engine.function(name):
            return function
        raise CallError(Reason.NOT_FOUND, f"the {target.key} has been deleted")

    def prepare(
        self,
        request: Request,
        invocation: Invocation,
        function: Function,
        routed: RoutedRequest,
    ) -> None:
        if routed.path != "/" and _is_a_load_route(routed.path, routed.target.resource):
            raise CallError(Reason.NOT_FOUND, "that path is the runtime's own")
        invocation.headers, invocation.body = routed.headers, routed.body
        invocation.patience, invocation.upgrade = routed.target.timeout, request.wants_websocket
        if isinstance(function.entry, WebServer):
            # Not a body of unknown length, which some of Fission's runtimes would take for empty.
            if request.content_length and not invocation.upgrade:
                self.stream_request(request, invocation)
        elif invocation.upgrade and isinstance(function.entry, App):
            message = "Fission's Python environment has WebSockets only with WSGI_FRAMEWORK=GEVENT"
            raise CallError(Reason.BAD_REQUEST, message)

    def edit_reply(self, reply: Reply, routed: RoutedRequest) -> None:
        if routed.edit_headers:
            reply.headers = routed.edit_headers(reply.headers)

    def error_response(
        self, request: Request, error: CallError, call_id: str, routed: RoutedRequest
    ) -> web.Response:
        return failures.router_response(error, _classify(error, routed), request, routed.request_id)

    def observe(self, request: Request, outcome: int | CallError, routed: RoutedRequest) -> None:
        if routed.pattern is None:
            return
        if isinstance(outcome, int):
            status, error = outcome, None
        else:
            status = (error := _classify(outcome, routed)).status
        took = time.monotonic() - routed.began
        self._metrics.routed(routed.target.key, routed.pattern, request.method, status, error, took)


def _classify(error: CallError, routed: RoutedRequest) -> failures.ErrorClass:
    return failures.classify(error, streams=bool(routed.target.resource.spec.streaming))


def _is_a_load_route(path: str, function: schema.Function) -> bool:
    """Whether some runtime's framework would take the path for a route that loads a function."""
    plain = unquote(path).lower()
    if "specialize" not in plain or function.spec.executor == schema.CONTAINER:
        return False
    plain = re.sub(r";[^/]*|[#?].*", "", plain.replace("\\", "/"))
    plain = posixpath.normpath("/" + plain.strip().lstrip("/"))
    return any(f"{plain}/".startswith((f"{each}/", f"{each}.")) for each in _LOAD_ROUTES)
