"""Decodes a chunked body. h11 takes too long over each chunk of a reply that comes row by row."""

import h11
import httptools

_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
_MOST_FRAMING = 256 * 1024
"""Bytes in a row that hold none of the body, as in an endless trailer."""


class ChunkDecoder:
    def __init__(self) -> None:
        self.is_complete = False
        self.has_excess = False
        """Something came after the body's end."""
        self._pieces: list[bytes] = []
        self._framing = 0
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self._parser.feed_data(_HEAD)

    def feed(self, data: bytes) -> bytes:
        """Returns the part of the body that `data` holds. Raises `h11.RemoteProtocolError`."""
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as error:
            if not self.is_complete:
                raise h11.RemoteProtocolError(str(error)) from None
            self.has_excess = True
        body = b"".join(self._pieces)
        self._pieces.clear()
        self._framing = 0 if body else self._framing + len(data)
        if self._framing > _MOST_FRAMING:
            raise h11.RemoteProtocolError("a chunk's header or the trailer is too long")
        return body

    # For the parser

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ValueError("a second message")  # which stops the parser

    def on_message_complete(self) -> None:
        self.is_complete = True
