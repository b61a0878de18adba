"""A server that takes over from another, and callers that notice any call that fails."""

import collections
import http.client
import threading
from urllib.parse import urlsplit

from tests.support.server import Server
from tests.support.waiting import TIMEOUT


class Successor(Server):
    """`files` are laid over the earlier server's project. It has a log of its own."""

    def __init__(self, earlier, files=None, *flags, **more):
        self.home = getattr(earlier, "home", earlier.state.parent)
        folder = self.home / f"successor-{len(list(self.home.glob('successor-*')))}"
        folder.mkdir()
        (folder / "project").symlink_to(earlier.project.resolve())
        (folder / "state").symlink_to(earlier.state.resolve())
        flags = ("--takeover", "--state-dir", earlier.state.resolve(), *flags)
        if namespace := getattr(earlier, "namespace", None):
            self.namespace, flags = namespace, (*flags, *namespace.flags)
        more = {"path": earlier.project.resolve(), "backend": earlier.backend} | more
        super().__init__(folder, files or {}, *flags, **more)


def connect(url):
    return http.client.HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT)


def get(connection, path, headers=None):
    """The status, the Connection header and the body. http.client never sends a request again."""
    connection.request("GET", path, headers=headers or {})
    with connection.getresponse() as response:
        return response.status, response.headers["Connection"], response.read()


class Caller(threading.Thread):
    """Calls for the length of a `with` block, and counts each status, body and exception."""

    def __init__(self, url, path, *, keep_alive=True, pause=0.005):
        super().__init__()
        self.outcomes = collections.Counter()
        self._url, self._path, self._keep_alive, self._pause = url, path, keep_alive, pause
        self._done = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self.join()

    def run(self):
        connection = connect(self._url)
        while not self._done.wait(self._pause):
            try:
                status, _, body = get(connection, self._path)
                self.outcomes[status, body] += 1
            except (OSError, http.client.HTTPException) as error:
                self.outcomes[type(error).__name__, b""] += 1
                connection.close()
            if not self._keep_alive:
                connection.close()
        connection.close()
