"""A connection to one agent."""

import asyncio
import contextlib
import io
import socket
import time
from dataclasses import dataclass
from functools import partial
from typing import cast

from hotplate.agent import frames
from hotplate.agent.frames import FrameError
from hotplate.aio.pacing import Pacer
from hotplate.aio.tasks import Tasks
from hotplate.engine import prompts
from hotplate.engine.backend import Instance, LoadSpec
from hotplate.engine.load_request import NO_OPTIONS, LoadOptions
from hotplate.engine.runtime import STREAM_WINDOW, Exchange, SessionListener
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import App, Function
from hotplate.model.invocation import Headers
from hotplate.model.limits import Limits
from hotplate.runtimes.agent import messages
from hotplate.runtimes.agent.inputs import Inputs

_LAST_NUMBER = 2**32 - 1
_READ_TO_END_TIMEOUT = 1.0
_WIND_DOWN_TIMEOUT = 3.0
_SMALL_CHUNK = 16 * 1024
_FRAMES_FOR_EACH_SENT = 8


class AgentRuntime:
    def __init__(self, limits: Limits, options: LoadOptions = NO_OPTIONS) -> None:
        self._limits, self._options = limits, options

    async def attach(self, instance: Instance, listener: SessionListener) -> "AgentSession":
        connection = await instance.connect()
        local = connection.family == socket.AF_UNIX
        _, session = await asyncio.get_running_loop().create_connection(
            lambda: AgentSession(listener, self._limits, local=local, options=self._options),
            sock=connection,
        )
        return session


@dataclass(slots=True)
class _Stream:
    credit: int = STREAM_WINDOW
    owed: int = 0
    """Bytes that the caller has read, and that the agent has no credit for yet."""
    failure: CallError | None = None
    """A failure that is reported once the agent has ended the call."""
    missing: int | None = None
    """Bytes still to come of a large reply, whose size is known."""
    head: tuple[int, Headers] = (0, ())
    whole: io.BytesIO | None = None
    """A large reply for which there is room. One for which there is none goes on as a stream."""
    last: bytes = b""
    """The last piece, held until the end, or a caller with the whole reply could cancel it."""


