"""The frames that the server and an agent exchange: see docs/contributing/agent-protocol.md.

A frame is a header (kind, call number, two lengths), a small `meta` part and a body of raw bytes.
"""

from __future__ import annotations

import struct

HEADER = struct.Struct("!BIII")
_HEADER_SIZE, _pack, _unpack = HEADER.size, HEADER.pack, HEADER.unpack_from

# From the server
LOAD = 1
CALL = 2
CANCEL = 3
CREDIT = 4
INPUT = 5
STOP = 6
RPC = 7
STREAMED_CALL = 8
CALLS = (CALL, STREAMED_CALL)

# From the agent
LOADED = 16
REPLY = 17
STREAM = 18
CHUNK = 19
END = 20
FAILED = 21
REFUSED = 22
LOG = 23
LOADING = 24
WANT_INPUT = 25
ROOM = 26
LARGE_REPLY = 27

TAKES_INPUT = b"input"
"""The meta part of LOADED, if the agent knows STREAMED_CALL."""
BUSY = b"busy"
"""The meta part of a refusal, if other servers' calls have taken every slot."""
PROMPT = b"prompt"
"""The meta part of a LOG frame that asks for a line from the terminal."""
NO_EXECUTABLE = b"no executable"
"""The body of a FAILED frame, if the function's program is missing or not executable."""
DELETED = ".hotplate-deleted"
"""The member of a build's zip that names what it deleted, with a NUL between names."""

NO_CALL = 0
LARGEST_CHUNK = 64 * 1024
LARGEST_META = 1024 * 1024

Frame = tuple[int, int, bytes, bytes]
"""Kind, call number, meta and body."""


class FrameError(Exception):
    """The peer sent something that the protocol does not allow."""


def encode(kind: int, call: int, meta: bytes = b"", body: bytes = b"") -> bytes:
    return b"".join((_pack(kind, call, len(meta), len(body)), meta, body))


class Decoder:
    def __init__(self, largest_body: int = 2**32) -> None:
        self._largest_body = largest_body
        self._parts: list[bytes] = []
        self._missing = 0

    def feed(self, data: bytes) -> list[Frame]:
        """The frames that `data` completes. An oversized one is refused from its header alone."""
        if self._parts:
            self._parts.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return []
            data = b"".join(self._parts)
            self._parts = []
        frames = []
        start, size = 0, len(data)
        while start < size:
            end = meta = start + _HEADER_SIZE
            if end <= size:
                kind, call, meta_size, body_size = _unpack(data, start)
                if meta_size > LARGEST_META or body_size > self._largest_body:
                    raise FrameError(f"a frame of {meta_size + body_size} bytes")
                body = meta + meta_size
                end = body + body_size
            if end > size:
                self._parts, self._missing = [data[start:]], end - size
                break
            frames.append((kind, call, data[meta:body], data[body:end]))
            start = end
        return frames
