"""Which headers cross the proxy, and how a request is framed."""

import re
from urllib.parse import quote

import h11

from hotplate.model.invocation import Headers, Invocation, RawHeaders

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization"),
    *(b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
}
_PRINTABLE = bytes(range(33, 127))
_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def end_to_end(headers: RawHeaders) -> list[tuple[bytes, bytes]]:
    named = {
        token.strip().lower()
        for name, value in headers
        if name.lower() == b"connection"
        for token in value.split(b",")
    }
    # A caller must not be able to strip what the proxy itself has said about it.
    dropped = _HOP_BY_HOP | {name for name in named if not name.startswith(b"x-forwarded-")}
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def request_head(invocation: Invocation, call_id: str) -> h11.Request:
    """Raises `h11.LocalProtocolError` for a request that HTTP/1.1 cannot carry."""
    given = end_to_end(invocation.headers)
    known = {name.lower(): value for name, value in given}
    own = (b"content-length", b"expect", b"hotplate-id")
    headers = [(name, value) for name, value in given if name.lower() not in own]
    headers.append((b"Hotplate-Id", call_id.encode()))
    if b"host" not in known:
        headers.append((b"Host", b"localhost"))
    length = known.get(b"content-length")
    if invocation.upgrade:
        headers += (b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")
    elif invocation.incoming:
        framing = (b"Content-Length", length) if length else (b"Transfer-Encoding", b"chunked")
        headers.append(framing)
    elif invocation.body or length or invocation.method in ("POST", "PUT", "PATCH"):
        headers.append((b"Content-Length", b"%d" % len(invocation.body)))
    target = f"{invocation.path}?{invocation.query}" if invocation.query else invocation.path
    escaped = quote(target, _PRINTABLE, errors="surrogateescape")
    return h11.Request(method=invocation.method, target=escaped, headers=headers)


def reply_headers(response: h11.Response | h11.InformationalResponse) -> Headers:
    raw = response.headers.raw_items()
    chunked = any(name.lower() == b"transfer-encoding" for name, _ in raw)
    return tuple(
        (name.decode(), _CONTROLS.sub("", value.decode(errors="surrogateescape")))
        for name, value in end_to_end(raw)
        if not (chunked and name.lower() == b"content-length")
    )
