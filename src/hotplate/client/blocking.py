"""`hotplate.Client`, and the background calls that it submits."""

import itertools
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import Literal, Unpack, overload

from hotplate.agent.python.request import pairs
from hotplate.client.admin import READ_TIMEOUT, AdminClient, StrPath
from hotplate.client.errors import ClientReason
from hotplate.client.messages import Body, CallOptions, Reply, encode_call
from hotplate.client.workers import SlidingWindow
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason
from hotplate.model.units import format_duration

CONCURRENCY = 8

_GRACE = 1.0
"""How long after a deadline the server's own account of it is waited for."""
_POLLING = Backoff(0.005, 1.0)


class Client:
    """Calls the functions of a running server. Threads may share one, and it needs no closing.

    A function's own reply is a `Reply`, whatever its status. Any error of hotplate's is raised as
    `CallError`. No request is ever sent twice.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        state_dir: StrPath | None = None,
        ca: StrPath | None = None,
    ) -> None:
        """`url` is the admin address. What is left out is found as the commands find it."""
        self.admin = AdminClient.find(url, token, state_dir, ca)

    def call(
        self,
        name: str,
        body: Body | None = None,
        *,
        json: object = None,
        **options: Unpack[CallOptions],
    ) -> Reply:
        """Calls a function, and waits for the whole of its reply."""
        return self._send(name, body, json, options)

    def submit(
        self,
        name: str,
        body: Body | None = None,
        *,
        json: object = None,
        **options: Unpack[CallOptions],
    ) -> "BackgroundCall":
        """Has the server store a call and run it later. `timeout` bounds only the storing."""
        reply = self._send(name, body, json, options, ("Prefer", "respond-async"))
        if reply.call_id:
            message = f"{self.admin.url} has no background calls, so it ran {name} at once"
            raise ClientReason.UNEXPECTED_REPLY.error(message)
        accepted = reply.json()
        return BackgroundCall(self.admin, accepted["id"], accepted["location"])

    @overload
    def map(
        self,
        name: str,
        bodies: Iterable[object],
        *,
        concurrency: int = ...,
        return_exceptions: Literal[False] = ...,
        **options: Unpack[CallOptions],
    ) -> Generator[Reply, None, None]: ...

    @overload
    def map(
        self,
        name: str,
        bodies: Iterable[object],
        *,
        concurrency: int = ...,
        return_exceptions: bool,
        **options: Unpack[CallOptions],
    ) -> Generator[Reply | CallError, None, None]: ...

    def map(
        self,
        name: str,
        bodies: Iterable[object],
        *,
        concurrency: int = CONCURRENCY,
        return_exceptions: bool = False,
        **options: Unpack[CallOptions],
    ) -> Generator[Reply | CallError, None, None]:
        """Calls a function with each of `bodies`, and yields the replies in the same order.

        Bytes and text are sent as they are, and anything else as JSON. At most `concurrency`
        bodies are taken ahead of the replies. A `CallError` is raised in its reply's place, or
        with `return_exceptions` is yielded there. Raising or closing cancels the calls in flight.
        """
        call = mapper(self, name, bodies, return_exceptions, options)
        return _in_order(call, iter(bodies), SlidingWindow(concurrency))

    def _send(
        self,
        name: str,
        body: Body | None,
        json: object,
        options: CallOptions,
        *own_headers: tuple[str, str],
    ) -> Reply:
        method, target, headers, data, timeout = encode_call(name, body, json, **options)
        headers, began = [*headers, *own_headers], time.monotonic()
        silence = timeout and timeout + _GRACE
        try:
            with self.admin.open(method, target, headers, data, silence) as response:
                reply = Reply.read(response)
        except CallError as error:
            is_cut_off = error.reason == ClientReason.CONNECTION_LOST.value
            if is_cut_off and timeout and time.monotonic() - began >= timeout:
                late = f"{name} had not finished its reply after {format_duration(timeout)}"
                raise CallError(Reason.DEADLINE_EXCEEDED, late) from None
            raise
        if not reply.headers.keys() & {"hotplate-id", "hotplate-static", "preference-applied"}:
            raise self.admin.unexpected(reply.status)  # such as a proxy's own error page
        return reply

    def __repr__(self) -> str:
        return f"<hotplate.Client {self.admin.url}>"


class BackgroundCall:
    """A call that the server has stored. It runs whether or not anybody waits for it."""

    def __init__(self, admin: AdminClient, call_id: str, location: str) -> None:
        self.id = call_id
        self._admin = admin
        self._result = f"invoke/{location.removeprefix('/fn/')}/result"

    def result(self, timeout: float | None = None) -> Reply:
        """Waits for the function's reply, or raises its last attempt's `CallError`.

        After `timeout` seconds it raises `TimeoutError`, and the call goes on.
        """
        delays = polling_delays(self.id, timeout)
        while (reply := self.poll()) is None:
            time.sleep(next(delays))
        return reply

    def poll(self) -> Reply | None:
        """Like `result`, but returns None if there is no reply to be had yet."""
        try:
            with self._admin.open("GET", self._result, timeout=READ_TIMEOUT) as response:
                reply = Reply.read(response)
        except CallError as error:
            if error.reason is Reason.QUEUE_FULL:  # the server has no room to read it just now
                return None
            raise
        if not reply.call_id and reply.status != 202:
            raise self._admin.unexpected(reply.status)
        return reply if reply.call_id else None

    def status(self) -> str:
        """One of `queued`, `running`, `succeeded`, `dead` and `cancelled`."""
        return str(self._admin.get("background", self.id)["status"])

    def cancel(self) -> None:
        """Raises `CallError` with the reason `conflict` if the call has succeeded."""
        self._admin.send("DELETE", "background", self.id)

    def __repr__(self) -> str:
        return f"<BackgroundCall {self.id}>"


def polling_delays(call_id: str, timeout: float | None) -> Iterator[float]:
    """The waits between polls. Taking one after `timeout` seconds raises `TimeoutError`."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)

    def delay(polls: int) -> float:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"the background call {call_id} has not ended yet")
        return min(_POLLING.delay(polls), left)

    return map(delay, itertools.count(1))


def mapper(
    client: Client, name: str, bodies: object, return_exceptions: bool, options: CallOptions
) -> Callable[[object], Reply | CallError]:
    """The function that `map` applies to each of `bodies`."""
    if isinstance(bodies, Body):
        raise TypeError("map takes a collection of bodies, not a single body")
    # Either may be an iterator, which the first call would use up.
    options = options | {
        "query": pairs(options.get("query")),
        "headers": pairs(options.get("headers")),
    }

    def call(item: object) -> Reply | CallError:
        body, json = (item, None) if isinstance(item, Body) else (None, item)
        try:
            return client.call(name, body, json=json, **options)
        except CallError as error:
            if return_exceptions:
                return error
            raise

    return call


def _in_order(
    call: Callable[[object], Reply | CallError],
    bodies: Iterator[object],
    window: SlidingWindow[Reply | CallError],
) -> Generator[Reply | CallError, None, None]:
    try:
        for body in bodies:
            window.start(partial(call, body))
            if window.is_full:
                yield window.pop().result()
        while window.pending:
            yield window.pop().result()
    finally:
        window.close(wait=True)
