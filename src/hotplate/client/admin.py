"""Finds a server's admin port, and makes HTTP requests to it."""

import functools
import json
import os
import ssl
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from hotplate.client.errors import ClientReason, read_problem
from hotplate.client.workers import abortable
from hotplate.clients.trust import trusting
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import find_running_server

StrPath = str | os.PathLike[str]

READ_TIMEOUT = 90.0
_CONNECT_TIMEOUT = 30.0


class AdminClient:
    """The API under /api/v1/. Its methods raise `CallError`.

    Each request has a connection of its own, so threads share nothing, and no request meets a
    connection that the server has closed and would have to be sent again.
    """

    def __init__(
        self, url: str, token: str, ca: StrPath | None = None, certificate: str | None = None
    ) -> None:
        """`certificate` is the server's own, as named in its state folder."""
        self.url = (url if "//" in url else f"http://{url}").rstrip("/")
        self.token = token
        self._ca, self._certificate = ca, certificate

    @classmethod
    def find(
        cls, url: str | None, token: str | None, state_dir: StrPath | None, ca: StrPath | None
    ) -> "AdminClient":
        """Takes what is not given from the variables, and then from a server's state folder."""
        url = url or (None if state_dir else os.environ.get("HOTPLATE_URL"))
        state_dir = state_dir or os.environ.get("HOTPLATE_STATE_DIR")
        token = token or os.environ.get("HOTPLATE_TOKEN")
        certificate = None
        try:
            state = StateFolder(Path(state_dir)) if state_dir else None
            if not url:
                state = state or find_running_server()
                announced = state.server() or {}
                url, certificate = announced.get("admin_url"), announced.get("certificate")
            token = token or (state.token() if state else None)
        except OSError as error:
            message = f"cannot read {error.filename}: {error.strerror}"
            raise ClientReason.UNREACHABLE.error(message) from None
        except SetupError as error:
            raise ClientReason.UNREACHABLE.error(str(error)) from None
        if not url:
            message = f"no server is running with the state folder {state_dir}"
            raise ClientReason.UNREACHABLE.error(message)
        if not token or not (token := token.strip()).isprintable():
            message = "this needs the server's admin token: set HOTPLATE_TOKEN"
            raise CallError(Reason.UNAUTHORIZED, message)
        return cls(url, token, ca or os.environ.get("HOTPLATE_CA") or None, certificate)

    def get(self, *segments: str, **query: object) -> Any:
        return self.send("GET", *segments, body=b"", **query)

    def send(self, method: str, *segments: str, body: bytes = b"", **query: object) -> Any:
        """Returns the JSON reply. Only a GET is timed: a change may wait for calls to end."""
        timeout = READ_TIMEOUT if method == "GET" else None
        with self.open(method, target(*segments, **query), (), body, timeout) as response:
            return json.load(self.expect_json(response))

    def expect_json(self, response: HTTPResponse) -> HTTPResponse:
        if response.status != 200 or "json" not in response.headers.get("Content-Type", ""):
            raise self.unexpected(response.status)
        return response

    def unexpected(self, status: int) -> CallError:
        message = f"{self.url} answered {status}; is it an admin port?"
        return ClientReason.UNEXPECTED_REPLY.error(message)

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        headers: Iterable[tuple[str, str]] = (),
        body: bytes = b"",
        timeout: float | None = None,
    ) -> Iterator[HTTPResponse]:
        """Yields any response but a problem document. `timeout` is the longest silence."""
        with ExitStack() as stack:
            connection = stack.enter_context(closing(self._connect(timeout)))
            stack.enter_context(abortable(connection.sock))
            try:
                connection.putrequest(method, f"{urlsplit(self.url).path}/api/v1/{target}")
            except (ValueError, HTTPException) as error:
                raise ClientReason.UNREACHABLE.error(f"cannot reach {self.url}: {error}") from None
            own = ("Authorization", f"Bearer {self.token}"), ("Content-Length", str(len(body)))
            for name, value in (*own, *headers):
                connection.putheader(name, value.encode(errors="surrogateescape"))
            response = stack.enter_context(self._exchange(connection, body))
            try:
                if "Hotplate-Error" in response.headers:
                    raise read_problem(response)
                yield response
            except (HTTPException, ConnectionResetError, TimeoutError, ssl.SSLError):
                message = "the reply was cut off; `hotplate history` may say why"
                raise ClientReason.CONNECTION_LOST.error(message) from None

    def _connect(self, timeout: float | None) -> HTTPConnection:
        wait = min(timeout or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT)
        try:
            url = urlsplit(self.url)
            connection = (
                HTTPSConnection(url.netloc, timeout=wait, context=self._tls_context)
                if url.scheme == "https"
                else HTTPConnection(url.netloc, timeout=wait)
            )
            connection.connect()
        except (OSError, ValueError, HTTPException) as error:
            raise ClientReason.UNREACHABLE.error(f"cannot reach {self.url}: {error}") from None
        connection.sock.settimeout(timeout)
        return connection

    def _exchange(self, connection: HTTPConnection, body: bytes) -> HTTPResponse:
        try:
            # A refusal may come, and the connection close, before all of the body has gone.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.endheaders(body)
            return connection.getresponse()
        except ConnectionResetError:
            advice = "" if self.url.startswith("https") else ", or wants https://"
            message = f"the server at {self.url} has stopped{advice}"
        except (OSError, HTTPException) as error:
            message = f"no reply came from {self.url}: {error}"
        raise ClientReason.CONNECTION_LOST.error(message)

    @functools.cached_property
    def _tls_context(self) -> ssl.SSLContext:
        context = trusting(self._certificate or self._ca)
        if self._certificate:
            # The very certificate that the server has named, whatever host it was made out to.
            context.check_hostname = False
        return context


def target(*segments: str, **query: object) -> str:
    """A path and a query, escaped. Parameters that are None are left out."""
    path = "/".join(quote(each, safe="", errors="surrogateescape") for each in segments)
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='surrogateescape')}" if given else path
