"""The state folder. docs/architecture.md describes its format."""

import contextlib
import fcntl
import json
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hotplate.model.errors import SetupError

FORMAT = 1

_MARKER = "hotplate-format"
_OURS = ("snapshots", "sandboxes", "records.db", "token", "key", "server.json")
_DATABASES = ("records.db", "openwhisk.db", "deploys.db", "secrets.db", "background.db")
_ALSO_OURS = (
    *(name + ending for name in _DATABASES for ending in ("", "-wal", "-shm")),
    *("dependency-sets", "image-cache", "openwhisk-key", "uploads", "learned", "preloads.json"),
)


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.absolute()
        self.snapshots = path / "snapshots"
        self.sandboxes = path / "sandboxes"
        self.dependency_sets = path / "dependency-sets"
        self.image_cache = path / "image-cache"
        self.learned = path / "learned"
        self.preloads = path / "preloads.json"
        self.records = path / "records.db"
        self.deploys = path / "deploys.db"
        self.uploads = path / "uploads"
        self.secrets = path / "secrets.db"
        self.background = path / "background.db"
        self.documents = path / "openwhisk.db"

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        """Makes the folder if need be, and keeps other servers out of it."""
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            marker = self._open_marker()
        except OSError as error:
            message = f"cannot use the state folder {self.path}: {error.strerror}"
            raise SetupError(f"{message}; choose another with --state-dir") from None
        with open(marker, "r+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                pid = (self.server() or {}).get("pid", "unknown")
                raise SetupError(
                    f"another hotplate (pid {pid}) is using the state folder {self.path}; "
                    "stop it, or choose another with --state-dir"
                ) from None
            if (found := file.read().strip()) not in ("", str(FORMAT)):
                raise SetupError(
                    f"{self.path} has format {found}, and this hotplate reads {FORMAT}; "
                    "upgrade hotplate, or choose another folder with --state-dir"
                )
            if not found:
                file.write(f"{FORMAT}\n")
                file.flush()
            try:
                yield
            finally:
                (self.path / "server.json").unlink(missing_ok=True)

    def parts(self) -> list[Path]:
        return [self.path / name for name in (_MARKER, *_OURS, *_ALSO_OURS)]

    def token(self) -> str | None:
        """The admin token, if one has been made."""
        return self._read("token")

    def make_token(self) -> str:
        return self.make_once("token")

    def key(self) -> bytes:
        """This installation's own random key."""
        return self.make_once("key").encode()

    def make_once(self, name: str, shape: Callable[[str], str] = str) -> str:
        """A random secret, in the given shape, that is kept in the file of that name."""
        if not (value := self._read(name)):
            value = shape(secrets.token_hex(32))
            self._write(name, value)
        return value

    def announce(self, **server: Any) -> None:
        self._write("server.json", json.dumps(server | {"pid": os.getpid()}))

    def server(self) -> dict[str, Any] | None:
        """What the server that runs here has announced, if one does."""
        with contextlib.suppress(OSError, ValueError, KeyError):
            server: dict[str, Any] = json.loads(self._read("server.json") or "")
            with contextlib.suppress(PermissionError):
                os.kill(server["pid"], 0)
            return server
        return None

    def _open_marker(self) -> int:
        marker = self.path / _MARKER
        if not marker.exists():
            # We empty some of these at each start, so they had better be ours.
            for name in _OURS:
                if (self.path / name).exists():
                    raise FileExistsError(0, f"it is not hotplate's, yet it holds {name!r}")
        return os.open(marker, os.O_RDWR | os.O_CREAT, 0o600)

    def _read(self, name: str) -> str | None:
        try:
            return (self.path / name).read_text("utf-8-sig", "replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _write(self, name: str, text: str) -> None:
        partial = self.path / f"{name}.partial"
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(text + "\n")
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path / name)
