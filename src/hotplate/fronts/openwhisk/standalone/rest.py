"""What the routes share: errors, queries and names."""

import re
import secrets
from collections.abc import Mapping
from typing import Any

import msgspec
from aiohttp import web

from hotplate.fronts.openwhisk.message import whole_characters

NAMESPACE = "guest"
NOT_FOUND = "The requested resource does not exist."
RESERVED = "Request defines parameters that are not allowed (e.g., reserved properties)."
UNAUTHORIZED = "The supplied authentication is invalid"

_NAME = re.compile(r"\w|\w[\w@ .&-]{0,254}[\w@.&-]", re.ASCII)
_USUAL_LIMIT, _MOST_LISTED = 30, 200
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "")


class RestError(Exception):
    def __init__(self, status: int, text: str) -> None:
        self.status, self.text = status, text

    def response(self) -> web.Response:
        return reply({"error": self.text, "code": secrets.token_hex(16)}, self.status)


def unsupported(what: str) -> RestError:
    text = f"{what} not supported: hotplate has actions, activations and web actions."
    return RestError(501, text)


def reply(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json", headers=headers)


def decoded(body: bytes, kind: Any) -> Any:
    try:
        body = whole_characters(body.removeprefix(b"\xef\xbb\xbf").strip())
        return msgspec.json.decode(body or b"{}", type=kind)
    except (ValueError, RecursionError) as error:
        raise RestError(400, f"The request content was malformed:\n{error}") from None


def is_set(query: Mapping[str, str], name: str, *, usually: bool = False) -> bool:
    if (text := query.get(name)) is None:
        return usually
    if text.lower() not in (*_YES, *_NO):
        problem = f"'{text}' is not a valid Boolean value"
        raise RestError(400, f"The query parameter '{name}' was malformed:\n{problem}")
    return text.lower() in _YES


def number(query: Mapping[str, str], name: str, default: int, most: int = 2**53) -> int:
    text = query.get(name) or str(default)
    if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) > most:
        raise RestError(400, f"The value '{text}' is not in the range of 0 to {most} for {name}.")
    return int(text)


def page(query: Mapping[str, str]) -> tuple[int, int]:
    """The page that a query asks for: a limit, and how many to skip."""
    limit = number(query, "limit", _USUAL_LIMIT, _MOST_LISTED) or _MOST_LISTED
    return limit, number(query, "skip", 0)


def action_name(parts: list[str]) -> str:
    """An action's name from a path's parts, with its package, which need not exist."""
    if len(parts) > 2 or not all(map(_NAME.fullmatch, parts)):
        raise RestError(400, "The name of the entity contains illegal characters.")
    return "/".join(parts[1:] if parts[:-1] == ["default"] else parts)
