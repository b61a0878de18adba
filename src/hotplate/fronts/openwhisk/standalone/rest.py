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
NO_ROUTE = "The requested resource could not be found."
RESERVED = "Request defines parameters that are not allowed (e.g., reserved properties)."
UNAUTHORIZED = "The supplied authentication is invalid"
NO_LOGIN = "The resource requires authentication, which was not supplied with the request"
NOT_ADMITTED = "Authentication is possible but has failed or not yet been provided."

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
        raise malformed(name, f"'{text}' is not a valid Boolean value")
    return text.lower() in _YES


def number(query: Mapping[str, str], name: str, default: int, problem: str) -> int:
    """A whole number. `problem` is the error for anything else, with `{}` for what was given."""
    text = query.get(name) or str(default)
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise malformed(name, problem.format(text))
    return int(text)


def page(query: Mapping[str, str], collection: str) -> tuple[int, int]:
    """The page that a query asks for: a limit, and how many to skip."""
    problem = f"The value '{{}}' is not an integer for {collection}."
    limit, skip = number(query, "limit", _USUAL_LIMIT, problem), number(query, "skip", 0, problem)
    if not 0 <= limit <= _MOST_LISTED:
        bound = f"in the range of 0 to {_MOST_LISTED}"
        raise malformed("limit", f"The value '{limit}' is not {bound} for {collection}.")
    if skip < 0:
        bound = "greater than or equal to 0"
        raise malformed("skip", f"The value '{skip}' is not {bound} for {collection}.")
    return limit or _MOST_LISTED, skip


def malformed(parameter: str, problem: str) -> RestError:
    return RestError(400, f"The query parameter '{parameter}' was malformed:\n{problem}")


def is_action_name(parts: list[str]) -> bool:
    return len(parts) <= 2 and all(map(_NAME.fullmatch, parts))


def action_name(parts: list[str]) -> str:
    """An action's name from a path's parts, with its package, which need not exist."""
    if len(parts) > 2:
        raise RestError(404, NO_ROUTE)
    if not is_action_name(parts):
        raise RestError(400, "The name of the entity contains illegal characters.")
    return "/".join(parts[1:] if parts[:-1] == ["default"] else parts)
