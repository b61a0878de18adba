"""Turns a connection's bytes into requests, with httptools. It does no I/O.

httptools refuses most malformed requests. This adds the limits, and refuses the rest of what a
proxy in front could frame or route in another way.
"""

from collections import deque

import httptools
from multidict import CIMultiDict

from hotplate.web.parsed_request import ParsedRequest

LONGEST_LINE = 16 * 1024
MOST_HEADERS = 128

_SINGLE_HEADERS = {
    *("content-length", "content-location", "content-range", "content-type", "etag", "host"),
    *("max-forwards", "server", "transfer-encoding", "user-agent"),
}
_LINE_TOO_LONG = f"a line is longer than {LONGEST_LINE} bytes"


class _Refusal(Exception):
    pass


class RequestParser:
    def __init__(self) -> None:
        self.requests: deque[ParsedRequest] = deque()
        """Those whose head is complete, for the connection to take."""
        self.receiving: ParsedRequest | None = None
        """The request whose body is not complete."""
        self.error = ""
        """What is wrong with the bytes after `requests`. Nothing more may be fed then."""
        self.is_held = False
        """Whether a request asks for a WebSocket, so that what follows may not be HTTP."""
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._target = b""
        self._raw_headers: list[tuple[bytes, bytes]] = []
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._fields = 0
        """Counts a request's headers and trailers."""
        self._unreported = 0
        """Bytes fed since the last callback, which httptools may be holding."""
        self._skipped_framing = b""

    def feed(self, data: bytes | memoryview) -> int:
        """Returns how much it has used, which is less only if the rest is to be fed again."""
        assert self._parser is not None
        self._unreported += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._resume_skipped_body()
            return int(upgrade.args[0])
        except httptools.HttpParserCallbackError as error:
            if not isinstance(error.__context__, _Refusal):
                raise
            self._fail(str(error.__context__))
        except httptools.HttpParserError as error:
            self._fail(str(error))
        else:
            # A header is reported only once the next has begun, so two lines may be held.
            if self._unreported > 3 * LONGEST_LINE:
                self._fail(_LINE_TOO_LONG)
        return len(data)

    def close(self) -> None:
        """Drops what has been parsed, and the cycle that would keep it until a collection."""
        self._fail("the connection has closed")
        self._parser = None
        self.requests.clear()

    # For httptools

    def on_url(self, piece: bytes) -> None:
        if not self.receiving:
            self._target += piece
            if len(self._target) > LONGEST_LINE:
                raise _Refusal(_LINE_TOO_LONG)

    def on_header(self, raw_name: bytes, value: bytes) -> None:
        self._unreported = 0
        self._fields += 1
        if self._fields > MOST_HEADERS:
            raise _Refusal(f"it has more than {MOST_HEADERS} headers")
        if len(raw_name) + len(value) > LONGEST_LINE:
            raise _Refusal(_LINE_TOO_LONG)
        if self.receiving:  # a trailer, which must not pass for a header
            return
        name, value = raw_name.decode(), value.rstrip(b" \t")
        if name in self._headers and name.lower() in _SINGLE_HEADERS:
            raise _Refusal(f"it has two {name} headers")
        self._raw_headers.append((raw_name, value))
        self._headers.add(name, value.decode("utf-8", "surrogateescape"))

    def on_headers_complete(self) -> None:
        if self.receiving:
            return
        parser, headers, request = self._parser, self._headers, ParsedRequest()
        assert parser is not None
        request.headers, request.raw_headers = headers, self._raw_headers
        request.method = parser.get_method().decode()
        target = self._target.decode("utf-8", "surrogateescape")
        if not target.startswith("/") or "#" in target:
            target = _origin_form(request.method, target)
        request.target = target
        request.path, _, request.query = target.partition("?")
        version = parser.get_http_version()
        request.is_http_1_0 = version == "1.0"
        if version != "1.1" or "Host" not in headers or "Transfer-Encoding" in headers:
            _check_head(version, headers)
        length = headers.get("Content-Length")
        request.content_length = None if length is None else int(length.lstrip("0") or 0)
        request.keep_alive = parser.should_keep_alive()
        request.wants_websocket = parser.should_upgrade() and self._upgrades(request)
        self._target, self._raw_headers, self._headers = b"", [], CIMultiDict()
        self.receiving = request
        self.requests.append(request)

    def on_body(self, data: bytes) -> None:
        assert self.receiving is not None
        self._unreported = 0
        self.receiving.feed(data)

    def on_message_complete(self) -> None:
        if not self._skipped_framing:
            assert self.receiving is not None
            self.receiving.end()
            self.receiving = None
            self._fields = self._unreported = 0

    def _upgrades(self, request: ParsedRequest) -> bool:
        """Whether a request with `Upgrade` is for a WebSocket. Any other is served as usual."""
        if request.method == "CONNECT":
            raise _Refusal("this server is not a proxy")
        if request.content_length:
            self._skipped_framing = b"Content-Length: %d" % request.content_length
        elif "Transfer-Encoding" in request.headers:
            self._skipped_framing = b"Transfer-Encoding: chunked"
        elif request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket":
            self.is_held = True
        return self.is_held

    def _resume_skipped_body(self) -> None:
        """Has the body read that httptools skips after `Upgrade`, as in a request for h2c.

        It would take that body for the next request. So a new parser is given a head with the same
        framing, which the callbacks ignore because a request is being received.
        """
        if framing := self._skipped_framing:
            self._skipped_framing, self._fields = b"", 0
            self._parser = httptools.HttpRequestParser(self)
            self._parser.feed_data(b"POST / HTTP/1.1\r\n%b\r\n\r\n" % framing)

    def _fail(self, cause: str) -> None:
        self.error = cause
        if request := self.receiving:
            self.receiving = None
            request.fail()
            if self.requests and self.requests[-1] is request:
                self.requests.pop()


def _check_head(version: str, headers: CIMultiDict[str]) -> None:
    if version not in ("1.0", "1.1"):
        raise _Refusal("only HTTP/1.0 and HTTP/1.1 are served")
    if version == "1.1" and "Host" not in headers:
        raise _Refusal("it has no Host header")
    if (coding := headers.get("Transfer-Encoding")) is None:
        return
    if version == "1.0":
        raise _Refusal("HTTP/1.0 has no Transfer-Encoding")
    if coding.lower() != "chunked":
        raise _Refusal("Transfer-Encoding can only be chunked")


def _origin_form(method: str, target: str) -> str:
    """The path and the query of a target that has more, such as a host or a fragment."""
    target = target.partition("#")[0]
    if target.startswith("/") or (method, target) == ("OPTIONS", "*"):
        return target
    _, is_absolute, rest = target.partition("://")
    if not is_absolute or not rest or rest[0] in "/?":
        raise _Refusal("its target is neither a path nor a URL")
    before_query, mark, query = rest.partition("?")
    return f"/{before_query.partition('/')[2]}{mark}{query}"
