"""The one path from an HTTP request to a call, and from the call's end to a response.

A front subclasses `Gateway`, routes each request to a function's name, and returns `relay(...)`.
This is the warm path. A `Relay` is driven by callbacks and the hooks are plain methods, so a call
with a small body and a small reply takes no task.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, TypeVar

from aiohttp import web

from hotplate import descriptors
from hotplate.aio.stages import Stage
from hotplate.engine.call import Call
from hotplate.engine.core import Engine
from hotplate.engine.external_lease import ExternalLease
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function
from hotplate.model.invocation import Invocation, Reply
from hotplate.model.limits import Limits
from hotplate.web.aiohttp_request import AnyRequest, as_request
from hotplate.web.bodies import body_budget, claim_arrived_body, count_head, read_body, stream_body
from hotplate.web.pending import InTask, Pending
from hotplate.web.problems import problem
from hotplate.web.proxying import Tunnel
from hotplate.web.replies import own_headers, send_reply, send_short_reply
from hotplate.web.responses import with_lines

R = TypeVar("R", bound=AnyRequest)
"""The requests that a front is given, which its hooks get as they are."""
C = TypeVar("C")
"""What a front knows of one request. It is only passed to the hooks."""
T = TypeVar("T")


class BaseGateway(Generic[R, C]):
    """Unless a hook is overridden, a request is passed on as it came and errors are problems."""

    def __init__(self, limits: Limits, bodies: Budget | None = None) -> None:
        self.limits = limits
        self._bodies = bodies or body_budget(limits)
        self._connections = ConnectionShares()
        self._submitting, self._answering = Stage(Relay._submit), Stage(Relay._answer)

    def new_relay(
        self,
        request: R,
        engine: Engine,
        name: str,
        path: str,
        context: C,
        reply_lines: str = "",
        lease: ExternalLease | None = None,
    ) -> "Relay":
        """Like `Gateway.relay`, but a `Pending` and not a coroutine."""
        return Relay(self, request, engine, name, path, context, reply_lines, lease)

    def stream_request(self, request: R, invocation: Invocation) -> None:
        """For `prepare`: passes the body on as it comes, unless all of it is here already."""
        if not as_request(request).has_arrived():
            invocation.incoming = stream_body(request, self.limits, invocation.claim)

    # Hooks

    async def find_missing(self, name: str, context: C) -> Function:
        """May wait for a function that the engine does not have yet. Raises `CallError`."""
        raise CallError(Reason.NOT_FOUND, f"there is no function named {name!r}")

    def prepare(
        self, request: R, invocation: Invocation, function: Function, context: C
    ) -> Awaitable[web.StreamResponse] | None:
        """Checks the request, and edits the invocation before the body is read. Raises `CallError`.

        It may set `upgrade` for a WebSocket, or `body` if the front has read that. If it returns
        an answer of its own, no call is made.
        """
        return None

    def edit_reply(self, reply: Reply, context: C) -> None:
        """May change the headers of a function's reply, before it is sent."""

    def error_response(
        self, request: R, error: CallError, call_id: str, context: C
    ) -> web.Response:
        """Tells the caller of an error, in the front's own format."""
        return problem(error, call_id)

    def observe(self, request: R, outcome: int | CallError, context: C) -> None:
        """Hears of the reply's status, or of why there is no reply, before anything is sent."""


class Gateway(BaseGateway[web.BaseRequest, C]):
    """For a front whose handler gets aiohttp's requests, from `Listener.serve`."""

    async def relay(
        self,
        request: web.BaseRequest,
        engine: Engine,
        name: str,
        path: str,
        context: C,
        reply_lines: str = "",
        lease: ExternalLease | None = None,
    ) -> web.StreamResponse:
        """Calls the function and sends its reply. Cancelling this cancels the call.

        `reply_lines` are headers to add, from `header_lines`. The call takes the slot of `lease`.
        """
        return await self.new_relay(request, engine, name, path, context, reply_lines, lease)


