"""Activations from Kafka: each is committed, run, and acknowledged so as to free one slot."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from hotplate.aio.supervision import current_health
from hotplate.aio.tasks import Tasks, within
from hotplate.fronts.openwhisk.actions import StoreUnavailable
from hotplate.fronts.openwhisk.invoker import Activation, Invoker
from hotplate.fronts.openwhisk.kafka import Kafka, MessageTooLarge
from hotplate.fronts.openwhisk.message import Message, parse_message
from hotplate.fronts.openwhisk.records import ActivationRecord
from hotplate.fronts.openwhisk.responses import StatusCode
from hotplate.model.admission import CALL_OVERHEAD
from hotplate.model.budget import Claim

log = logging.getLogger(__name__)

_PING_EVERY = 1.0
_BLOCKLIST_EVERY = 300.0
_STUCK_AFTER = 10.0
"""The reader counts as stuck after this. A read takes a second at most while Kafka answers."""
_LOOK_FOR_ROOM_EVERY = 0.1
_OWNER = "Kafka"
"""A topic cannot be read for one action and not for another, so its messages have one share."""


class Consumer:
    def __init__(self, invoker: Invoker, kafka: Kafka) -> None:
        self.is_open = asyncio.Event()
        self.activations = Tasks()
        self._invoker, self._kafka = invoker, kafka
        self._dialect, self._acks = invoker.settings.dialect, invoker.acks
        self._blocked: set[str] = set()
        self._tried_blocklist = asyncio.Event()
        self._may_read = asyncio.Event()
        self._is_live_until = 0.0
        """When the reader counts as stuck or dead, unless it gets further before then."""
        self._said_enabled = False
        self._has_room = asyncio.Event()
        self._dispatching = asyncio.Lock()
        """Held from a commit until its messages are running, so that stopping loses none."""
        self._tasks = Tasks()

    def open(self, blocklist: Callable[[], Awaitable[set[str]]]) -> None:
        """Connects to Kafka. No message is taken until `begin`."""
        self._tasks.keep(partial(self._follow_blocklist, blocklist), "follow the blocklist")
        self._tasks.keep(self._read, "read from Kafka")
        if self._dialect.pings:
            self._tasks.keep(self._keep_pinging, "ping")

    def begin(self) -> None:
        self._may_read.set()

    async def stop_reading(self) -> None:
        async with self._dispatching:
            await self._tasks.cancel()
        await self._say_disabled()
        await self._kafka.leave()

    async def close(self) -> None:
        await self._tasks.cancel()
        await self.activations.cancel()
        await self._kafka.close()

    async def _follow_blocklist(self, blocklist: Callable[[], Awaitable[set[str]]]) -> None:
        while True:
            try:
                self._blocked = await blocklist()
            except StoreUnavailable as error:
                log.warning("the blocklist stays as it was: %s", error)
            finally:
                self._tried_blocklist.set()
            await asyncio.sleep(_BLOCKLIST_EVERY)

    async def _read(self) -> None:
        kafka = self._kafka
        await self._tried_blocklist.wait()  # or a blocked message could slip through
        await kafka.open()
        self.is_open.set()
        await self._may_read.wait()
        kafka.join()
        try:
            while True:
                # Full of activations that wait for the store, it should be sent no more.
                if (room := self._room()) > 0 or not self._invoker.backlog.is_blocking:
                    self._is_live_until = time.monotonic() + _STUCK_AFTER
                if room > 0:
                    await self._read_some(room)
                else:
                    self._has_room.clear()
                    await within(_LOOK_FOR_ROOM_EVERY, self._has_room.wait())
        finally:
            self._is_live_until = 0.0

    def _room(self) -> int:
        """How many messages may be taken, should each be as large as one can be."""
        bodies, largest = self._invoker.bodies, self._kafka.settings.largest_message + CALL_OVERHEAD
        share = (bodies.capacity - bodies.used - bodies.held(_OWNER)) // 2
        fitting = max(share // largest, 0 if self.activations else 1)
        return min(fitting, self._invoker.settings.capacity - len(self.activations))

    async def _read_some(self, limit: int) -> None:
        kafka = self._kafka
        if messages := await kafka.read(limit):
            async with self._dispatching:
                for each in await kafka.commit(messages):
                    try:
                        self._dispatch(each.value or b"", each.timestamp)
                    except ValueError as error:
                        log.error("a message from Kafka was dropped: %s", error)
                    except Exception:  # the rest are committed too, and would be lost with it
                        log.exception("a message from Kafka was dropped")
        self._invoker.metrics.lags[kafka.topic] = kafka.lag

    def _dispatch(self, data: bytes, sent_at: int | None) -> None:
        """Starts a message's activation. Raises `ValueError` if the message is not valid."""
        waited = max(time.time() - sent_at / 1000, 0) if sent_at else 0
        self._invoker.metrics.observe("kafka_topic_start_seconds", waited, self._kafka.topic)
        message = parse_message(data)
        if message.root_controller_index is None:
            raise ValueError("it has no rootControllerIndex")
        claim = Claim(self._invoker.bodies, _OWNER)
        claim.charge(len(data) + CALL_OVERHEAD)
        task = self.activations.spawn(self._handle(message, claim), "activation")
        task.add_done_callback(lambda _: claim.release())
        task.add_done_callback(lambda _: self._has_room.set())

    async def _handle(self, message: Message, claim: Claim) -> None:
        acks, dialect = self._acks, self._dialect
        if why := self._reason_to_skip(message):
            log.warning("the activation %s was not run: %s", message.activation_id, why)
            failed = partial(acks.combined, message, status=StatusCode.APPLICATION_ERROR)
            await self._send(message, failed)
            return
        results: list[asyncio.Task[None]] = []

        def send_result(record: ActivationRecord) -> None:
            sending = self._send(message, partial(acks.result, message), record)
            results.append(asyncio.create_task(sending, name="send a result"))

        activation = Activation(message, {"invokedVia": "kafka"})
        activation.on_result = send_result if dialect.splits_acks and message.blocking else None
        await self._invoker.activate(activation)
        status, has_run = activation.status, activation.run is not None
        record = activation.record if message.blocking and not results else None
        # Kafka may be away for minutes, so only what an ack needs is kept, and that counts.
        claim.charge(len(activation.record["response"]["result"]))
        claim.charge(sum(map(len, record["logs"])) if record else 0)
        del activation
        await asyncio.gather(*results)
        if results or (dialect.splits_acks and has_run and not message.blocking):
            await self._send(message, lambda _: acks.completion(message, status))
        else:
            await self._send(message, partial(acks.combined, message, status=status), record)

    def _reason_to_skip(self, message: Message) -> str | None:
        oldest = self._dialect.oldest_blocking_message
        if message.user.namespace.name in self._blocked:
            return f"the namespace {message.user.namespace.name} is blocked"
        is_stale = oldest and message.blocking and time.time() - message.started > oldest
        return "its caller has long since given up" if is_stale else None

    async def _send(
        self,
        message: Message,
        ack: Callable[[ActivationRecord | None], bytes],
        record: ActivationRecord | None = None,
    ) -> None:
        assert message.root_controller_index is not None
        topic = f"completed{message.root_controller_index.as_string}"
        try:
            try:
                await self._kafka.send(topic, ack(record))
            except MessageTooLarge:
                if record:
                    self._invoker.store_for_the_controller(message, record)
                await self._kafka.send(topic, ack(None))
        except (TimeoutError, MessageTooLarge):
            log.error("the activation %s could not be acknowledged", message.activation_id)

    async def _keep_pinging(self) -> None:
        await self.is_open.wait()
        await self._may_read.wait()
        while True:
            is_live = time.monotonic() < self._is_live_until and not current_health().problems()
            if not (is_live and self._invoker.is_enabled):
                await self._say_disabled()
            elif self._kafka.has_topic:
                self._said_enabled = True
                await self._ping(is_enabled=True)
            await asyncio.sleep(_PING_EVERY)

    async def _say_disabled(self) -> None:
        """One ping says it, and silence says the rest.

        Another member of the group has the same number, and the ping would mark it down too.
        """
        if self._said_enabled and not await self._kafka.has_successor():
            await self._ping(is_enabled=False)
        self._said_enabled = False

    async def _ping(self, *, is_enabled: bool) -> None:
        with contextlib.suppress(TimeoutError):
            await self._kafka.send("health", self._acks.ping(is_enabled=is_enabled), _PING_EVERY)
