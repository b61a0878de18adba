"""Passes on what callers are still sending: a request's body, or a WebSocket's bytes."""

import asyncio
import io
from collections.abc import Callable
from functools import partial

from hotplate.agent.frames import FrameError
from hotplate.aio.tasks import Tasks
from hotplate.engine.runtime import Exchange
from hotplate.model.errors import CallError, Reason


class Inputs:
    """Nothing is read until the agent asks, so a call that never reached it can be sent again."""

    def __init__(self) -> None:
        self.writable = asyncio.Event()
        """Clear while the agent leaves its connection unread, so that asking alone gets nothing."""
        self.writable.set()
        self._reading: dict[Exchange, asyncio.Task[None]] = {}
        self._stopped: set[Exchange] = set()
        self._tasks = Tasks()

    def pass_one(self, exchange: Exchange, send: Callable[[bytes], None]) -> None:
        """Sends the next piece when it comes, or an empty one at the end."""

        async def read() -> None:
            await self.writable.wait()
            if (piece := await _next_piece(exchange)) is not None:
                del self._reading[exchange]
                send(piece)

        if exchange in self._stopped:  # the agent's request has crossed with the cancel
            return
        if exchange in self._reading:
            raise FrameError("a request for input before the last was answered")
        self._reading[exchange] = self._tasks.spawn(read(), "pass input on")

    def gather(self, exchange: Exchange, send: Callable[[Exchange], None]) -> None:
        """Sends the call once it has its whole body, to an agent that takes no streamed one.

        That is an agent of an earlier release, or one whose function has just ceased to be an app.
        """
        task = self._reading[exchange] = self._tasks.spawn(_gather(exchange), "gather a body")
        task.add_done_callback(partial(self._gathered, exchange, send))

    def stop(self, exchange: Exchange) -> None:
        """Stops reading, since the request is about to be answered and its connection reused."""
        self._stopped.add(exchange)
        if task := self._reading.get(exchange):
            task.cancel()

    def forget(self, exchange: Exchange) -> None:
        self._stopped.discard(exchange)
        if task := self._reading.pop(exchange, None):
            task.cancel()

    async def close(self) -> None:
        self._reading.clear()  # the engine ends these calls, with the cause
        await self._tasks.cancel()

    def _gathered(self, exchange: Exchange, send: Callable[[Exchange], None], _: object) -> None:
        self._stopped.discard(exchange)
        if task := self._reading.pop(exchange, None):
            if task.cancelled() or exchange.invocation.incoming:
                exchange.fail(CallError(Reason.CANCELLED, "the request's body never came"))
            else:
                send(exchange)


async def _next_piece(exchange: Exchange) -> bytes | None:
    """None if the caller has failed, which cancels the call."""
    invocation = exchange.invocation
    if not invocation.upgrade:
        exchange.awaits_caller()
    try:
        piece = await anext(invocation.incoming, b"") if invocation.incoming else b""
    except CallError as error:
        exchange.abandon(error)
        return None
    exchange.progressed()
    return piece


async def _gather(exchange: Exchange) -> None:
    invocation, whole = exchange.invocation, io.BytesIO()
    while piece := await _next_piece(exchange):
        try:
            if invocation.claim:
                invocation.claim.need(len(piece))
        except CallError as error:
            exchange.abandon(error)
            return
        whole.write(piece)
    if piece is not None:
        invocation.body, invocation.incoming = whole.getvalue(), None
