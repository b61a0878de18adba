"""Calls a WSGI application (PEP 3333), and gives back what a handler would."""

from __future__ import annotations

import functools
import io
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Callable
from urllib.parse import unquote

from .failures import Failure
from .jobs import CallJob
from .request import WebRequest
from .wsgi_input import StreamedBody, UnknownLength

_LARGEST_BUFFERED = 64 * 1024


class _Body(Iterator[bytes]):
    """A reply's body. A generator's `finally` would not run if it were closed unstarted."""

    def __init__(self, chunks: Iterable[bytes], ahead: list[bytes]) -> None:
        self.ahead = ahead
        self.close = getattr(chunks, "close", lambda: None)
        self._chunks = iter(chunks)

    def read_ahead(self) -> bool:
        chunk = next(self._chunks, None)
        if chunk:
            self.ahead.append(chunk)
        return chunk is not None

    def __next__(self) -> bytes:
        while not self.ahead:
            if not self.read_ahead() and not self.ahead:
                raise StopIteration
        return self.ahead.pop(0)


def call(app: Callable[..., Iterable[bytes]], job: CallJob) -> tuple[Any, int, Any]:
    head: list[Any] = []
    written: list[bytes] = []
    sent = False

    def start_response(status: str, headers: Any, exc_info: Any = None) -> Callable[[bytes], None]:
        if exc_info and sent:
            raise exc_info[1].with_traceback(exc_info[2])
        head[:] = int(status[:3]), [(name, _encoded(value)) for name, value in headers]
        return written.append

    body = _Body(app(_environ(job), start_response), written)
    try:
        # The head may come as late as the first bytes.
        more = True
        while more and not body.ahead:
            more = body.read_ahead()
        if not head:
            raise Failure("the application never called start_response")
        sent, (status, headers) = True, head
        if more and not _is_short(headers):
            return body, status, headers
        while more:
            more = body.read_ahead()
        data = b"".join(body.ahead)
    except BaseException:
        body.close()
        raise
    body.close()
    return data or None, status, headers


def _is_short(headers: list[tuple[str, Any]]) -> bool:
    for name, value in headers:
        if name.lower() == "content-length":
            return str(value).isdecimal() and int(value) <= _LARGEST_BUFFERED
    return False


def _encoded(value: object) -> object:
    """A header's bytes, which WSGI gives as Latin-1. Text that cannot be that goes as UTF-8."""
    text = value if isinstance(value, str) and not value.isascii() else ""
    return text.encode("latin-1") if text and max(text) <= "\xff" else value


@functools.lru_cache(128)
def _key_for(header: bytes) -> str | None:
    if b"_" in header:  # X_Forwarded_For must not pass for X-Forwarded-For
        return None
    name = header.decode().upper().replace("-", "_")
    return name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"


def _environ(job: CallJob) -> dict[str, Any]:
    request = WebRequest(job.meta)
    environ: dict[str, Any] = {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": unquote(request.raw_root.decode("latin-1"), "latin-1"),
        "PATH_INFO": unquote(request.raw_path.decode("latin-1"), "latin-1"),
        "QUERY_STRING": request.raw_query.decode("latin-1"),
        "SERVER_NAME": request.server[0],
        "SERVER_PORT": str(request.server[1]),
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": request.client,
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "https" if request.secure else "http",
        "wsgi.input": io.BytesIO(job.body),
        "wsgi.input_terminated": True,
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
    }
    for name, raw_value in request.headers:
        if key := _key_for(name):
            value = raw_value.decode("latin-1")
            if key in environ:
                value = environ[key] + ("; " if key == "HTTP_COOKIE" else ",") + value
            environ[key] = value
    if job.has_streamed_body:
        length = UnknownLength()
        length.body = StreamedBody(job)
        environ["wsgi.input"] = io.BufferedReader(length.body)
        environ.setdefault("CONTENT_LENGTH", length)
    elif job.body:
        environ["CONTENT_LENGTH"] = str(len(job.body))
    return environ
