"""Protocols that stand between a transport and a server's own protocol."""

import asyncio
from typing import cast

from hotplate.web.writer import ReplyWriter

_SLICE = 1024
_MOST_LINES = 2048
"""The most lines that are parsed in one go, since a body in tiny chunks costs by the chunk."""


class _Wrapper(asyncio.Protocol):
    """Passes everything on."""

    def __init__(self, inner: asyncio.BaseProtocol) -> None:
        self._inner = cast(asyncio.Protocol, inner)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        self._inner.connection_lost(error)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


class InSlices(_Wrapper):
    """Keeps a parser from holding the event loop for long."""

    _unparsed = b""
    _inner_reads = True
    """Whether the inner protocol wants more. It pauses and resumes the same transport."""

    def data_received(self, data: bytes) -> None:
        if self._unparsed:  # the inner protocol has resumed, or TLS has passed on more
            self._unparsed += data
        elif len(data) > 2 * _MOST_LINES and data.count(b"\r\n") > _MOST_LINES:
            self._unparsed, self._inner_reads = data, True
            self._pass_a_slice()
        else:
            self._inner.data_received(data)

    def _pass_a_slice(self) -> None:
        transport = self._transport
        if transport.is_closing():
            return
        data, self._unparsed = self._unparsed[:_SLICE], self._unparsed[_SLICE:]
        if self._inner_reads:
            transport.resume_reading()
        self._inner.data_received(data)
        if self._unparsed and not transport.is_closing():
            self._inner_reads = transport.is_reading()
            transport.pause_reading()
            asyncio.get_running_loop().call_soon(self._pass_a_slice)


class Takeover(_Wrapper):
    """Writes a connection's last reply, in place of the server that has read the request."""

    def __init__(self, transport: asyncio.Transport | None) -> None:
        """Raises `ConnectionError`."""
        if transport is None or transport.is_closing():
            raise ConnectionResetError
        super().__init__(transport.get_protocol())
        self.writer = ReplyWriter(transport)
        transport.set_protocol(self)

    def connection_lost(self, error: Exception | None) -> None:
        self.writer.wake()
        super().connection_lost(error)

    def resume_writing(self) -> None:
        self.writer.wake()
        super().resume_writing()
