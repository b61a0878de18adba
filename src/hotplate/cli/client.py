"""A client of a running server's admin API."""

import http.client
import json
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from hotplate.cli.options import FILE, PATH, group, setting
from hotplate.model.errors import SetupError
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import find_running_server
from hotplate.terminal import printable

_TIMEOUT = 90.0


server_flags = group(
    setting("--state-dir", type=PATH, help="The server's state folder. By default it is found."),
    setting("--url", help="The server's admin address, in place of --state-dir."),
    setting("--token", help="The admin token. As a variable it stays out of process lists."),
    setting("--ca", type=FILE, help="A PEM file that vouches for an https --url."),
)


class Client:
    def __init__(
        self, state_dir: Path | None, url: str | None, token: str | None, ca: Path | None = None
    ) -> None:
        state = StateFolder(state_dir) if state_dir else None if url else find_running_server()
        self._authority, self._certificate = ca, None
        try:
            if state and not url:
                announced = state.server() or {}
                url, self._certificate = announced.get("admin_url"), announced.get("certificate")
            token = token or (state.token() if state else None)
        except OSError as error:
            raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
        if not url:
            raise SetupError(f"no server is running with the state folder {state_dir}")
        if not token or not (token := token.strip()).isprintable():
            raise SetupError("this needs the server's admin token: set HOTPLATE_TOKEN")
        self._url = url if "//" in url else f"http://{url}"
        self._authorization = f"Bearer {token}"

    def get(self, resource: str, **query: object) -> Any:
        return self.send("GET", with_query(resource, **query))

    def send(self, method: str, resource: str, body: bytes = b"") -> Any:
        """Only reading is timed: a change may wait for a deploy, or for calls to end."""
        timeout = _TIMEOUT if method == "GET" else None
        with self.request(method, resource, (), body, timeout) as response:
            self.expect_json(response)
            return json.load(response)

    def expect_json(self, response: http.client.HTTPResponse) -> None:
        if response.status != 200 or "json" not in response.headers.get("Content-Type", ""):
            raise SetupError(f"{self._url} answered {response.status}; is it an admin port?")

    @contextmanager
    def request(
        self,
        method: str,
        target: str,
        headers: Sequence[tuple[str, str]] = (),
        body: bytes = b"",
        timeout: float | None = _TIMEOUT,
    ) -> Iterator[http.client.HTTPResponse]:
        """Raises `SetupError` for a problem document, and if the server cannot be reached."""
        try:
            url = urlsplit(self._url)
            connection = (
                http.client.HTTPSConnection(url.netloc, timeout=timeout, context=self._trust())
                if url.scheme == "https"
                else http.client.HTTPConnection(url.netloc, timeout=timeout)
            )
            connection.putrequest(method, f"{url.path.rstrip('/')}/api/v1/{target}")
            own = ("Authorization", self._authorization), ("Content-Length", str(len(body)))
            for name, value in (*own, *headers):
                connection.putheader(name, value.encode(errors="surrogateescape"))
            # A refusal may come, and the connection close, before all of the body has gone.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.endheaders(body)
            response = connection.getresponse()
        except http.client.RemoteDisconnected:
            advice = "" if self._url.startswith("https") else ", or wants https://"
            raise SetupError(f"the server at {self._url} has stopped{advice}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise SetupError(f"cannot reach {self._url}: {error}") from None
        try:
            if response.headers.get("Hotplate-Error"):
                raise SetupError(_explain(json.loads(response.read() or b"{}"), response))
            yield response
        except (http.client.HTTPException, ConnectionResetError, TimeoutError):
            raise SetupError("the reply was cut off; `hotplate history` may say why") from None
        finally:
            connection.close()

    def _trust(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self._certificate or self._authority)
        if self._certificate:
            # The very certificate that the server has named, whatever host it was made out to.
            context.check_hostname = False
            context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


def with_query(resource: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{resource}?{urlencode(given, errors='surrogateescape')}"


def segment(name: str) -> str:
    return quote(name, safe="", errors="surrogateescape")


def _explain(problem: dict[str, str], response: http.client.HTTPResponse) -> str:
    message = f"{response.headers['Hotplate-Error']}: {problem.get('detail', response.reason)}"
    if "functions are at" in message:
        return "that is the function port; --url takes the admin port"
    if problem.get("fault") == "function" and "id" in problem:
        return f"{printable(message)}\nFor more: hotplate history {problem['id']}"
    return printable(message)
