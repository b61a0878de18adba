"""Stored secrets and API keys in PostgreSQL."""

from hotplate.store.postgres.store import SharedStore
from hotplate.store.secrets import SecretStore


class SharedSecretStore(SharedStore, SecretStore):
    async def _erase_old_values(self) -> None:
        """An old row stays until PostgreSQL vacuums, which is not ours to hurry."""
