"""The contents of frames. Whatever comes from an agent is untrusted."""

import functools
import json
import re
from typing import cast

import msgspec

from hotplate.agent.frames import NO_EXECUTABLE, FrameError
from hotplate.engine.load_request import load_request as load_request
from hotplate.engine.runtime import Exchange
from hotplate.model.errors import CallError, NoExecutableError, Reason
from hotplate.model.invocation import Headers

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udc7f\udd00-\udfff]")
_LARGEST_HEAD = 64 * 1024
_LARGEST_CACHED_HEAD = 512

# An agent may blame its function or the caller's input, but never the platform.
_AGENT_REASONS = {
    Reason.BAD_REQUEST,
    Reason.CRASHED,
    Reason.HANDLER_ERROR,
    Reason.OUT_OF_MEMORY,
    Reason.LOAD_FAILED,
}

_join_header = b":".join

_Head = tuple[int, Headers]
_decode_plain_head = msgspec.json.Decoder(_Head).decode
_decode_failure = msgspec.json.Decoder(tuple[Reason, str, str]).decode


def call_meta(exchange: Exchange) -> bytes:
    call, deadline = exchange.invocation, int(exchange.deadline * 1000)
    fields = f"{exchange.id}\n{deadline}\n{call.method}\n{call.path}\n{call.query}"
    return b"\n".join([fields.encode("utf-8", "surrogateescape"), *map(_join_header, call.headers)])


def parse_head(meta: bytes, may_upgrade: bool = False) -> tuple[int, Headers]:
    """A reply's status and headers. Raises `CallError` if the function got them wrong."""
    parse = _parse_common_head if len(meta) <= _LARGEST_CACHED_HEAD else _parse_head
    return parse(meta, may_upgrade)


def _parse_head(meta: bytes, may_upgrade: bool) -> tuple[int, Headers]:
    if len(meta) > _LARGEST_HEAD:
        raise CallError(Reason.HANDLER_ERROR, f"the reply's headers are over {_LARGEST_HEAD} bytes")
    try:
        status, headers = _decode_head(meta)
    except (ValueError, RecursionError) as error:
        raise CallError(Reason.HANDLER_ERROR, f"the reply's head is not valid: {error}") from None
    if not (200 <= status <= 599 or (status == 101 and may_upgrade)):
        raise CallError(Reason.HANDLER_ERROR, f"the status must be from 200 to 599, not {status}")
    for name, value in headers:
        if not _HEADER_NAME.fullmatch(name) or _NOT_IN_A_HEADER.search(value):
            message = f"the reply's header {name!r} has a character that HTTP does not allow"
            raise CallError(Reason.HANDLER_ERROR, message)
    return status, headers


def _decode_head(meta: bytes) -> _Head:
    if b"\\udc" in meta:  # a byte that is not UTF-8, whose escape msgspec's parser refuses
        return cast(_Head, msgspec.convert(json.loads(meta), _Head))
    return _decode_plain_head(meta)


_parse_common_head = functools.lru_cache(256)(_parse_head)


def parse_size(body: bytes, largest: int) -> int:
    if not (len(body) < 20 and body.isdigit() and 0 < int(body) <= largest):
        raise FrameError("a reply of a size that it may not have")
    return int(body)


def parse_failure(meta: bytes, body: bytes = b"") -> CallError:
    try:
        reason, message, detail = _decode_failure(meta)
    except ValueError as error:
        raise FrameError(f"a failure that cannot be read: {error}") from None
    kind = NoExecutableError if body == NO_EXECUTABLE else CallError
    return kind(reason if reason in _AGENT_REASONS else Reason.HANDLER_ERROR, message, detail)
