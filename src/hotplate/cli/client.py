"""A client of a running server's admin API."""

import http.client
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from hotplate.cli.state_location import find_running_server
from hotplate.cli.terminal import printable
from hotplate.model.errors import SetupError
from hotplate.store.state_folder import StateFolder

_TIMEOUT = 90.0


class Client:
    def __init__(self, state_dir: Path | None, url: str | None, token: str | None) -> None:
        state = StateFolder(state_dir) if state_dir else None if url else find_running_server()
        try:
            if state and not url:
                url = (state.server() or {}).get("admin_url")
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
        given = urlencode({name: value for name, value in query.items() if value is not None})
        with self.request("GET", f"{resource}?{given}") as response:
            if response.status != 200 or "json" not in response.headers.get("Content-Type", ""):
                raise SetupError(f"{self._url} answered {response.status}; is it an admin port?")
            return json.load(response)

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
            kind = (
                http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
            )
            connection = kind(url.netloc, timeout=timeout)
            has_host = any(name.lower() == "host" for name, _ in headers)
            connection.putrequest(method, f"{url.path.rstrip('/')}/api/v1/{target}", has_host)
            own = ("Authorization", self._authorization), ("Content-Length", str(len(body)))
            for name, value in (*own, *headers):
                connection.putheader(name, value.encode(errors="surrogateescape"))
            connection.endheaders(body)
            response = connection.getresponse()
        except http.client.RemoteDisconnected:
            raise SetupError(f"the server at {self._url} has stopped") from None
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


def _explain(problem: dict[str, str], response: http.client.HTTPResponse) -> str:
    message = f"{response.headers['Hotplate-Error']}: {problem.get('detail', response.reason)}"
    if "functions are at" in message:
        return "that is the function port; --url takes the admin port"
    if problem.get("fault") == "function" and "id" in problem:
        return f"{printable(message)}\nFor more: hotplate history {problem['id']}"
    return printable(message)
