"""A container's output, from its attach stream. The engine itself keeps none."""

import asyncio
import contextlib
import struct
from collections.abc import Callable

import aiohttp

from hotplate.backends.docker.api import Api, DockerError

_HEADER = struct.Struct(">BxxxI")
_KEPT_UNHEARD = 16 * 1024
_ENCODINGS = ("Transfer-Encoding", "Content-Encoding")


class Demultiplexer:
    """Takes the stream in any pieces. It never holds back more than a header."""

    def __init__(self, emit: Callable[[str, bytes], None]) -> None:
        self._emit = emit
        self._header = b""
        self._stream = "stdout"
        self._left = 0

    def feed(self, data: bytes) -> None:
        data, self._header, start = self._header + data, b"", 0
        while start < len(data):
            if self._left:
                piece = data[start : start + self._left]
                self._left -= len(piece)
                start += len(piece)
                self._emit(self._stream, piece)
            elif len(data) - start < _HEADER.size:
                self._header = data[start:]
                return
            else:
                descriptor, self._left = _HEADER.unpack_from(data, start)
                self._stream = "stdout" if descriptor == 1 else "stderr"
                start += _HEADER.size


class _Shortcut(asyncio.Protocol):
    """Takes bytes from the socket. Through aiohttp's reader, a line costs half as much again."""

    def __init__(self, feed: Callable[[bytes], None], usual: asyncio.BaseProtocol) -> None:
        self._feed, self._usual = feed, usual

    @classmethod
    def take(cls, response: aiohttp.ClientResponse, feed: Callable[[bytes], None]) -> None:
        """Unless a proxy has encoded the stream. Either way the response ends as usual."""
        transport = response.connection.transport if response.connection else None
        if transport and not any(each in response.headers for each in _ENCODINGS):
            feed(response.content.read_nowait())
            transport.set_protocol(cls(feed, transport.get_protocol()))

    def data_received(self, data: bytes) -> None:
        self._feed(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._usual.connection_lost(exc)


class Attachment:
    """Until somebody listens, the end of the output is kept, to explain a failed start."""

    def __init__(self) -> None:
        self.reading: asyncio.Task[None] | None = None
        self.unheard = b""
        self._listener: Callable[[str, bytes], None] | None = None

    async def attach(self, api: Api, container: str) -> asyncio.Task[None]:
        """Returns once nothing can be missed. The task ends with the container or the engine."""
        stack = contextlib.AsyncExitStack()
        asked = api.stream(
            "POST", f"containers/{container}/attach", stream=True, stdout=True, stderr=True
        )
        response = await stack.enter_async_context(asked)
        feed = Demultiplexer(self._wrote).feed
        _Shortcut.take(response, feed)

        async def read() -> None:
            with contextlib.suppress(DockerError):
                async with stack:
                    while data := await response.content.readany():
                        feed(data)

        self.reading = asyncio.create_task(read(), name=f"output of {container}")
        return self.reading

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
