"""Opening a SQLite file at its current schema, and using it from the event loop."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from hotplate.model.errors import SetupError

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], Any]


def connect(path: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    """Step N takes the schema from version N to N + 1. A released step never changes."""
    try:
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        sql = sqlite3.connect(path)
        version = sql.execute("PRAGMA user_version").fetchone()[0]
        if version > len(migrations):
            sql.close()
            raise SetupError(f"{path} was written by a newer hotplate; upgrade to open it")
        sql.execute("PRAGMA journal_mode = WAL")
        sql.execute("PRAGMA synchronous = NORMAL")
        for number, step in enumerate(migrations[version:], version + 1):
            sql.executescript(f"BEGIN; {step} PRAGMA user_version = {number}; COMMIT;")
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"cannot open {path}: {error}; move it away to start afresh") from None
    return sql


class Store:
    """An async context manager. Its work is done in order, on a thread of its own.

    What a method has written is on the disk when it returns. Methods raise `sqlite3.Error`.
    """

    migrations: ClassVar[Sequence[str]]

    _sql: sqlite3.Connection

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, path.stem)
        self._batch: list[tuple[Work, asyncio.Future[Any]]] = []
        self._committing: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        self._sql = await self._run(lambda: connect(self._path, self.migrations))
        await self._rows("PRAGMA synchronous = FULL")
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._committing:
            await self._committing
        await self._run(self._sql.close)
        self._thread.shutdown()

    def _run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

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
            with self._sql:
                return [work(self._sql) for work in batch]
        except Exception as error:
            # One that does not fit on the disk must not take the others with it.
            return [error] if len(batch) == 1 else [self._outcomes([work])[0] for work in batch]
