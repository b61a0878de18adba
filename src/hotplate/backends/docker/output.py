"""A container's output, from its attach stream. The engine itself keeps none."""

import asyncio
import contextlib
import struct
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter

import aiohttp

from hotplate.aio.pacing import Pacer
from hotplate.backends.docker.api import Api, DockerError

_HEADER = struct.Struct(">BxxxI")
_KEPT_UNHEARD = 16 * 1024
_BYTES_LIKE_A_READ = 16 * 1024
_READS_FOR_A_CALL = 4
_ENCODINGS = ("Transfer-Encoding", "Content-Encoding")


class Demultiplexer:
    """Takes the stream in any pieces. It never holds back more than a header."""

    def __init__(self, emit: Callable[[str, bytes], None]) -> None:
        self._emit = emit
        self._header = b""
        self._stream = "stdout"
        self._left = 0

    def feed(self, data: bytes) -> None:
        """Neighbouring frames of one stream are passed on as one."""
        for stream, pieces in groupby(self._split(data), itemgetter(0)):
            self._emit(stream, b"".join(piece for _, piece in pieces))

    def _split(self, data: bytes) -> Iterator[tuple[str, bytes]]:
        data, self._header, start = self._header + data, b"", 0
        while start < len(data):
            if self._left:
                piece = data[start : start + self._left]
                self._left -= len(piece)
                start += len(piece)
                yield self._stream, piece
            elif len(data) - start < _HEADER.size:
                self._header = data[start:]
                return
            else:
                descriptor, self._left = _HEADER.unpack_from(data, start)
                self._stream = "stdout" if descriptor == 1 else "stderr"
                start += _HEADER.size


class _Shortcut(asyncio.Protocol):
    """Takes bytes from the socket. Through aiohttp's reader, a line costs half as much again."""

    def __init__(self, feed: Callable[[bytes], float], transport: asyncio.Transport) -> None:
        """`feed` returns the seconds for which to leave the socket unread."""
        self._feed, self._transport, self._usual = feed, transport, transport.get_protocol()

    @classmethod
    def take(cls, response: aiohttp.ClientResponse, feed: Callable[[bytes], float]) -> None:
        """Unless a proxy has encoded the stream. Either way the response ends as usual."""
        transport = response.connection.transport if response.connection else None
        if transport and not any(each in response.headers for each in _ENCODINGS):
            feed(response.content.read_nowait())
            transport.set_protocol(cls(feed, transport))

    def data_received(self, data: bytes) -> None:
        if delay := self._feed(data):
            self._transport.pause_reading()
            asyncio.get_running_loop().call_later(delay, self._read_on)

    def connection_lost(self, exc: Exception | None) -> None:
        self._usual.connection_lost(exc)

    def _read_on(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()


class Attachment:
    """Until somebody listens, the end of the output is kept, to explain a failed start."""

    def __init__(self) -> None:
        self.reading: asyncio.Task[None] | None = None
        self.unheard = b""
        self._pacer = Pacer()
        self._listener: Callable[[str, bytes], None] | None = None

    @property
    def has_ended(self) -> bool:
        return bool(self.reading and self.reading.done())

    async def attach(self, api: Api, container: str) -> asyncio.Task[None]:
        """Returns once nothing can be missed. The task ends with the container or the engine."""
        stack = contextlib.AsyncExitStack()
        asked = api.stream(
            "POST", f"containers/{container}/attach", stream=True, stdout=True, stderr=True
        )
        response = await stack.enter_async_context(asked)
        demultiplexer = Demultiplexer(self._wrote)

        def feed(data: bytes) -> float:
            demultiplexer.feed(data)
            return self._pacer.count(1 + len(data) // _BYTES_LIKE_A_READ)

        _Shortcut.take(response, feed)

        async def read() -> None:
            with contextlib.suppress(DockerError):
                async with stack:
                    while data := await response.content.readany():
                        delay = feed(data)
                        await asyncio.sleep(delay)

        self.reading = asyncio.create_task(read(), name=f"output of {container}")
        return self.reading

    def expect(self) -> None:
        """A call has ended. So a line or two for each call is never taken for a flood."""
        self._pacer.allow(_READS_FOR_A_CALL)

    def listen(self, listener: Callable[[str, bytes], None]) -> None:
        self._listener = listener
        if self.unheard:
            listener("stderr", self.unheard)

    async def close(self, patience: float) -> None:
        if self.reading:
            await asyncio.wait([self.reading], timeout=patience)
            self.reading.cancel()
            await asyncio.wait([self.reading])

    def _wrote(self, stream: str, data: bytes) -> None:
        if self._listener:
            self._listener(stream, data)
        else:
            self.unheard = (self.unheard + data)[-_KEPT_UNHEARD:]
