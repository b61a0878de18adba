"""The one path from an HTTP request to a call, and from the call's end to a response.

A front subclasses `Gateway`, routes each request to a function's name, and returns `relay(...)`.
This is the warm path: `relay` is a single coroutine, and the hooks are plain methods.
"""

from collections.abc import Awaitable
from typing import Generic, TypeVar

from aiohttp import web

from hotplate import descriptors
from hotplate.engine.core import Engine
from hotplate.engine.external_lease import ExternalLease
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function
from hotplate.model.invocation import Invocation, Reply
from hotplate.model.limits import Limits
from hotplate.web.bodies import body_budget, count_head, read_body, stream_body
from hotplate.web.problems import problem
from hotplate.web.proxying import Tunnel
from hotplate.web.replies import own_headers, send_reply
from hotplate.web.responses import with_lines

C = TypeVar("C")
"""What a front knows of one request. `relay` only passes it to the hooks."""


class Gateway(Generic[C]):
    """Unless a hook is overridden, a request is passed on as it came and errors are problems."""

    def __init__(self, limits: Limits, bodies: Budget | None = None) -> None:
        self.limits = limits
        self._bodies = bodies or body_budget(limits)
        self._connections = ConnectionShares()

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
        query = request.rel_url.raw_query_string
        invocation = Invocation(name, b"", request.method, path, query, request.raw_headers)
        claim = invocation.claim = Claim(self._bodies, name)
        refusal = self._connections.take(name)
        call = tunnel = None
        try:
            try:
                if refusal:
                    raise refusal
                count_head(request, claim)
                function = engine.function(name) or await self.find_missing(name, context)
                if answer := self.prepare(request, invocation, function, context):
                    return await answer
                if invocation.upgrade:
                    invocation.incoming = (tunnel := Tunnel(request)).incoming
                if invocation.body:
                    claim.need(len(invocation.body))
                elif invocation.incoming is None:
                    invocation.body = await read_body(request, self.limits, claim)
                call = engine.submit(invocation, lease)
                reply = await call.result()
            except CallError as error:
                call = call or engine.refuse(invocation, error)
                self.observe(request, error, context)
                response = self.error_response(request, error, call.id, context)
                with_lines(response, own_headers(call.record) + reply_lines)
                if error.reason in (Reason.TOO_LARGE, Reason.STALLED):
                    response.force_close()  # the rest of the body has not been read
                return response
            except BaseException:
                self.observe(request, CallError(Reason.CANCELLED, "the caller went away"), context)
                raise
            self.observe(request, reply.status, context)
            self.edit_reply(reply, context)
            own = own_headers(call.record) + reply_lines
            return await send_reply(request, call, reply, own, tunnel, self.limits.stall_timeout)
        finally:
            claim.end()
            self._connections.release(name)

    def stream_request(self, request: web.BaseRequest, invocation: Invocation) -> None:
        """For `prepare`: passes the body on as it comes, unless all of it is here already."""
        if not request.content.is_eof():
            invocation.incoming = stream_body(request, self.limits, invocation.claim)

    # Hooks

    async def find_missing(self, name: str, context: C) -> Function:
        """May wait for a function that the engine does not have yet. Raises `CallError`."""
        raise CallError(Reason.NOT_FOUND, f"there is no function named {name!r}")

    def prepare(
        self, request: web.BaseRequest, invocation: Invocation, function: Function, context: C
    ) -> Awaitable[web.StreamResponse] | None:
        """Checks the request, and edits the invocation before the body is read. Raises `CallError`.

        It may set `upgrade` for a WebSocket, or `body` if the front has read that. If it returns
        an answer of its own, no call is made.
        """
        return None

    def edit_reply(self, reply: Reply, context: C) -> None:
        """May change the headers of a function's reply, before it is sent."""

    def error_response(
        self, request: web.BaseRequest, error: CallError, call_id: str, context: C
    ) -> web.Response:
        """Tells the caller of an error, in the front's own format."""
        return problem(error, call_id)

    def observe(self, request: web.BaseRequest, outcome: int | CallError, context: C) -> None:
        """Hears of the reply's status, or of why there is no reply, before anything is sent."""


class ConnectionShares:
    """Shares connections among functions by `Budget`'s rule, so that no queue takes them all."""

    def __init__(self) -> None:
        self._capacity = self._free = descriptors.shared()
        self._held: dict[str, int] = {}

    def take(self, function: str) -> CallError | None:
        """Counts a connection, and returns an error if it is one too many. Always `release` it."""
        held = self._held[function] = self._held.get(function, 0) + 1
        self._free -= 1
        if held == 1 or held <= self._free + 1:
            return None
        message = (
            f"{function} has its share of the {self._capacity} connections that the server's "
            "limit on open files allows; see `hotplate doctor`"
        )
        return CallError(Reason.QUEUE_FULL, message, retry_after=1.0)

    def release(self, function: str) -> None:
        self._free += 1
        if held := self._held.pop(function) - 1:
            self._held[function] = held
