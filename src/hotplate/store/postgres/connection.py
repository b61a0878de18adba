"""One connection to PostgreSQL, which is made again when it is lost. Everything here blocks.

It keeps nothing in its session, so it also works through a pooler in transaction mode.
"""

import contextlib
import itertools
import math
import os
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import psycopg
from psycopg.types.string import StrDumperUnknown

from hotplate.store.failures import DatabaseError
from hotplate.store.postgres.address import Address

SCHEMA = "hotplate"
TIMEOUT = 10.0
"""Seconds for one statement. Neither libpq nor TCP notices a server or a pooler that hangs."""

_IDLE_TIMEOUT = 5
"""Seconds after which PostgreSQL ends the transaction of a stalled server, and frees its locks."""
_FAIL_FAST_FOR = 0.25
"""Work that has queued behind a lost connection fails with it, and does not time out in turn."""
_SLOWEST_RATE = 2_000_000
"""Bytes a second, by which a large statement gets more time."""


class _Text(StrDumperUnknown):
    """PostgreSQL's text can hold neither NUL nor a lone surrogate."""

    def dump(self, obj: str) -> bytes:
        return obj.replace("\0", "\ufffd").encode(errors="replace")


class Connection:
    """Used as `sqlite3`'s is: `with` makes a transaction. Its methods raise `DatabaseError`."""

    def __init__(self, address: Address, idle_timeout: int = _IDLE_TIMEOUT) -> None:
        self.address = address
        self._idle_timeout = idle_timeout
        self._begin = f"BEGIN; {_idle_limit(idle_timeout)}"
        # Or each statement that we gave up on would go on waiting, and keep its session.
        self._begin += f"; SET LOCAL lock_timeout = '{2 * idle_timeout - 1}s'"
        if not address.names_schema:
            self._begin += f"; SET LOCAL search_path = {SCHEMA}"
        self._open: _Watched | None = None
        self._lost = -math.inf, ""

    def __enter__(self) -> Self:
        if self._open and not self._open.is_sound:
            self.close()
        if not self._open:
            moment, cause = self._lost
            if time.monotonic() < moment + _FAIL_FAST_FOR:
                raise DatabaseError(str(self.address), cause, is_away=True)
            with self._explaining():
                self._open = _Watched(self.address)
        try:
            self.execute(self._begin)
        except DatabaseError:
            self.close()
            raise
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if not failure:
            self.execute("COMMIT")
        elif self._open:
            with contextlib.suppress(DatabaseError):
                self.execute("ROLLBACK")

    def execute(
        self, query: str, values: Sequence[Any] = (), /, *, timeout: float = TIMEOUT
    ) -> psycopg.Cursor[Any]:
        """Each `?` in the query takes one of the values. `?b` sends a list in binary."""
        if sending := _size_of(values) // _SLOWEST_RATE:
            # PostgreSQL counts the time that a statement takes to arrive as idle.
            self.execute(_idle_limit(self._idle_timeout + sending))
            timeout += sending
        with self.cursor(timeout) as cursor:
            if not values:  # which lets the query be several statements
                return cursor.execute(query.encode())
            return cursor.execute(_with_placeholders(query), values, binary=True)

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> None:
        with self.cursor() as cursor:
            cursor.executemany(_with_placeholders(query), rows)

    @contextlib.contextmanager
    def cursor(self, timeout: float = TIMEOUT) -> Iterator[psycopg.Cursor[Any]]:
        """psycopg's own cursor, for what `execute` cannot do, such as COPY."""
        if not self._open:
            raise DatabaseError(str(self.address), self._lost[1], is_away=True)
        with self._explaining(), self._open.limited(timeout) as connection:
            yield connection.cursor()

    def close(self) -> None:
        if self._open:
            self._open.close()
        self._open = None

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # Only the first line, since the details may quote a stored value.
            cause = " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split())
            # After a failover, only a new connection finds the server that takes writes.
            is_standby = isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
            if self._open and not (self._open.connection.closed or is_standby):
                raise DatabaseError(str(self.address), cause, is_away=False) from None
            if self._open and self._open.has_timed_out:
                cause = "it does not answer"
            elif is_standby:
                cause = "it is read-only"
            self.close()
            self._lost = time.monotonic(), cause
            raise DatabaseError(str(self.address), cause, is_away=True) from None


def _idle_limit(seconds: int) -> str:
    return f"SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'"


def _size_of(values: Iterable[object]) -> int:
    """The bytes among some values, and in those that are lists."""
    flat = itertools.chain.from_iterable(
        each if isinstance(each, list) else [each] for each in values
    )
    return sum(len(each) for each in flat if isinstance(each, bytes))


def _with_placeholders(query: str) -> bytes:
    return query.replace("%", "%%").replace("?b", "%b").replace("?", "%s").encode()


class _Watched:
    """psycopg's connection, with a thread that shuts its socket if a statement takes too long."""

    def __init__(self, address: Address) -> None:
        # Nothing is prepared, since a pooler may send the next statement to another session.
        self.connection = psycopg.connect(
            autocommit=True,
            prepare_threshold=None,
            **address.parameters,  # type: ignore[arg-type]
        )
        self.connection.adapters.register_dumper(str, _Text)
        # Or those that a pooler passes on from another client's LISTEN would pile up.
        self.connection.add_notify_handler(lambda _: None)
        self.has_timed_out = False
        self._socket = socket.socket(fileno=os.dup(self.connection.fileno()))
        self._deadline = math.inf
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="database timeout", daemon=True)
        self._watcher.start()

    @property
    def is_sound(self) -> bool:
        """Whether it has survived being idle. A server that shuts down says so, and then closes."""
        try:
            for _ in range(2):
                self.connection.pgconn.consume_input()
        except psycopg.Error:
            return False
        return not (self.has_timed_out or self.connection.closed)

    @contextlib.contextmanager
    def limited(self, timeout: float) -> Iterator[psycopg.Connection[Any]]:
        self._deadline = time.monotonic() + timeout
        try:
            yield self.connection
        finally:
            self._deadline = math.inf

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        self.connection.close()
        self._socket.close()

    def _watch(self) -> None:
        while not self._closed.wait(1.0):
            if time.monotonic() > self._deadline:
                self.has_timed_out = True
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
