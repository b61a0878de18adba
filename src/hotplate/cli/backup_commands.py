"""Commands that back state up, restore it, and move it into a database."""

import contextlib
import io
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import IO, Any

import click
from click.core import ParameterSource

from hotplate.app.backups import restoring
from hotplate.app.backups.backing_up import back_up
from hotplate.app.backups.contents import MARKER, explaining
from hotplate.app.backups.unpacking import read_backup
from hotplate.artifacts.trees import atomic_write
from hotplate.cli.client import explain
from hotplate.cli.options import FILE, PATH, setting
from hotplate.client.admin import AdminClient, target
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.store.durable import flush_to_disk
from hotplate.store.state_folder import StateFolder
from hotplate.store.state_location import default_state_folder, find_running_server
from hotplate.terminal import printable

Write = Callable[[bytes], object]


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False, allow_dash=True))
@click.option("--without-builds", is_flag=True, help="Leave out installed packages and builds.")
@setting("--state-dir", type=PATH, help="A running or stopped server's. By default it is found.")
@setting("--url", help="The server's admin address, in place of --state-dir.")
@setting("--token", help="The admin token. As a variable it stays out of process lists.")
@setting("--ca", type=FILE, help="A PEM file that vouches for an https --url.")
@setting("--database", metavar="URL", help="Read PostgreSQL itself, with no server.")
def backup(
    file: str,
    without_builds: bool,
    state_dir: Path | None,
    url: str | None,
    database: str | None,
    **access: Any,
) -> None:
    """Write a consistent copy of a server's state to FILE, or with - to stdout."""
    if _is_typed("url") and _is_typed("database"):
        raise click.UsageError("give --url or --database, and not both")
    if (_is_typed("state_dir") or _is_typed("database")) and not _is_typed("url"):
        url = None
    if not (state_dir or url or database):
        state_dir = _find_state_folder()
    elif database and state_dir and not (_is_typed("state_dir") or (state_dir / MARKER).exists()):
        state_dir = None  # the image sets the variable, though no server has run in this container
    asks_server = not _is_typed("database") and (url or (state_dir and _is_served(state_dir)))
    with explaining(f"write {file}"), _output(file) as output:
        warnings, built = None, not without_builds
        if asks_server:
            warnings = _download(output.write, url, state_dir, built, **access)
        if warnings is None:
            warnings = back_up(output.write, state_dir, database or "", with_built=built)
    _report(warnings, "" if file == "-" else f"the backup is in {file}")


@click.command()
@click.argument("file", type=click.File("rb"))
@setting("--state-dir", type=PATH, help="A new folder, or a stopped server's.")
@setting("--database", metavar="URL", help="An empty PostgreSQL database.")
@click.option("--replace", is_flag=True, help="Set aside the state that the folder has.")
def restore(file: IO[bytes], state_dir: Path | None, database: str | None, replace: bool) -> None:
    """Put a backup into a state folder or a database. With - it is read from stdin."""
    _end_cleanly_on_sigterm()
    if _is_typed("state_dir") and not _is_typed("database"):
        database = None
    if not (state_dir or database):
        state_dir = default_state_folder(Path())
    warnings = restoring.restore(file, state_dir, database or "", replace=replace)
    places = filter(None, (database and "the database", state_dir))
    _report(warnings, f"the backup is restored to {' and '.join(map(str, places))}")


@click.command()
@setting("--database", metavar="URL", required=True, help="An empty PostgreSQL database.")
@setting("--state-dir", type=PATH, help="A stopped server's. By default, the current project's.")
def migrate(database: str, state_dir: Path | None) -> None:
    """Copy a state folder into a database, for `serve --database`. The folder stays as it is."""
    _end_cleanly_on_sigterm()
    state_dir = state_dir or default_state_folder(Path())
    _report(restoring.migrate(state_dir, database), f"the database has the state of {state_dir}")


def _is_typed(option: str) -> bool:
    """Whether it is on the command line, which counts for more than another option's variable."""
    return click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE


def _is_served(folder: Path) -> bool:
    """By the lock too, since in a container a dead server's pid is soon another process's."""
    state = StateFolder(folder)
    return state.is_locked() and state.server() is not None


def _find_state_folder() -> Path:
    """The current project's, whether or not it is being served, or else a running server's."""
    own = default_state_folder(Path())
    return own if (own / MARKER).exists() else find_running_server().path


@contextlib.contextmanager
def _output(name: str) -> Iterator[IO[bytes]]:
    _end_cleanly_on_sigterm()
    path = Path(name)
    if name == "-" or (path.exists() and not path.is_file()):  # such as a pipe
        with click.open_file(name, "wb") as stream:
            if stream.isatty():
                raise click.UsageError("a backup is not text; redirect it, or name a file")
            yield stream
            stream.flush()
        return
    with atomic_write(path.resolve()) as file:
        yield file
        file.flush()
        flush_to_disk(file.fileno())


def _download(
    write: Write, url: str | None, state_dir: Path | None, built: bool, token: str, ca: Path | None
) -> list[str] | None:
    """Returns warnings, or None if the server is too old, and its folder has to be read."""
    try:
        admin = AdminClient.find(url, token, state_dir, ca)
        with admin.open("GET", target("backup", built=str(built).lower())) as response:
            if response.status != 200 or response.headers.get_content_subtype() != "gzip":
                raise admin.unexpected(response.status)
            try:
                # Checked on its way, since a proxy can make a reply that was cut off look whole.
                return read_backup(io.BufferedReader(_Copying(response, write)))
            except (SetupError, HTTPException, ConnectionResetError) as error:
                cause = error if isinstance(error, SetupError) else "the backup was cut off"
                raise SetupError(f"{cause}; the server's log may say why") from None
    except CallError as error:
        if error.reason is Reason.NOT_FOUND and not url:
            return None
        raise click.ClickException(explain(error)) from None


class _Copying(io.RawIOBase):
    """Writes all that is read from it."""

    def __init__(self, source: HTTPResponse, write: Write) -> None:
        self._source, self._write = source, write

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._source.readinto(buffer)
        self._write(bytes(buffer[:size]))
        return size


def _end_cleanly_on_sigterm() -> None:
    """So that no half-written file stays behind."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _report(warnings: Iterable[str], outcome: str) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    if outcome:
        print(outcome, file=sys.stderr)


COMMANDS = (backup, restore, migrate)
