"""Decides what to tell a browser whose page is on another origin, as the Fetch standard has it."""

import functools
import re
from collections.abc import Mapping

from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Headers
from hotplate.model.web import ANY, CorsPolicy
from hotplate.web.request import Request
from hotplate.web.responses import header_lines

_OWN_HEADERS = (
    *("Hotplate-Id", "Hotplate-Error", "Hotplate-Sandbox", "Hotplate-Start", "Server-Timing"),
    *("Location", "Preference-Applied", "Retry-After", "WWW-Authenticate"),
)
"""A page may always read these, which it needs for hotplate's errors and background calls."""
_SAFE_METHODS = ("GET", "HEAD", "POST")
"""A browser sends these whatever a preflight's answer lists."""
_VARY = "Vary: Origin\r\n"
_PREFLIGHT_VARY = "Vary: Origin, Access-Control-Request-Method, Access-Control-Request-Headers\r\n"


def is_preflight(method: str, headers: Mapping[str, str]) -> bool:
    if method != "OPTIONS":
        return False
    return bool(headers.get("Origin") and headers.get("Access-Control-Request-Method"))


def asks_preflight(request: Request) -> bool:
    """Like `is_preflight`, without converting the headers of any other request."""
    return request.method == "OPTIONS" and is_preflight(request.method, request.headers)


def without_cors(headers: Headers) -> Headers:
    return tuple(each for each in headers if not each[0].lower().startswith("access-control-"))


def cors_lines(values: Mapping[str, str]) -> str:
    """The `Access-Control-` headers with these ends to their names. Empty ones are left out."""
    return header_lines((f"Access-Control-{name}", text) for name, text in values.items() if text)


def allows_origin(policy: CorsPolicy, origin: str) -> bool:
    return ANY in policy.origins or bool(_pattern(policy.origins).fullmatch(origin))


def reply_lines(policy: CorsPolicy, origin: str) -> str:
    """The headers for any answer but a preflight's. They are never empty."""
    if not allows_origin(policy, origin):
        return _VARY
    exposed = ", ".join((*_OWN_HEADERS, *policy.expose))
    return _VARY + cors_lines(_grant(policy, origin) | {"Expose-Headers": exposed})


def preflight_lines(policy: CorsPolicy, headers: Mapping[str, str]) -> str:
    """The headers that allow what a preflight asks for. Raises `CallError` to refuse it."""
    origin, method = headers["Origin"], headers["Access-Control-Request-Method"]
    asked = headers.get("Access-Control-Request-Headers", "")
    if not (method + asked).isascii():
        raise CallError(Reason.BAD_REQUEST, "the names of methods and headers must be ASCII")
    if not allows_origin(policy, origin):
        raise _refusal("origins", origin)
    if ANY not in policy.methods and method not in (*policy.methods, *_SAFE_METHODS):
        raise _refusal("methods", method)
    if ANY not in policy.headers:
        allowed = {"", *map(str.lower, policy.headers)}
        if others := {name.strip().lower() for name in asked.split(",")} - allowed:
            raise _refusal("headers", min(others))
    # What was asked for is named, since to a browser `*` covers neither credentials nor a token.
    values = {
        "Allow-Methods": method if ANY in policy.methods else ", ".join(policy.methods),
        "Allow-Headers": asked if ANY in policy.headers else ", ".join(policy.headers),
        "Max-Age": str(int(policy.max_age)),
    }
    return _PREFLIGHT_VARY + cors_lines(_grant(policy, origin) | values)


def _grant(policy: CorsPolicy, origin: str) -> dict[str, str]:
    return {
        "Allow-Origin": ANY if ANY in policy.origins else origin,
        "Allow-Credentials": "true" if policy.credentials else "",
    }


def _refusal(key: str, asked: str) -> CallError:
    return CallError(Reason.FORBIDDEN, f"{asked[:200]!r} is not among the {key} that cors allows")


@functools.lru_cache(256)
def _pattern(origins: tuple[str, ...]) -> re.Pattern[str]:
    either = "|".join(map(re.escape, origins))
    either = either.replace(r"\*\.", r"(?:[a-z0-9_-]+\.)+").replace(r":\*", r"(?::[0-9]+)?")
    return re.compile(either)
