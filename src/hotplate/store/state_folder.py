"""The state folder. docs/contributing/state-folder.md describes its format."""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from hotplate.documents.text import decode_text
from hotplate.model.errors import SetupError
from hotplate.store.durable import flush_to_disk
from hotplate.store.failures import is_out_of_space, with_remedy
from hotplate.store.sqlite import SET_ASIDE
from hotplate.store.working_folders import WorkingFolders

FORMAT = 1

_MARKER = "hotplate-format"
_LONGEST_FORMAT = 100
_OURS = ("snapshots", "sandboxes", "records.db", "token", "key", "server.json")
_DATABASES = ("records.db", "openwhisk.db", "deploys.db", "secrets.db", "background.db")
_ALSO_OURS = (
    "pins.json",
    *(name + ending for name in _DATABASES for ending in ("", "-wal", "-shm")),
    *("dependency-sets", "image-cache", "openwhisk-key", "uploads", "learned", "preloads.json"),
    *("builds", "releases", "volumes", "upload-cache", "release-cache", "served.json", SET_ASIDE),
    "backup.partial",
)


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.absolute()
        self.snapshots = path / "snapshots"
        self.working = WorkingFolders(path / "sandboxes")
        self.takeover_socket = self.working.root / "takeover.sock"
        self.dependency_sets = path / "dependency-sets"
        self.builds = path / "builds"
        self.releases = path / "releases"
        self.image_cache = path / "image-cache"
        self.learned = path / "learned"
        self.preloads = path / "preloads.json"
        self.records = path / "records.db"
        self.deploys = path / "deploys.db"
        self.uploads = path / "uploads"
        self.volumes = path / "volumes"
        self.secrets = path / "secrets.db"
        self.background = path / "background.db"
        self.documents = path / "openwhisk.db"
        self.backup_work = path / "backup.partial"
        self.upload_cache = path / "upload-cache"
        self.release_cache = path / "release-cache"
        """It exists only if the last server here had a database."""
        self.shared_key: bytes | None = None
        """The database's key, which takes the place of the folder's own."""
        self.lock = -1
        """The descriptor that has the folder's lock, during `hold`."""
        self._announced: dict[str, Any] = {}

    @property
    def sandboxes(self) -> Path:
        """The folder for this server's working files."""
        return self.working.own

    @contextlib.contextmanager
    def hold(self, shared_lock: int | None = None) -> Iterator[None]:
        """Makes the folder if need be, and keeps other servers out of it.

        `shared_lock` is the `lock` of a server that is handing over, which both then hold.
        An `OSError` about the folder that ends the block becomes a `SetupError`.
        """
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            marker = self._open_marker() if shared_lock is None else os.dup(shared_lock)
        except OSError as error:
            if is_out_of_space(error):
                raise self._failure(error, self.path) from None
            message = f"cannot use the state folder {error.filename or self.path}: {error.strerror}"
            raise SetupError(f"{message}; choose another with --state-dir") from None
        with open(marker, "r+b", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                pid = (self.server() or {}).get("pid", "unknown")
                raise SetupError(
                    f"another hotplate (pid {pid}) is using the state folder {self.path}; "
                    "stop it, or choose another with --state-dir. `serve --takeover` replaces it"
                ) from None
            self._check_format(file)
            self.lock = marker
            try:
                with self.working.claim():
                    try:
                        yield
                    finally:
                        self._clear_if_last()
            except OSError as error:
                file_name = Path(str(error.filename or self.path))
                is_ours = error.filename and file_name.is_relative_to(self.path)
                if is_ours or is_out_of_space(error):
                    raise self._failure(error, file_name) from None
                raise

    def is_locked(self) -> bool:
        """Whether a server is using the folder."""
        try:
            with (self.path / _MARKER).open("rb") as marker:
                fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def parts(self) -> list[Path]:
        return [self.path / name for name in (_MARKER, *_OURS, *_ALSO_OURS)]

    def use_database(self, identity: str, key: bytes) -> None:
        """Notes releases apart for each database, since a restored one has had fewer."""
        self.shared_key, self.releases = key, self.release_cache / identity
        self.releases.mkdir(0o700, parents=True, exist_ok=True)

    def use_no_database(self) -> None:
        shutil.rmtree(self.release_cache, ignore_errors=True)

    def token(self) -> str | None:
        """The admin token, if one has been made."""
        return self._read("token")

    def make_token(self) -> str:
        if not (token := self.make_once("token")).isprintable():
            file = self.path / "token"
            raise SetupError(f"{file} is damaged; delete it, and a new admin token is made")
        return token

    def key(self) -> bytes:
        """The installation's random key."""
        return self.shared_key or self.own_key()

    def own_key(self) -> bytes:
        """This folder's random key, which tells its server from others of the installation."""
        return self.make_once("key").encode()

    def make_once(self, name: str, shape: Callable[[str], str] = str) -> str:
        """A random secret, in the given shape, that is kept in the file of that name."""
        try:
            if not (value := self._read(name)):
                value = shape(secrets.token_hex(32))
                self._write(name, value)
        except OSError as error:
            raise self._failure(error, self.path / name) from None
        return value

    def announce(self, **server: Any) -> None:
        self._announced = server
        try:
            self._write("server.json", json.dumps(server | {"pid": os.getpid()}))
        except OSError as error:
            raise self._failure(error, self.path / "server.json") from None

    def announce_again(self) -> None:
        """After a server that was taking over has failed, perhaps once it had announced itself."""
        self.announce(**self._announced)

    def server(self) -> dict[str, Any] | None:
        """What the server that runs here has announced, if one does."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, OverflowError):
            server: dict[str, Any] = json.loads(self._read("server.json") or "")
            with contextlib.suppress(PermissionError):
                os.kill(server["pid"], 0)
            return server
        return None

    def _clear_if_last(self) -> None:
        with contextlib.suppress(OSError):
            if not self.working.are_others_running():
                (self.path / "server.json").unlink(missing_ok=True)
                self.takeover_socket.unlink(missing_ok=True)

    def _check_format(self, marker: BinaryIO) -> None:
        try:
            marker.seek(0)
            if not (found := marker.read(_LONGEST_FORMAT).strip()):
                marker.write(b"%d\n" % FORMAT)
        except OSError as error:
            raise self._failure(error, self.path / _MARKER) from None
        if found and not found.isdigit():
            raise SetupError(
                f"{self.path / _MARKER} is damaged; unless a newer hotplate has used this "
                f"folder, replace its contents with the number {FORMAT}"
            )
        if found and int(found) != FORMAT:
            raise SetupError(
                f"{self.path} has format {int(found)}, and this hotplate reads {FORMAT}; "
                "upgrade hotplate, or choose another folder with --state-dir"
            )

    def _failure(self, error: OSError, file: Path) -> SetupError:
        if isinstance(error, FileExistsError | IsADirectoryError | NotADirectoryError):
            advice = "move what is in its way to another folder"
            return SetupError(f"cannot use {file}: {error.strerror}; {advice}")
        return SetupError(f"cannot use {file}: {with_remedy(error)}")

    def _open_marker(self) -> int:
        marker = self.path / _MARKER
        if not marker.exists():
            # We empty some of these at each start, so they had better be ours.
            for name in _OURS:
                if (self.path / name).exists():
                    raise SetupError(
                        f"cannot use the state folder {self.path}: it is not hotplate's, yet it "
                        f"holds {name!r}; choose another with --state-dir. If it is hotplate's, "
                        f"make the file {marker} again, with the number {FORMAT} in it"
                    )
        return os.open(marker, os.O_RDWR | os.O_CREAT, 0o600)

    def _read(self, name: str) -> str | None:
        try:
            return decode_text((self.path / name).read_bytes(), "replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _write(self, name: str, text: str) -> None:
        partial = self.path / f"{name}.partial"
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(text + "\n")
            file.flush()
            flush_to_disk(file.fileno())
        partial.replace(self.path / name)
