"""Opening a SQLite file at its current schema, and using it from the event loop."""

import asyncio
import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import msgspec

from hotplate.model.errors import SetupError
from hotplate.model.units import MIB
from hotplate.store.failures import damaged, explaining

log = logging.getLogger(__name__)

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], Any]

SET_ASIDE = "set-aside"

_LOG_SIZE_AT_REST = 8 * MIB


def connect(path: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    """Step N takes the schema from version N to N + 1. A released step never changes."""
    with explaining(path), contextlib.ExitStack() as on_failure:
        _rescue_log(path)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        sql = on_failure.enter_context(contextlib.closing(sqlite3.connect(path)))
        version = sql.execute("PRAGMA user_version").fetchone()[0]
        if version > len(migrations):
            raise SetupError(f"{path} was written by a newer hotplate; upgrade to open it")
        sql.execute("PRAGMA journal_mode = WAL")
        sql.execute("PRAGMA synchronous = NORMAL")
        sql.execute(f"PRAGMA journal_size_limit = {_LOG_SIZE_AT_REST}")
        for number, step in enumerate(migrations[version:], version + 1):
            sql.executescript(f"BEGIN; {step} PRAGMA user_version = {number}; COMMIT;")
        on_failure.pop_all()
    return sql


def _rescue_log(path: Path) -> None:
    """SQLite would delete the write-ahead log of a missing or empty database."""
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


class Store:
    """An async context manager. Its work is done in order, on a thread of its own.

    What a method has written is on the disk when it returns. Methods raise `sqlite3.Error`.
    """

    migrations: ClassVar[Sequence[str]]
    is_small: ClassVar[bool] = False
    """Whether all of it can be checked for damage at each start."""

    _sql: sqlite3.Connection

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, path.stem)
        self._batch: list[tuple[Work, asyncio.Future[Any]]] = []
        self._committing: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        self._sql = await self._run(self._open)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._committing:
            await self._committing
        await self._run(self._sql.close)
        self._thread.shutdown()

    @property
    def path(self) -> Path:
        return self._path

    def _open(self) -> sqlite3.Connection:
        sql = connect(self._path, self.migrations)
        sql.execute("PRAGMA synchronous = FULL")
        if self.is_small and sql.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
            sql.close()
            raise damaged(self._path, "it fails SQLite's integrity check")
        return sql

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        """Around the reading of values, since SQLite does not notice damage inside one."""
        try:
            yield
        except (ValueError, TypeError, RecursionError, msgspec.DecodeError):
            raise damaged(self._path, "a value in it cannot be read") from None

    def _run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        def explained() -> T:
            with explaining(self._path):
                return work()

        return asyncio.get_running_loop().run_in_executor(self._thread, explained)

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        def whole() -> T:
            with self._sql:
                return work(self._sql)

        return self._run(whole)

    def _rows(self, query: str, *values: object) -> asyncio.Future[list[Any]]:
        return self._transact(lambda sql: sql.execute(query, values).fetchall())

    def _together(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        """Like `_transact`, but all that arrives during one commit shares the next.

        It is done even if the caller gives up, and may be begun twice.
        """
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._batch.append((work, done))
        self._committing = self._committing or asyncio.create_task(self._commit(), name="commit")
        return done

    async def _commit(self) -> None:
        while batch := self._batch:
            self._batch = []
            outcomes = await self._run(partial(self._outcomes, [work for work, _ in batch]))
            for (_, done), outcome in zip(batch, outcomes, strict=True):
                if not done.done():
                    settle = (
                        done.set_exception if isinstance(outcome, Exception) else done.set_result
                    )
                    settle(outcome)
        self._committing = None

    def _outcomes(self, batch: list[Work]) -> list[Any]:
        try:
            with explaining(self._path), self._sql:
                return [work(self._sql) for work in batch]
        except Exception as error:
            # One that does not fit on the disk must not take the others with it.
            return [error] if len(batch) == 1 else [self._outcomes([work])[0] for work in batch]
