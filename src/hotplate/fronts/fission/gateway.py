"""Turns a request for a known function into a call, and its end into a response."""

import posixpath
import re
import time
from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web

from hotplate.aio import deadlines
from hotplate.engine.external_lease import ExternalLease
from hotplate.fronts.fission import failures
from hotplate.fronts.fission.metrics import FissionMetrics
from hotplate.fronts.fission.reconciler import Reconciler
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.targets import Target
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, WebServer
from hotplate.model.invocation import Invocation, RawHeaders
from hotplate.model.limits import Limits
from hotplate.web.bodies import body_budget, count_head, read_body, stream_body
from hotplate.web.connection_shares import ConnectionShares
from hotplate.web.proxying import Tunnel, wants_websocket
from hotplate.web.replies import own_headers, send_reply
from hotplate.web.responses import header_pairs

_LOAD_ROUTES = ("/specialize", "/v2/specialize")


@dataclass(slots=True)
class RoutedRequest:
    """What a listener has made of a request."""

    target: Target
    path: str
    headers: RawHeaders
    request_id: str = ""
    pattern: str | None = None
    """For the router's metrics. Without one, the call is Fission's router's to count."""
    reply_lines: str = ""
    body: bytes | None = None
    """If it has been read."""
    loan: ExternalLease | None = None


class FissionGateway:
    def __init__(
        self,
        deployer: Reconciler,
        metrics: FissionMetrics,
        limits: Limits,
        bodies: Budget | None = None,
    ) -> None:
        self._deployer, self._metrics, self._limits = deployer, metrics, limits
        self._bodies = bodies or body_budget(limits)
        self._connections = ConnectionShares()

    async def relay(self, request: web.BaseRequest, passage: RoutedRequest) -> web.StreamResponse:
        name = passage.target.name
        claim, refusal = Claim(self._bodies, name), self._connections.take(name)
        try:
            return await self._relay(request, passage, claim, refusal)
        finally:
            claim.end()
            self._connections.release(name)

    async def _relay(
        self,
        request: web.BaseRequest,
        passage: RoutedRequest,
        claim: Claim,
        refusal: CallError | None,
    ) -> web.StreamResponse:
        target, began = passage.target, time.monotonic()
        query = request.rel_url.raw_query_string
        invocation = Invocation(
            target.name, b"", request.method, passage.path, query, passage.headers, target.patience
        )
        invocation.claim = claim
        call = tunnel = None
        verdict: failures.Verdict | None = failures.CLIENT_LEFT
        status = 0
        try:
            if refusal:
                raise refusal
            count_head(request, claim)
            function = target.engine.function(target.name) or await self._once_fetched(target)
            if passage.path != "/" and _is_a_load_route(passage.path, target.resource):
                raise CallError(Reason.NOT_FOUND, "that path is the runtime's own")
            if isinstance(function.entry, WebServer):
                tunnel = self._as_a_proxy(request, invocation, is_read=passage.body is not None)
            elif wants_websocket(request):
                advice = "use --backend docker, or name its server with --runtime"
                raise CallError(Reason.BAD_REQUEST, f"WebSockets need Fission's runtime; {advice}")
            if passage.body is not None:
                claim.need(len(passage.body))
                invocation.body = passage.body
            elif invocation.incoming is None:
                invocation.body = await read_body(request, self._limits, claim)
            call = target.engine.submit(invocation, passage.loan)
            reply = await call.result()
            verdict, status = None, reply.status
        except CallError as error:
            call = call or target.engine.refuse(invocation, error)
            verdict = failures.verdict_on(error, streams=bool(target.resource.spec.streaming))
            response = failures.for_a_client(error, verdict, request, passage.request_id)
            response.headers.extend(header_pairs(own_headers(call.record) + passage.reply_lines))
            return response
        finally:
            if passage.pattern is not None:
                taken = time.monotonic() - began
                self._metrics.routed(
                    target.key, passage.pattern, request.method, status, verdict, taken
                )
        own = own_headers(call.record) + passage.reply_lines
        return await send_reply(request, call, reply, own, tunnel, self._limits.stall_timeout)

    def _as_a_proxy(
        self, request: web.BaseRequest, invocation: Invocation, *, is_read: bool
    ) -> Tunnel | None:
        if wants_websocket(request):
            invocation.upgrade, invocation.incoming = True, (tunnel := Tunnel(request)).incoming
            return tunnel
        # Not one of unknown length, which some of Fission's runtimes would take for empty.
        if request.content_length and not is_read and not request.content.is_eof():
            invocation.incoming = stream_body(request, self._limits, invocation.claim)
        return None

    async def _once_fetched(self, target: Target) -> Function:
        try:
            async with deadlines.timeout(target.resource.spec.timeout):
                await self._deployer.settled(target.key)
        except TimeoutError:
            message = f"the package of {target.name} is still being fetched"
            raise CallError(Reason.START_TIMEOUT, message) from None
        if function := target.engine.function(target.name):
            return function
        raise CallError(Reason.NOT_FOUND, f"the {target.key} has been deleted")


def _is_a_load_route(path: str, function: schema.Function) -> bool:
    """In any spelling that some runtime's framework takes for one."""
    plain = unquote(path).lower()
    if "specialize" not in plain or function.spec.executor == schema.CONTAINER:
        return False
    plain = re.sub(r";[^/]*|[#?].*", "", plain.replace("\\", "/"))
    plain = posixpath.normpath("/" + plain.strip().lstrip("/"))
    return any(f"{plain}/".startswith((f"{each}/", f"{each}.")) for each in _LOAD_ROUTES)
