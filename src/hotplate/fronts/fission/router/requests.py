"""The path and the headers with which the router passes a request on to a function."""

import random
import re
from urllib.parse import quote, unquote_to_bytes

from hotplate.fronts.fission.gateway import RoutedRequest
from hotplate.fronts.fission.reconciler import CallTarget
from hotplate.web.request import Request
from hotplate.web.responses import header_lines

HOST = b"Host", b"127.0.0.1:8888"
SECURITY_HEADERS = {"X-Content-Type-Options": "nosniff", "Vary": "Origin"}

_SECURITY_LINES = header_lines(SECURITY_HEADERS.items())
_NOT_ENCODED_BY_GO = "$&+,/:;=@"
_PLAIN_PATH = re.compile(rf"[\w.~{_NOT_ENCODED_BY_GO}-]*", re.ASCII)
_ENCODED_PATH = re.compile(rf"[\w.~{_NOT_ENCODED_BY_GO}!'()*\[\]%-]*", re.ASCII)
_REQUEST_ID = re.compile(r"[!-~]{1,192}")
_INVALID_IN_A_HEADER = re.compile(r"^ | $|[\x00-\x1f\x7f]")
_SET_BY_US = (
    *(b"x-fission-function-", b"x-fission-params-", b"x-fission-full-url"),
    *(b"x-fission-request-id", b"x-fission-auth-", b"x-forwarded-for"),
)
_UUID_BITS, _UUID_MASK = 0x4000_8000 << 48, ~(0xF000_C000 << 48)


def routed(request: Request, target: CallTarget, path: str, pattern: str | None) -> RoutedRequest:
    given = request.fields
    request_id = request.header(b"x-fission-request-id")
    if not request_id or not _REQUEST_ID.fullmatch(request_id):
        request_id = new_request_id()
    callers = request.remote
    if b"x-forwarded-for" in given:
        callers = ", ".join([*request.headers.getall("X-Forwarded-For"), callers])
    headers = [
        each
        for each in request.raw_headers
        if (name := each[0].lower()) != b"host" and not name.startswith(_SET_BY_US)
    ]
    whole, mark, query = request.target.partition("?")
    full_url = encoded(whole) + mark + query
    headers += target.headers
    headers += (
        HOST,
        (b"X-Fission-Full-Url", full_url.encode(errors="surrogateescape")),
        (b"X-Fission-Request-ID", request_id.encode()),
        (b"X-Forwarded-For", callers.encode(errors="surrogateescape")),
    )
    if b"forwarded" not in given and b"x-forwarded-host" not in given:
        host = given.get(b"host", b"")
        headers += (b"X-Forwarded-Host", host), (b"Forwarded", b"host=%b;" % host)
    lines = f"X-Fission-Request-ID: {request_id}\r\n{_SECURITY_LINES}"
    return RoutedRequest(target, path, headers, request_id, pattern, lines)


def new_request_id() -> str:
    """A UUID, in a third of the time that `uuid4` takes. It need not be unguessable."""
    digits = f"{random.getrandbits(128) & _UUID_MASK | _UUID_BITS:032x}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def parameter(found: tuple[str, str]) -> tuple[bytes, bytes]:
    name, value = found
    value = _INVALID_IN_A_HEADER.sub(lambda match: quote(match[0]), value)
    return f"X-Fission-Params-{name}".encode(), value.encode(errors="surrogateescape")


def has_a_bad_escape(raw: str) -> bool:
    return "%" in raw and bool(re.search(r"%(?![0-9A-Fa-f]{2})", raw))


def encoded(raw: str) -> str:
    """A path as Go gives it encoded: as it was sent, unless that left out an escape."""
    return raw if _ENCODED_PATH.fullmatch(raw) else quote(_decoded(raw), _NOT_ENCODED_BY_GO)


def without_prefix(raw: str, prefix: str) -> str:
    """The rest of a path. Fission cuts the decoded path, so `%2F` in the rest becomes a slash."""
    if _PLAIN_PATH.fullmatch(raw):
        rest = raw.removeprefix(prefix)
    elif (path := _decoded(raw)).startswith(start := prefix.encode()):
        rest = quote(path.removeprefix(start), _NOT_ENCODED_BY_GO)
    else:  # a prefix with variables is not removed
        rest = encoded(raw)
    return rest if rest.startswith("/") else f"/{rest}"


def _decoded(raw: str) -> bytes:
    return unquote_to_bytes(raw.encode(errors="surrogateescape"))
