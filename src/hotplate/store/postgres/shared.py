"""What a server with `--database` opens first."""

import contextlib
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass

from hotplate.store.postgres.address import Address
from hotplate.store.postgres.files import SharedFiles
from hotplate.store.postgres.replicas import Replicas


@dataclass(frozen=True, slots=True)
class SharedState:
    address: Address
    replicas: Replicas
    files: SharedFiles
    key: bytes
    """The installation's key, by which all servers give a function the same revision."""
    identity: str
    """This database's own. One that is restored from it has the same key, but not this."""


@contextlib.asynccontextmanager
async def open_shared_state(url: str, lease: float, own_key: bytes) -> AsyncIterator[SharedState]:
    """The first server's own key becomes the installation's. Raises `SetupError`."""
    address = Address.parse(url)
    async with Replicas(address, lease) as replicas:
        key = await replicas.setting("key", own_key.decode())
        identity = await replicas.setting("identity", secrets.token_hex(8))
        yield SharedState(address, replicas, SharedFiles(address), key.encode(), identity)
