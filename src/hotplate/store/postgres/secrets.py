"""Stored secrets and API keys in PostgreSQL."""

from collections.abc import Sequence

from hotplate.store.keyring import Keyring
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.store import SharedStore
from hotplate.store.secrets import SecretStore


class SharedSecretStore(SharedStore, SecretStore):
    def __init__(self, address: Address, secret_keys: Sequence[str] = ()) -> None:
        super().__init__(address)
        self.keyring = Keyring(secret_keys)

    async def _erase_old_values(self, *, thoroughly: bool = False) -> None:
        """An old row stays in PostgreSQL's files and log, which only its operator can clear."""
