"""Keeps a store in PostgreSQL, in place of a file."""

from pathlib import Path

from hotplate.aio.daemon_thread import DaemonThread
from hotplate.aio.tasks import within
from hotplate.store.failures import DatabaseError, StoreError
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.sqlite import Store

CLOSE_WITHIN = 1.0
"""Seconds that a stopping server waits for the database, which may hang."""


class SharedStore(Store):
    """A store with a connection of its own. Put it before a store whose SQL suits both."""

    _db: Connection

    def __init__(self, address: Address) -> None:
        super().__init__(Path("database"))
        self.name, self.address = "the database", address
        self._thread = DaemonThread(type(self).__name__)

    async def __aexit__(self, *_: object) -> None:
        await within(CLOSE_WITHIN, self._writer.flush())
        await self._writer.cancel()
        self._thread.submit(self._db.close)
        self._thread.shutdown(wait=False)

    def _open(self) -> Connection:
        return Connection(self.address)

    def _damaged(self, cause: str) -> StoreError:
        return DatabaseError(str(self.address), cause, is_away=False)
