"""An activation message, and the parameters in it."""

import base64
import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Meta, Raw, Struct

from hotplate.fronts.openwhisk.dialects import Dialect

EMPTY = Raw(b"{}")

Fields = dict[str, Raw]
decode_fields = msgspec.json.Decoder(Fields).decode

_Name = Annotated[str, Meta(min_length=1, max_length=1024)]
_ESCAPE = re.compile(
    rb"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE | re.DOTALL
)


def whole_characters(json: bytes) -> bytes:
    """Replaces half a character, which JavaScript's `slice` leaves and our parser refuses."""
    if b"\\ud" not in json and b"\\uD" not in json:
        return json
    return _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], json)


class KeyValue(Struct):
    key: str
    value: Any = None
    init: bool | None = None


class ActionName(Struct):
    path: _Name
    name: _Name
    version: str | None = None
    binding: str | None = None

    def __str__(self) -> str:
        return f"{self.path}/{self.name}"


class Namespace(Struct):
    name: _Name
    annotations: list[KeyValue] | None = None


class User(Struct):
    namespace: Namespace
    subject: str = ""
    authkey: dict[str, Any] | None = None
    limits: dict[str, Any] | None = None


class ControllerId(Struct, rename="camel"):
    as_string: Annotated[str, Meta(pattern=r"^[a-zA-Z0-9._-]{1,128}\Z")]


class Message(Struct, rename="camel"):
    transid: list[Any]
    action: ActionName
    user: User
    activation_id: str
    root_controller_index: ControllerId | None = None
    revision: str | None = None
    blocking: bool = False
    content: Raw = EMPTY
    init_args: list[str] | None = None
    locked_args: dict[str, str] | None = None
    cause: str | None = None
    trace_context: dict[str, str] | None = None

    def __post_init__(self) -> None:
        match self.transid:
            case [str(), int(start), *_] if 0 <= start < 2**53:
                pass
            case _:
                raise ValueError("its transid must begin with an id and a time")
        if not re.fullmatch(r"[\w-]{1,64}", self.activation_id, re.ASCII):
            raise ValueError("its activationId is not valid")

    @property
    def started(self) -> float:
        return float(self.transid[1] / 1000)

    def limit(self, name: str) -> Any:
        return (self.user.limits or {}).get(name)


class Undecryptable(Exception):
    pass


_decode = msgspec.json.Decoder(Message).decode


def parse_message(data: bytes) -> Message:
    """Decodes an activation message. Raises `ValueError`."""
    try:
        return _decode(whole_characters(data))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class Parameters(Struct):
    for_run: Raw | Fields
    for_init: Fields

    @classmethod
    def of(cls, message: Message, dialect: Dialect, keys: Mapping[str, bytes]) -> "Parameters":
        """Decrypts parameters, and parts those of /init from /run's. Raises `Undecryptable`."""
        opening = bytes(memoryview(message.content)[:1])
        if opening != b"{":
            return cls(message.content if opening == b"[" and dialect.takes_arrays else EMPTY, {})
        if not message.init_args and not message.locked_args:
            return cls(message.content, {})
        try:
            fields = decode_fields(message.content)
        except ValueError:
            raise Undecryptable("the parameters' names are not valid text") from None
        for name, key in (message.locked_args or {}).items():
            if name in fields and (key in keys or not dialect.passes_unknown_keys):
                fields[name] = _decrypt(name, fields[name], key, keys)
        return cls(fields, {n: fields.pop(n) for n in message.init_args or () if n in fields})


def _decrypt(name: str, locked: Raw, key: str, keys: Mapping[str, bytes]) -> Raw:
    if key not in keys:
        raise Undecryptable(f"there is no key named {key!r}")
    try:
        data = base64.b64decode(msgspec.json.decode(locked, type=str), validate=True)
        start = 4 + int.from_bytes(data[:4])
        plain = AESGCM(keys[key]).decrypt(data[4:start], data[start:], None)
        return msgspec.json.decode(plain, type=Raw)
    except (ValueError, InvalidTag, RecursionError):
        raise Undecryptable(f"the key {key!r} does not open the parameter {name!r}") from None
