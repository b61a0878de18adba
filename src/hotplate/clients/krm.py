"""The messages of Porch's `FunctionEvaluator` and of gRPC's health service.

They have only strings and bytes, so they are encoded here: the wrapper and the probe run in
functions' images, where protobuf would double their size and their time to start.
"""

from collections.abc import Iterable
from typing import NamedTuple

SERVICE = "evaluator.FunctionEvaluator"
EVALUATE = f"/{SERVICE}/EvaluateFunction"
HEALTH = "grpc.health.v1.Health"
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"

RUNNER_PORT, WRAPPER_PORT = 9445, 9446
USUAL_SIZE_LIMIT = 6 * 1024 * 1024

Metadata = Iterable[tuple[str, object]]

_LONGEST_STATUS = 16 * 1024 * 1024
_VARINT, _DELIMITED, _WIDTHS = 0, 2, {1: 8, 5: 4}


class Request(NamedTuple):
    resource_list: bytes
    image: str
    tag: str = ""
    exec_path: str = ""

    def encode(self) -> bytes:
        return encode(self.resource_list, *(each.encode() for each in self[1:]))

    @classmethod
    def decode(cls, message: bytes) -> "Request":
        """Reads a request from its protobuf encoding. Raises `ValueError`."""
        resource_list, *texts = decode(message, 4)
        return cls(resource_list, *(each.decode() for each in texts))


def channel_options(size_limit: int) -> list[tuple[str, int]]:
    """Options for gRPC. A status may hold all of a function's stderr, far over the default."""
    return [
        ("grpc.max_receive_message_length", size_limit),
        ("grpc.max_metadata_size", _LONGEST_STATUS),
        ("grpc.absolute_max_metadata_size", _LONGEST_STATUS),
        ("grpc.enable_http_proxy", 0),
        ("grpc.so_reuseport", 0),
    ]


def encode(*fields: bytes) -> bytes:
    """A protobuf message that has these fields, numbered from 1."""
    parts = []
    for number, value in enumerate(fields, 1):
        if value:
            parts += [_varint(number << 3 | _DELIMITED), _varint(len(value)), value]
    return b"".join(parts)


def decode(message: bytes, count: int) -> list[bytes]:
    """The first `count` fields of a protobuf message. Raises `ValueError`."""
    fields, position = [b""] * count, 0
    while position < len(message):
        key, position = _read_varint(message, position)
        if key & 7 == _VARINT:
            position = _read_varint(message, position)[1]
        elif key & 7 == _DELIMITED:
            size, position = _read_varint(message, position)
            if 1 <= key >> 3 <= count:
                fields[(key >> 3) - 1] = message[position : position + size]
            position += size
        else:
            position += _WIDTHS.get(key & 7, len(message) + 1)
    if position > len(message):
        raise ValueError("the message is not valid protobuf")
    return fields


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _read_varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for offset, byte in enumerate(message[start : start + 10]):
        value |= (byte & 127) << 7 * offset
        if byte < 128:
            return value, start + offset + 1
    raise ValueError("the message is not valid protobuf")
