"""A container's output, from its attach stream. The daemon itself keeps none."""

import asyncio
import contextlib
import struct
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter

from hotplate.aio.pacing import Pacer
from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.backends.sandbox import OutputRelay

_HEADER = struct.Struct(">BxxxI")
_BYTES_PER_READ = 16 * 1024
_READS_PER_CALL = 4


class Demultiplexer:
    """Splits an attach stream, fed in any pieces, by stream. It buffers at most a header."""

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


class AttachStream(OutputRelay):
    def __init__(self) -> None:
        super().__init__()
        self.reading: asyncio.Task[None] | None = None
        self._pacer = Pacer()

    @property
    def has_ended(self) -> bool:
        return bool(self.reading and self.reading.done())

    async def attach(self, api: DockerApi, container: str) -> asyncio.Task[None]:
        """Returns, once no output can be missed, a task that ends when the stream does."""
        stack = contextlib.AsyncExitStack()
        path = f"containers/{container}/attach"
        asked = api.stream("POST", path, stream=True, stdout=True, stderr=True)
        response = await stack.enter_async_context(asked)
        demultiplexer = Demultiplexer(self.write)

        async def read() -> None:
            with contextlib.suppress(DockerError):
                async with stack:
                    while data := await response.content.readany():
                        demultiplexer.feed(data)
                        # Meanwhile aiohttp fills its buffer, and then stops reading the socket.
                        await self._pacer.wait(1 + len(data) // _BYTES_PER_READ)

        self.reading = asyncio.create_task(read(), name=f"output of {container}")
        return self.reading

    def expect(self) -> None:
        """Allows some more reads after a call, so that a line or two for each is not a flood."""
        self._pacer.allow(_READS_PER_CALL)

    async def close(self, timeout: float) -> None:
        if self.reading:
            await asyncio.wait([self.reading], timeout=timeout)
            self.reading.cancel()
            await asyncio.wait([self.reading])