class Relay(Pending[web.StreamResponse]):
    """One request's way through a gateway. Each step calls the next, or has `_wait` call it.

    Beside other requests, it is submitted and answered together with them, a turn later.
    """

    __slots__ = (
        *("_gateway", "_given", "_request", "_engine", "_context", "_reply_lines", "_lease"),
        *("_invocation", "_claim", "_call", "_tunnel", "_waiting", "_done", "_failed"),
        *("_outcome", "_is_observed", "_has_ended"),
    )

    def __init__(
        self,
        gateway: BaseGateway[Any, Any],
        given: AnyRequest,
        engine: Engine,
        name: str,
        path: str,
        context: object,
        reply_lines: str,
        lease: ExternalLease | None,
    ) -> None:
        self._gateway, self._given, self._context = gateway, given, context
        self._engine, self._reply_lines, self._lease = engine, reply_lines, lease
        request = self._request = as_request(given)
        self._invocation = Invocation(
            name, b"", request.method, path, request.query, request.raw_headers
        )
        self._claim = self._invocation.claim = Claim(gateway._bodies, name)
        self._call: Call | None = None
        self._tunnel: Tunnel | None = None
        self._waiting: Pending[Any] | None = None
        self._is_observed = self._has_ended = False

    def start(
        self, done: Callable[[web.StreamResponse], None], failed: Callable[[BaseException], None]
    ) -> None:
        self._done, self._failed = done, failed
        try:
            self._admit()
        except Exception as error:
            self._fail(error)

    def cancel(self) -> None:
        if self._has_ended:
            return
        if self._waiting:
            self._waiting.cancel()
        self._release()
        if self._call:
            self._call.abandon()
        if not self._is_observed:
            self._observe(CallError(Reason.CANCELLED, "the caller went away"))

    # The steps, in order

    def _admit(self) -> None:
        gateway, name = self._gateway, self._invocation.function
        if refusal := gateway._connections.take(name):
            raise refusal
        if self._request.head_size or gateway._bodies.used:
            count_head(self._request, self._claim)
        if function := self._engine.function(name):
            self._prepare(function)
        else:
            self._wait(gateway.find_missing(name, self._context), self._prepare)

    def _prepare(self, function: Function) -> None:
        gateway, request, invocation = self._gateway, self._request, self._invocation
        if answer := gateway.prepare(self._given, invocation, function, self._context):
            self._wait(answer, self._end)
            return
        if invocation.upgrade:
            self._tunnel = Tunnel(request)
            invocation.incoming = self._tunnel.incoming
        if invocation.body:
            self._claim.need(len(invocation.body))
        if invocation.body or invocation.incoming is not None:
            self._received(invocation.body)
        elif (body := claim_arrived_body(request, gateway.limits, self._claim)) is not None:
            self._received(body)
        else:
            self._wait(read_body(request, gateway.limits, self._claim), self._received)

    def _received(self, body: bytes) -> None:
        self._invocation.body = body
        self._gateway._submitting.add(self, is_alone=self._gateway._connections.count <= 1)

    def _submit(self) -> None:
        if self._has_ended:
            return
        try:
            self._call = call = self._engine.submit(self._invocation, self._lease)
        except Exception as error:
            self._fail(error)
        else:
            call.when_answered(self._answered)

    def _answered(self, outcome: Reply | CallError) -> None:
        self._outcome = outcome
        self._gateway._answering.add(self, is_alone=self._gateway._connections.count <= 1)

    def _answer(self) -> None:
        if self._has_ended:
            return
        if isinstance(self._outcome, Reply):
            self._step(self._send, self._outcome)
        else:
            self._fail(self._outcome)

    def _send(self, reply: Reply) -> None:
        gateway, request, call = self._gateway, self._request, self._call
        assert call is not None
        self._observe(reply.status)
        gateway.edit_reply(reply, self._context)
        own = own_headers(call.record) + self._reply_lines
        if (response := send_short_reply(request, reply, own)) is not None:
            self._end(response)
        else:
            timeout = gateway.limits.stall_timeout
            self._wait(send_reply(request, call, reply, own, self._tunnel, timeout), self._end)

    def _end(self, response: web.StreamResponse) -> None:
        self._release()
        self._done(response)

    # What the steps share

    def _step(self, step: Callable[[T], None], value: T) -> None:
        try:
            step(value)
        except Exception as error:
            self._fail(error)

    def _wait(self, work: Awaitable[T], step: Callable[[T], None]) -> None:
        self._waiting = InTask(work)
        self._waiting.start(partial(self._step, step), self._fail)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, CallError) and not self._is_observed:
            self._step(self._refuse, error)
        else:
            self.cancel()
            self._failed(error)

    def _refuse(self, error: CallError) -> None:
        call = self._call or self._engine.refuse(self._invocation, error)
        self._observe(error)
        response = self._gateway.error_response(self._given, error, call.id, self._context)
        with_lines(response, own_headers(call.record) + self._reply_lines)
        if error.reason in (Reason.TOO_LARGE, Reason.STALLED):
            response.force_close()  # the rest of the body has not been read
        self._end(response)

    def _observe(self, outcome: int | CallError) -> None:
        self._is_observed = True
        self._gateway.observe(self._given, outcome, self._context)

    def _release(self) -> None:
        self._has_ended, self._waiting = True, None  # which refers back to this
        self._claim.end()
        self._gateway._connections.release(self._invocation.function)


class ConnectionShares:
    """Shares connections among functions by `Budget`'s rule, so that no queue takes them all."""

    def __init__(self) -> None:
        self.count = 0
        self._capacity = descriptors.shared()
        self._held: dict[str, int] = {}

    def take(self, function: str) -> CallError | None:
        """Counts a connection, and returns an error if it is one too many. Always `release` it."""
        held = self._held[function] = self._held.get(function, 0) + 1
        self.count += 1
        if held == 1 or held <= self._capacity - self.count + 1:
            return None
        message = (
            f"{function} has its share of the {self._capacity} connections that the server's "
            "limit on open files allows; see `hotplate doctor`"
        )
        return CallError(Reason.QUEUE_FULL, message, retry_after=1.0)

    def release(self, function: str) -> None:
        self.count -= 1
        if held := self._held.pop(function) - 1:
            self._held[function] = held
