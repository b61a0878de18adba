"""The servers that share a database: who is alive, what each has applied, and their locks.

A server and its locks have leases, which it renews. All leases go by the database's clock.
"""

import asyncio
import contextlib
import json
import logging
import os
import secrets
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct

from hotplate.aio.tasks import Tasks, finish, within
from hotplate.store.failures import DatabaseError
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.notifications import Notifications
from hotplate.store.postgres.schema import migrate
from hotplate.store.postgres.store import CLOSE_WITHIN, SharedStore
from hotplate.store.sqlite import Sql

log = logging.getLogger(__name__)

T = TypeVar("T")

_RENEWALS_PER_LEASE = 10
_ASK_EVERY = 0.1
_A_DAY = 86400.0


class Replica(Struct, frozen=True):
    id: str
    name: str
    applied: dict[str, int]
    """By topic, the latest generation that it serves."""


class Replicas(SharedStore):
    """This server's place among the others. Its methods raise `DatabaseError`."""

    def __init__(self, address: Address, lease: float) -> None:
        super().__init__(address)
        self.id = secrets.token_hex(8)
        self.name = f"{socket.gethostname()}, pid {os.getpid()}"
        self.lease = lease
        self.interval = lease / _RENEWALS_PER_LEASE
        """Seconds between renewals, and between polls for what a notification may have missed."""
        self.notifications = Notifications(address)
        self.generations: dict[str, int] = {}
        """By topic, how many changes the database had at the last renewal."""
        self.failure: DatabaseError | None = None
        """Why the last renewal failed, if it did."""
        self._applied: dict[str, int] = {}
        self._functions: list[str] = []
        self._are_functions_stored = self._is_serving = False
        self._locks: dict[str, str] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._renewed: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._renewed_at = self._steady_since = time.monotonic()
        self._tasks = Tasks()

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        try:
            await self._run(migrate, self._db)
            await self._renew()
        except BaseException:
            await super().__aexit__()
            raise
        self._tasks.keep(self._keep_renewing, "renew leases")
        self._tasks.keep(self.notifications.listen, "listen to the database")
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tasks.close()
        if not self.failure:
            with contextlib.suppress(DatabaseError):
                await within(CLOSE_WITHIN, self._rows("DELETE FROM servers WHERE id = ?", self.id))
        await super().__aexit__()

    @property
    def is_in_touch(self) -> bool:
        """Whether the last renewal is recent, so that no change can have passed this server by."""
        return not self.failure and time.monotonic() - self._renewed_at < self.lease / 2

    @property
    def is_steady(self) -> bool:
        """Whether the database has answered for half a lease.

        Until then, a lease that has run out says nothing about its holder.
        """
        return self.is_in_touch and time.monotonic() - self._steady_since > self.lease / 2

    async def transact(self, work: Callable[[Sql], T]) -> T:
        """A short transaction on the connection for leases, where nothing large holds it up."""
        return await self._transact(work)

    async def setting(self, name: str, default: str) -> str:
        """A value that the first server to ask for it decides."""
        query = (
            "INSERT INTO settings VALUES (?, ?)"
            " ON CONFLICT (name) DO UPDATE SET value = settings.value RETURNING value"
        )
        [(value,)] = await self._rows(query, name, default)
        return str(value)

    async def new_call_suffix(self) -> str:
        """An ending for call ids, which none of the next 65,535 servers to start will get."""
        [(number,)] = await self._rows("SELECT nextval('call_suffixes')")
        return f"{number:04x}"

    # What this server tells the others

    async def begin_serving(self) -> None:
        """From now on, changes wait for this server."""
        self._is_serving = True
        await self._renew()

    def end_serving(self) -> None:
        self._is_serving = False
        self.notifications.wake("servers")

    def set_functions(self, names: Collection[str]) -> None:
        if (functions := sorted(names)) != self._functions:
            self._functions, self._are_functions_stored = functions, False
            self.notifications.wake("servers")

    def set_applied(self, topic: str, generation: int) -> None:
        self._applied = {**self._applied, topic: generation}
        self.notifications.wake("servers")

    # What the others have done

    async def next_renewal(self, reader: str) -> None:
        """Waits for a renewal that `reader` has not heard of. A notification brings one on."""
        await self._renewed[reader].wait()
        self._renewed[reader].clear()

    async def generation(self, topic: str) -> int:
        [(number,)] = await self._rows("SELECT number FROM generations WHERE topic = ?", topic)
        return int(number)

    async def others(self, seen_within: float = _A_DAY) -> list[Replica]:
        """The other servers that are serving, and those that died and are not yet forgotten."""
        query = (
            "SELECT id, name, applied FROM servers"
            " WHERE is_serving AND id != ? AND lease > now() - ? * interval '1s'"
        )
        return [Replica(*row) for row in await self._rows(query, self.id, seen_within)]

    async def until_applied(self, topic: str, timeout: float) -> list[str]:
        """Waits for the others to apply a topic's changes. Names those that have not in time."""
        wanted, give_up = await self.generation(topic), time.monotonic() + timeout
        while True:
            late = [
                each.name for each in await self.others() if each.applied.get(topic, -1) < wanted
            ]
            if not late or time.monotonic() > give_up:
                return late
            await asyncio.sleep(_ASK_EVERY / 4)

    # Locks

    @contextlib.asynccontextmanager
    async def lock(
        self, name: str, on_wait: Callable[[], object] = lambda: None
    ) -> AsyncIterator[str]:
        """Keeps other holders out, for as long as this server's lease lasts. Yields its token."""
        turn = self._turns.setdefault(name, asyncio.Lock())
        if has_waited := turn.locked():
            on_wait()
        async with turn:
            token = self._locks[name] = secrets.token_hex(8)
            try:
                while not await self._take(name, token):
                    if not has_waited:
                        has_waited = True
                        on_wait()
                    await asyncio.sleep(_ASK_EVERY)
                yield token
            finally:
                del self._locks[name]
                with contextlib.suppress(DatabaseError):  # its lease runs out instead
                    await finish(self._rows("DELETE FROM locks WHERE holder = ?", token))

    async def _take(self, name: str, token: str) -> bool:
        query = (
            "INSERT INTO locks VALUES (?, ?, now() + ? * interval '1s') ON CONFLICT (name)"
            " DO UPDATE SET holder = excluded.holder, lease = excluded.lease"
            " WHERE locks.lease < now() AND ? RETURNING 1"
        )
        return bool(await self._rows(query, name, token, self.lease, self.is_steady))

    # Renewing

    async def _keep_renewing(self) -> None:
        asked = self.notifications.event("servers")
        while True:
            await within(self.interval, asked.wait())
            asked.clear()
            try:
                await self._renew()
            except DatabaseError as error:
                if not self.failure:
                    log.error("%s; direct calls go on", error)
                self.failure, self._steady_since = error, time.monotonic()
            else:
                if self.failure:
                    log.info("the database answers again")
                self.failure = None

    async def _renew(self) -> None:
        functions, tokens = self._functions, list(self._locks.values())
        is_stored, is_steady = self._are_functions_stored, self.is_steady
        row = self.name, self.lease, self._is_serving, json.dumps(self._applied), self.id

        def write(sql: Sql) -> dict[str, int]:
            _store_server(sql, row, functions, is_stored=is_stored)
            if tokens:
                query = "UPDATE locks SET lease = now() + ? * interval '1s' WHERE holder = ANY(?)"
                sql.execute(query, [self.lease, tokens])
            if is_steady:
                sql.execute(
                    "DELETE FROM servers WHERE id IN"
                    " (SELECT id FROM servers WHERE lease < now() FOR UPDATE SKIP LOCKED)"
                )
            return dict(sql.execute("SELECT topic, number FROM generations"))

        self.generations = await self._transact(write)
        self._are_functions_stored = functions is self._functions
        if (now := time.monotonic()) > self._renewed_at + self.lease / 2:
            self._steady_since = now
        self._renewed_at = now
        for event in self._renewed.values():
            event.set()


def _store_server(sql: Sql, row: tuple[Any, ...], functions: list[str], *, is_stored: bool) -> None:
    """The list of functions may be long, so it is written only when it has to be."""
    update = (
        "UPDATE servers SET name = ?, lease = now() + ? * interval '1s', is_serving = ?,"
        " applied = ? WHERE id = ?"
    )
    if not (is_stored and sql.execute(update, row).rowcount):
        sql.execute("DELETE FROM servers WHERE id = ?", row[-1:])
        sql.execute(
            "INSERT INTO servers (name, lease, is_serving, applied, id, functions)"
            " VALUES (?, now() + ? * interval '1s', ?, ?, ?, ?)",
            [*row, functions],
        )
