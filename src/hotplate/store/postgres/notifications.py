"""Wakes this server when another has written something.

A pooler loses notifications, and so does a lost connection. So whoever waits for one also polls.
"""

import asyncio
import contextlib

import psycopg

from hotplate.store.postgres.address import Address
from hotplate.store.postgres.schema import CHANNEL

_RECONNECT_AFTER = 1.0


def notify(topic: str) -> str:
    """SQL that wakes every server's waiters when its transaction commits."""
    return f"pg_notify('{CHANNEL}', '{topic}')"


class Notifications:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._events: dict[str, list[asyncio.Event]] = {}

    def event(self, topic: str) -> asyncio.Event:
        """A new event that each notification of the topic sets. Its waiter clears it."""
        self._events.setdefault(topic, []).append(event := asyncio.Event())
        return event

    def wake(self, topic: str) -> None:
        for event in self._events.get(topic, ()):
            event.set()

    async def listen(self) -> None:
        while True:
            with contextlib.suppress(psycopg.Error):  # `Replicas` reports the database's failures
                await self._listen_until_lost()
            await asyncio.sleep(_RECONNECT_AFTER)

    async def _listen_until_lost(self) -> None:
        connection = await psycopg.AsyncConnection.connect(
            autocommit=True,
            **self._address.parameters,  # type: ignore[arg-type]
        )
        try:
            await connection.execute(f"LISTEN {CHANNEL}")
            async for notification in connection.notifies():
                self.wake(notification.payload)
        finally:
            await connection.close()
