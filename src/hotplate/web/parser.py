"""Turns a connection's bytes into requests, with httptools. It does no I/O.

httptools refuses most malformed requests. This adds the limits, and refuses the rest of what a
proxy in front could frame or route in another way.
"""

from collections import deque

import httptools

from hotplate.model.budget import NEGLIGIBLE
from hotplate.web.parsed_request import ParsedRequest

LONGEST_LINE = 16 * 1024
MOST_HEADERS = 128

_MOST_UNREAD = 256 * 1024
_SINGLE_HEADERS = {
    *(b"content-length", b"content-location", b"content-range", b"content-type", b"etag", b"host"),
    *(b"max-forwards", b"server", b"transfer-encoding", b"user-agent"),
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
        self._headers: list[tuple[bytes, bytes]] = []
        """Those of the head that is being read, or the trailers of a body."""
        self._feeding = 0
        self._fed = 0
        """At least as many bytes as have come since the last head or piece of a body."""
        self._skipped_framing = b""

    @property
    def is_between_requests(self) -> bool:
        return not (self.requests or self.receiving or self._target or self.error or self.is_held)

    def wants_data(self) -> bool:
        if self.error or self.is_held:
            return False
        return self.receiving.unread < _MOST_UNREAD if self.receiving else not self.requests

    def feed(self, data: bytes | memoryview) -> int:
        """Returns how much it has used, which is less only if the rest is to be fed again."""
        assert self._parser is not None
        self._feeding = len(data)
        self._fed += self._feeding
        try:
            self._parser.feed_data(data)
            if not (self._target or self.receiving):
                self._fed = 0
            elif self._fed > LONGEST_LINE or len(self._headers) > MOST_HEADERS:
                self._check_unfinished()
        except httptools.HttpParserUpgrade as upgrade:
            self._resume_skipped_body()
            return int(upgrade.args[0])
        except httptools.HttpParserCallbackError as error:
            if not isinstance(error.__context__, _Refusal):
                raise
            self._fail(str(error.__context__))
        except (httptools.HttpParserError, _Refusal) as error:
            self._fail(str(error))
        return self._feeding

    def close(self) -> None:
        """Drops what has been parsed, and the cycle that would keep it until a collection."""
        self._fail("the connection has closed")
        self._parser = None
        self.requests.clear()

    # For httptools

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        if not self.receiving:
            self.receiving = self._new_request()
            self.requests.append(self.receiving)
        self._target, self._headers, self._fed = b"", [], self._feeding

    def on_body(self, data: bytes) -> None:
        assert self.receiving is not None
        self._fed = self._feeding
        self.receiving.feed(data)

    def on_message_complete(self) -> None:
        if self._headers:  # trailers, which must not pass for headers
            self._check_size()
            self._headers = []
        if not self._skipped_framing:
            assert self.receiving is not None
            self.receiving.end()
            self.receiving = None

    def _new_request(self) -> ParsedRequest:
        parser, headers, request = self._parser, self._headers, ParsedRequest()
        assert parser is not None
        is_small = self._fed <= NEGLIGIBLE and len(headers) <= MOST_HEADERS
        request.head_size = 0 if is_small else self._check_size()
        request.raw_headers = headers
        request.fields = fields = {}
        for name, value in headers:
            if (name := name.lower()) not in fields:
                fields[name] = value
            elif name in _SINGLE_HEADERS:
                raise _Refusal(f"it has two {name.decode().title()} headers")
        request.method = parser.get_method().decode()
        target = self._target.decode("utf-8", "surrogateescape")
        if target[:1] != "/" or "#" in target:
            target = _origin_form(request.method, target)
        request.target = target
        request.path, _, request.query = target.partition("?")
        version = parser.get_http_version()
        request.is_http_1_0 = version == "1.0"
        if version != "1.1" or b"host" not in fields or b"transfer-encoding" in fields:
            _check_head(version, fields)
        request.keep_alive = parser.should_keep_alive()
        request.wants_websocket = parser.should_upgrade() and self._upgrades(request)
        return request

    def _check_size(self) -> int:
        """Returns the size of what has been reported of a head."""
        if len(self._headers) > MOST_HEADERS:
            raise _Refusal(f"it has more than {MOST_HEADERS} headers")
        lengths = [len(self._target), *(len(part) for each in self._headers for part in each)]
        if max(lengths) > LONGEST_LINE:
            raise _Refusal(_LINE_TOO_LONG)
        return sum(lengths)

    def _check_unfinished(self) -> None:
        # httptools reports a header only once the next has begun, and holds any amount until then.
        if self._fed - self._feeding - self._check_size() > 3 * LONGEST_LINE:
            raise _Refusal(_LINE_TOO_LONG)

    def _upgrades(self, request: ParsedRequest) -> bool:
        """Whether a request with `Upgrade` is for a WebSocket. Any other is served as usual."""
        if request.method == "CONNECT":
            raise _Refusal("this server is not a proxy")
        if request.content_length:
            self._skipped_framing = b"Content-Length: %d" % request.content_length
        elif b"transfer-encoding" in request.fields:
            self._skipped_framing = b"Transfer-Encoding: chunked"
        elif request.method == "GET" and request.header(b"upgrade").lower() == "websocket":
            self.is_held = True
        return self.is_held

    def _resume_skipped_body(self) -> None:
        """Has the body read that httptools skips after `Upgrade`, as in a request for h2c.

        It would take that body for the next request. So a new parser is given a head with the same
        framing, which is ignored because a request is being received.
        """
        if framing := self._skipped_framing:
            self._skipped_framing = b""
            self._parser = httptools.HttpRequestParser(self)
            self._parser.feed_data(b"POST / HTTP/1.1\r\n%b\r\n\r\n" % framing)

    def _fail(self, cause: str) -> None:
        self.error = cause
        if request := self.receiving:
            self.receiving = None
            request.fail()
            if self.requests and self.requests[-1] is request:
                self.requests.pop()


def _check_head(version: str, fields: dict[bytes, bytes]) -> None:
    if version not in ("1.0", "1.1"):
        raise _Refusal("only HTTP/1.0 and HTTP/1.1 are served")
    if version == "1.1" and b"host" not in fields:
        raise _Refusal("it has no Host header")
    if (coding := fields.get(b"transfer-encoding")) is None:
        return
    if version == "1.0":
        raise _Refusal("HTTP/1.0 has no Transfer-Encoding")
    if coding.lower() != b"chunked":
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
