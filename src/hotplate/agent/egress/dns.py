"""The little of DNS messages (RFC 1035) that a forwarder reads. Bad ones raise `ValueError`."""

from __future__ import annotations

import ipaddress
import re
import struct
from typing import NamedTuple

from .policy import Address

PORT = 53
SERVER_FAILURE, NO_SUCH_NAME = 2, 3

_HEADER = struct.Struct("!6H")
_RECORD = struct.Struct("!HHIH")
_REPLY, _OPERATION, _RECURSION_WANTED, _RECURSION_OFFERED = 0x8000, 0x7800, 0x0100, 0x0080
_POINTER = 0xC0
_ADDRESS_SIZES = {1: 4, 28: 16}
_LABEL = re.compile(rb"[A-Za-z0-9_-]{1,63}")
_LONGEST_NAME = 253


class Question(NamedTuple):
    name: str
    kind: int
    end: int
    """Where it ends in the message."""


def question_of(message: bytes) -> Question:
    if len(message) <= _HEADER.size:
        raise ValueError("it is cut short")
    _, flags, questions, *_ = _HEADER.unpack_from(message)
    if flags & _OPERATION or questions != 1:
        raise ValueError("it is not one plain question")
    labels, at = [], _HEADER.size
    while at < len(message) and (size := message[at]):
        labels.append(message[at + 1 : at + 1 + size])
        at += 1 + size
    name = b".".join(labels)
    if at + 5 > len(message) or len(name) > _LONGEST_NAME or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("it has no host's name")
    return Question(name.decode().lower(), int.from_bytes(message[at + 1 : at + 3], "big"), at + 5)


def addresses_in(reply: bytes) -> list[Address]:
    """The addresses among a reply's answers, as far as it is whole."""
    found, at = [], question_of(reply).end
    for _ in range(_HEADER.unpack_from(reply)[3]):
        while at < len(reply) and 0 < reply[at] < _POINTER:
            at += 1 + reply[at]
        at += 2 if reply[at : at + 1] > b"\0" else 1
        if at + _RECORD.size > len(reply):
            break
        kind, _, _, size = _RECORD.unpack_from(reply, at)
        at += _RECORD.size + size
        if _ADDRESS_SIZES.get(kind) == size and at <= len(reply):
            found.append(ipaddress.ip_address(reply[at - size : at]))
    return found


def error_reply(query: bytes, code: int) -> bytes:
    number, flags, *_ = _HEADER.unpack_from(query)
    flags = _REPLY | flags & _RECURSION_WANTED | _RECURSION_OFFERED | code
    return _HEADER.pack(number, flags, 1, 0, 0, 0) + query[_HEADER.size : question_of(query).end]


def with_length(message: bytes) -> bytes:
    """A message as TCP carries it."""
    return len(message).to_bytes(2, "big") + message
