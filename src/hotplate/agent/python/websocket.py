"""The server's side of the WebSocket protocol (RFC 6455), without extensions and without I/O."""

from __future__ import annotations

import binascii
import struct

TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10

_CONTINUATION = 0
_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_LENGTHS = {126: struct.Struct("!H"), 127: struct.Struct("!Q")}


class Violation(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


def accept_key(key: str) -> str:
    import hashlib  # here, so that no other sandbox pays for OpenSSL

    digest = hashlib.sha1((key + _GUID).encode(), usedforsecurity=False).digest()
    return binascii.b2a_base64(digest, newline=False).decode()


def encode(opcode: int, data: bytes) -> bytes:
    if len(data) < 126:
        return bytes((0x80 | opcode, len(data))) + data
    marker = 126 if len(data) < 2**16 else 127
    return bytes((0x80 | opcode, marker)) + _LENGTHS[marker].pack(len(data)) + data


class MessageDecoder:
    def __init__(self, largest_message: int) -> None:
        self.unread = bytearray()
        self._largest = largest_message
        self._opcode = _CONTINUATION
        self._fragments = bytearray()

    def next_message(self) -> tuple[int, bytes] | None:
        """The next whole message or control frame in `unread`."""
        while frame := self._next_frame():
            final, opcode, data = frame
            if opcode in (CLOSE, PING, PONG) and final:
                return opcode, data
            expected = (_CONTINUATION,) if self._opcode else (TEXT, BINARY)
            if opcode not in expected:
                raise Violation(1002)
            self._opcode = self._opcode or opcode
            self._fragments += data
            if final:
                message = self._opcode, bytes(self._fragments)
                self._opcode, self._fragments = _CONTINUATION, bytearray()
                return message
        return None

    def _next_frame(self) -> tuple[bool, int, bytes] | None:
        unread = self.unread
        if len(unread) < 2:
            return None
        if unread[0] & 0x70 or not unread[1] & 0x80:
            raise Violation(1002)
        size, start = unread[1] & 0x7F, 2
        if length := _LENGTHS.get(size):
            if len(unread) < start + length.size:
                return None
            size, start = length.unpack_from(unread, start)[0], start + length.size
        if size + len(self._fragments) > self._largest:
            raise Violation(1009)
        end = start + 4 + size
        if len(unread) < end:
            return None
        mask = (unread[start : start + 4] * (size // 4 + 1))[:size]
        plain = int.from_bytes(unread[start + 4 : end], "big") ^ int.from_bytes(mask, "big")
        frame = bool(unread[0] & 0x80), unread[0] & 0x0F, plain.to_bytes(size, "big")
        del unread[:end]
        return frame
