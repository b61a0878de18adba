"""Keeps a store in PostgreSQL, in place of a file."""

from pathlib import Path

from hotplate.store.failures import DatabaseError, StoreError
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.sqlite import Store


class SharedStore(Store):
    """A store with a connection of its own. Put it before a store whose SQL suits both."""

    _db: Connection

    def __init__(self, address: Address) -> None:
        super().__init__(Path("database"))
        self.address = address

    def _open(self) -> Connection:
        return Connection(self.address)

    def _damaged(self, cause: str) -> StoreError:
        return DatabaseError(str(self.address), cause, is_away=False)
