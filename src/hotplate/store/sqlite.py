"""Opening a SQLite file at its current schema, and using it from the event loop."""

import asyncio
import contextlib
import logging
import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

import msgspec

from hotplate.aio.batching import BatchWriter
from hotplate.model.errors import SetupError
from hotplate.model.units import MIB
from hotplate.store.failures import StoreError, damaged, explaining

log = logging.getLogger(__name__)

T = TypeVar("T")


class Sql(Protocol):
    """What the connections to SQLite and to PostgreSQL share. `with` makes a transaction."""

    def execute(self, query: str, values: Sequence[Any] = ..., /) -> Any: ...

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def close(self) -> None: ...

    def __enter__(self) -> object: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> Literal[False] | None: ...


Work = Callable[[Sql], Any]

SET_ASIDE = "set-aside"

_LOG_SIZE_AT_REST = 8 * MIB


def connect(path: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    """Opens a file. Migration N takes it from version N to N + 1, and once released is fixed."""
    with explaining(path), contextlib.ExitStack() as on_failure:
        _rescue_log(path)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        sql = on_failure.enter_context(contextlib.closing(sqlite3.connect(path)))
        sql.text_factory = bytes.decode  # the default's error has no code, and quotes the text
        version = schema_version(sql, path, migrations)
        sql.execute("PRAGMA fullfsync = ON")  # or macOS leaves commits in the drive's cache
        sql.execute("PRAGMA journal_mode = WAL")
        sql.execute("PRAGMA synchronous = NORMAL")
        sql.execute(f"PRAGMA journal_size_limit = {_LOG_SIZE_AT_REST}")
        for target, step in enumerate(migrations[version:], version + 1):
            sql.executescript(f"BEGIN; {step} PRAGMA user_version = {target}; COMMIT;")
        on_failure.pop_all()
    return sql


def schema_version(sql: sqlite3.Connection, path: Path, migrations: Sequence[str]) -> int:
    """Raises `SetupError` if the file is newer than the migrations."""
    if (version := number(sql, "PRAGMA user_version")) > len(migrations):
        raise SetupError(f"{path} was written by a newer hotplate; upgrade to open it")
    return version


def number(sql: Sql, query: str, *values: object) -> int:
    """A query's first value, which is 0 if it is NULL or there is no row."""
    row = sql.execute(query, values).fetchone()
    return int(row[0] or 0) if row else 0


def used_size(sql: Sql) -> int:
    """The bytes of a database, without its free pages."""
    pages = number(sql, "PRAGMA page_count") - number(sql, "PRAGMA freelist_count")
    return pages * number(sql, "PRAGMA page_size")


def up_to_size(rows: Iterable[T], size: int, size_of: Callable[[T], int]) -> Iterator[T]:
    """The first rows, up to and with the one that brings their total to `size`."""
    for row in rows:
        yield row
        if (size := size - size_of(row)) <= 0:
            return


def _rescue_log(path: Path) -> None:
    """Sets aside the write-ahead log of a missing or empty database, which SQLite would delete."""
    wal = Path(f"{path}-wal")
    if _size(wal) and not _size(path):
        target = path.parent / SET_ASIDE / f"{time.time_ns()}-{wal.name}"
        target.parent.mkdir(0o700, exist_ok=True)
        wal.rename(target)
        log.warning("%s is missing or empty; its latest changes are kept in %s", path, target)
    elif path.exists() and not _size(path):
        log.warning("%s is empty, so it starts afresh; a backup can still be put back", path)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


class _Closeable(Protocol):
    def close(self) -> None: ...


Db = TypeVar("Db", bound=_Closeable)


class ThreadedStore(ABC, Generic[Db]):
    """A SQLite file with a thread of its own and a batching writer. An async context manager."""

    _db: Db

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread: Executor = ThreadPoolExecutor(1, path.stem)
        self._writer = BatchWriter(f"write {path.stem}", self._write, linger=self._linger)

    async def __aenter__(self) -> Self:
        self._db = await self._run(self._open)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._writer.close()
        await self._run(self._db.close)
        self._thread.shutdown()

    @abstractmethod
    def _open(self) -> Db: ...

    @abstractmethod
    async def _write(self) -> None: ...

    def _linger(self) -> float:
        return 0.0

    def _run(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        explained = explaining(self.path)(work)
        return asyncio.get_running_loop().run_in_executor(self._thread, explained, *arguments)


class Store(ThreadedStore[Sql]):
    """A store whose writes are on the disk when they return. Its methods raise `sqlite3.Error`."""

    migrations: ClassVar[Sequence[str]]
    is_small: ClassVar[bool] = False
    """Whether the whole file can be checked for damage at each start."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.name = path.name
        """For messages to callers, who are not told where the store is."""
        self._batch: list[tuple[Work, asyncio.Future[Any]]] = []

    def _open(self) -> Sql:
        sql = connect(self.path, self.migrations)
        sql.execute("PRAGMA synchronous = FULL")
        if self.is_small and sql.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
            sql.close()
            raise damaged(self.path, "it fails SQLite's integrity check")
        return sql

    @contextlib.contextmanager
    def _detecting_damage(self) -> Iterator[None]:
        """Reports a value that cannot be decoded as damage, which SQLite itself does not notice."""
        try:
            yield
        except (ValueError, TypeError, RecursionError, msgspec.DecodeError):
            raise self._damaged("a value in it cannot be read") from None

    def _damaged(self, cause: str) -> StoreError:
        return damaged(self.path, cause)

    def _transact(self, work: Callable[[Sql], T]) -> asyncio.Future[T]:
        def whole() -> T:
            with self._db:
                return work(self._db)

        return self._run(whole)

    def _rows(self, query: str, *values: object) -> asyncio.Future[list[Any]]:
        def read(sql: Sql) -> list[Any]:
            cursor = sql.execute(query, values)
            return list(cursor.fetchall()) if cursor.description else []

        return self._transact(read)

    def _group_commit(self, work: Callable[[Sql], T]) -> asyncio.Future[T]:
        """Like `_transact`, but all that arrives during one commit shares the next.

        It is done even if the caller gives up, and may be begun twice.
        """
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._batch.append((work, done))
        self._writer.wake()
        return done

    async def _write(self) -> None:
        batch, self._batch = self._batch, []
        outcomes = await self._run(self._outcomes, [work for work, _ in batch])
        for (_, done), outcome in zip(batch, outcomes, strict=True):
            if not done.done():
                settle = done.set_exception if isinstance(outcome, Exception) else done.set_result
                settle(outcome)

    def _outcomes(self, batch: list[Work]) -> list[Any]:
        try:
            with explaining(self.path), self._db:
                return [work(self._db) for work in batch]
        except Exception as error:
            # One that does not fit on the disk must not take the others with it.
            return [error] if len(batch) == 1 else [self._outcomes([work])[0] for work in batch]