class AgentSession(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(
        self,
        listener: SessionListener,
        limits: Limits,
        *,
        local: bool,
        options: LoadOptions = NO_OPTIONS,
    ) -> None:
        self._options = options
        self._listener = listener
        self._limits = limits
        self._local = local
        self._decoder = frames.Decoder(max(limits.reply_size, frames.LARGEST_CHUNK))
        self._exchanges: dict[int, Exchange] = {}
        self._numbers: dict[Exchange, int] = {}
        self._streams: dict[int, _Stream] = {}
        self._unsent: dict[int, bytes] = {}
        self._tasks = Tasks()
        self._inputs = Inputs()
        self._takes_input = False
        # Well above what our agents send, but the function can write to this connection too.
        self._pacer = Pacer(rate=2000, burst=4000)
        self._number = frames.NO_CALL
        self._last_written: int | None = None
        """The call whose frame was the last thing written."""
        self._loaded: asyncio.Future[bytes] | None = None
        self._loop = asyncio.get_running_loop()
        self._closed = self._loop.create_future()

    # For the engine: see `Session`

    async def load(self, function: Function, provision: LoadSpec) -> "AgentSession":
        began = time.monotonic()
        if provision.connection:
            self._transport.set_protocol(asyncio.Protocol())  # which closes it when that agent goes
            await self._loop.create_connection(lambda: self, sock=provision.connection)
        self._loaded = self._loop.create_future()
        ours = None if self._local else self._transport.get_extra_info("sockname")
        request = messages.load_request(
            function, provision, self._limits, self._options, ours[0] if ours else None
        )
        if not self._transport.is_closing():
            self._transport.write(frames.encode(frames.LOAD, frames.NO_CALL, b"", request))
        features = await self._loaded
        self._takes_input = features == frames.TAKES_INPUT and isinstance(function.entry, App)
        if provision.on_loaded:
            provision.on_loaded(time.monotonic() - began)
        return self

    def send(self, exchange: Exchange) -> None:
        if self._transport.is_closing():
            self._listener.broke()
            exchange.undelivered()
            return
        invocation, kind = exchange.invocation, frames.CALL
        if invocation.incoming and not invocation.upgrade:
            if not self._takes_input:
                self._inputs.gather(exchange, self.send)
                return
            kind = frames.STREAMED_CALL
        self._number = number = self._number % _LAST_NUMBER + 1
        self._exchanges[number] = exchange
        self._numbers[exchange] = number
        meta = messages.call_meta(exchange)
        self._unsent[number] = frames.encode(kind, number, meta, invocation.body)
        # A write wakes the agent, which costs more than all the rest. So the calls of one turn of
        # the loop share it. A sandbox's first call is written at once, to keep a start short.
        if number == 1:
            self._flush()
        elif len(self._unsent) == 1:
            self._loop.call_soon(self._flush)

    def cancel(self, exchange: Exchange) -> None:
        if exchange.invocation.incoming and not exchange.invocation.upgrade:
            self._inputs.stop(exchange)
        if number := self._numbers.get(exchange):
            if stream := self._streams.get(number):
                stream.whole = None
            self._send_control(frames.CANCEL, number)

    def consumed(self, exchange: Exchange, size: int) -> None:
        number = self._numbers.get(exchange, frames.NO_CALL)
        if stream := self._streams.get(number):
            stream.owed += size
            if stream.owed >= STREAM_WINDOW // 4:
                self._send_control(frames.CREDIT, number, b"%d" % stream.owed)
                stream.credit, stream.owed = stream.credit + stream.owed, 0

    async def wind_down(self) -> None:
        self._send_control(frames.STOP, frames.NO_CALL)
        await asyncio.wait([self._closed], timeout=_WIND_DOWN_TIMEOUT)

    async def close(self, *, read_to_end: bool) -> None:
        await self._inputs.close()
        await self._tasks.cancel()
        if read_to_end:
            await asyncio.wait([self._closed], timeout=_READ_TO_END_TIMEOUT)
        self._transport.abort()

    # For the transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def pause_writing(self) -> None:
        self._inputs.writable.clear()

    def resume_writing(self) -> None:
        self._inputs.writable.set()

    def data_received(self, data: bytes) -> None:
        unsolicited = 0
        try:
            for kind, number, meta, body in self._decoder.feed(data):
                if kind == frames.REPLY and number in self._exchanges and not self._streams:
                    self._replied(number, meta, body)
                elif kind == frames.LOG:
                    unsolicited += 1
                    self._log(number, meta, body)
                elif kind == frames.LOADING:
                    unsolicited += 1
                    self._listener.began_loading()
                elif kind == frames.ROOM:
                    unsolicited += 1
                    self._listener.has_room()
                elif number == frames.NO_CALL:
                    self._load_ended(kind, meta, body)
                elif number in self._exchanges:
                    unsolicited += kind == frames.CHUNK and len(body) < _SMALL_CHUNK
                    self._progress(kind, number, meta, body)
                else:
                    raise FrameError("a frame for a call that it does not have")
        except FrameError as error:
            self._listener.broke(f"broke the protocol by sending {error}")
            self._transport.abort()
        if unsolicited:
            self._pacer.pause(self._transport, unsolicited / (len(self._exchanges) or 1))

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set_result(None)
        # On a local socket these mean that the peer died with bytes unread. Bytes are read in
        # order, so it never had the whole of the last frame.
        unread = self._local and isinstance(exc, ConnectionResetError | BrokenPipeError)
        missed = self._last_written if unread else None
        self._listener.broke()
        for number in (missed, *self._unsent):
            if number in self._exchanges:
                self._finish(number).undelivered()

    def _flush(self) -> None:
        unsent, transport = self._unsent, self._transport
        if not unsent or transport.is_closing():
            return
        self._pacer.allow(_FRAMES_FOR_EACH_SENT * len(unsent))
        transport.write(b"".join(unsent.values()))
        if transport.is_closing():
            # The write failed at once, so none of these calls went, and they stay unsent.
            self._last_written = None
        else:
            self._last_written = unsent.popitem()[0]
            unsent.clear()

    def _send_control(self, kind: int, number: int, meta: bytes = b"", body: bytes = b"") -> None:
        self._flush()
        self._pacer.allow(_FRAMES_FOR_EACH_SENT)
        if not self._transport.is_closing():
            self._last_written = None
            self._transport.write(frames.encode(kind, number, meta, body))

    def _log(self, number: int, meta: bytes, data: bytes) -> None:
        stream = "stderr" if meta == b"stderr" else "stdout"
        if meta == frames.PROMPT and (terminal := self._options.terminal):
            self._tasks.spawn(self._prompt(terminal, data), "read the terminal")
        elif exchange := self._exchanges.get(number):
            exchange.log(stream, data)
        elif number == frames.NO_CALL:
            self._listener.wrote(stream, data)
        else:
            self._listener.wrote_late(stream, data)

    async def _prompt(self, terminal: prompts.Terminal, prompt: bytes) -> None:
        line = await prompts.ask(terminal, prompt, self._exchanges.values())
        self._send_control(frames.INPUT, frames.NO_CALL, b"", line)

    def _load_ended(self, kind: int, meta: bytes, body: bytes) -> None:
        if self._loaded is None or kind not in (frames.LOADED, frames.FAILED):
            raise FrameError(f"a frame of kind {kind} for no call")
        failure = messages.parse_failure(meta, body) if kind == frames.FAILED else None
        with contextlib.suppress(asyncio.InvalidStateError):  # the load was cancelled
            if failure:
                self._loaded.set_exception(failure)
            else:
                self._loaded.set_result(meta)

    def _progress(self, kind: int, number: int, meta: bytes, body: bytes) -> None:
        if stream := self._streams.get(number):
            self._continue_stream(kind, number, stream, meta, body)
        elif kind == frames.REPLY:
            self._replied(number, meta, body)
        elif kind in (frames.STREAM, frames.LARGE_REPLY):
            stream = self._streams[number] = _Stream()
            try:
                exchange = self._exchanges[number]
                if kind == frames.STREAM:
                    exchange.begin_stream(*messages.parse_head(meta, exchange.invocation.upgrade))
                else:
                    self._begin_large_reply(number, stream, meta, body)
            except CallError as error:
                stream.failure = error
                self._send_control(frames.CANCEL, number)
        elif kind == frames.FAILED:
            failure = messages.parse_failure(meta)
            self._finish(number).fail(failure)
        elif kind == frames.WANT_INPUT and self._exchanges[number].invocation.incoming:
            self._pass_input(number)
        elif kind == frames.REFUSED and meta == frames.BUSY:
            self._finish(number).turned_away()
        elif kind == frames.REFUSED:
            # We never send more than it allows, so it has lost its function.
            self._listener.broke("no longer had its function loaded")
            self._finish(number).undelivered()
        else:
            raise FrameError(f"a frame of kind {kind} to answer a call")

    def _replied(self, number: int, meta: bytes, body: bytes) -> None:
        exchange = self._finish(number)
        try:
            status, headers = messages.parse_head(meta)
        except CallError as error:
            exchange.fail(error)
        else:
            exchange.reply(status, headers, body)

    def _begin_large_reply(self, number: int, stream: _Stream, meta: bytes, body: bytes) -> None:
        exchange = self._exchanges[number]
        size = stream.missing = messages.parse_size(body, self._limits.reply_size)
        status, headers = stream.head = messages.parse_head(meta)
        if (claim := exchange.invocation.claim) is None or claim.take(size):
            stream.whole, stream.credit = io.BytesIO(), size
        else:
            others = (each for each in headers if each[0].lower() != "content-length")
            exchange.begin_stream(status, (*others, ("Content-Length", str(size))))
        self._send_control(frames.CREDIT, number, b"%d" % stream.credit)

    def _continue_stream(
        self, kind: int, number: int, stream: _Stream, meta: bytes, body: bytes
    ) -> None:
        if kind == frames.CHUNK:
            if stream.credit <= 0 or len(body) > frames.LARGEST_CHUNK:
                raise FrameError("more of a stream than it had credit for")
            stream.credit -= len(body)
            if stream.missing is not None:
                stream.missing -= len(body)
            if stream.whole:
                stream.whole.write(body)
            elif stream.missing == 0:
                stream.last += body
            else:
                self._exchanges[number].chunk(body)
        elif kind == frames.WANT_INPUT:
            self._pass_input(number)
        elif kind not in (frames.END, frames.FAILED):
            raise FrameError(f"a frame of kind {kind} within a stream")
        else:
            self._end_stream(kind, number, stream, meta)

    def _end_stream(self, kind: int, number: int, stream: _Stream, meta: bytes) -> None:
        if failure := stream.failure or (kind == frames.FAILED and messages.parse_failure(meta)):
            self._finish(number).fail(failure)
        elif stream.missing:
            message = "the reply was not of the size that it promised"
            self._finish(number).fail(CallError(Reason.HANDLER_ERROR, message))
        elif stream.whole:
            exchange, whole = self._finish(number), stream.whole.getvalue()
            if claim := exchange.invocation.claim:
                claim.charge(-len(whole))  # the call counts it from here on
            exchange.reply(*stream.head, whole)
        else:
            exchange = self._finish(number)
            if stream.last:
                exchange.chunk(stream.last)
            exchange.end_stream()

    def _pass_input(self, number: int) -> None:
        """Sends one piece of input when asked, so that a caller cannot outrun the function."""
        send = partial(self._send_control, frames.INPUT, number, b"")
        self._inputs.pass_one(self._exchanges[number], send)

    def _finish(self, number: int) -> Exchange:
        exchange = self._exchanges.pop(number)
        del self._numbers[exchange]
        if self._streams:
            self._streams.pop(number, None)
        if exchange.invocation.incoming:
            self._inputs.forget(exchange)
        return exchange
