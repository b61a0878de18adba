"""Activations from Kafka: each is committed, run, and acknowledged so as to free one slot."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from hotplate.engine.tasks import Tasks
from hotplate.fronts.openwhisk.actions import Unfetchable
from hotplate.fronts.openwhisk.broker import Broker, TooLarge
from hotplate.fronts.openwhisk.invoker import Activation, Invoker
from hotplate.fronts.openwhisk.message import Message, parse_message
from hotplate.fronts.openwhisk.metrics import WhiskMetrics
from hotplate.fronts.openwhisk.records import Acks, Record
from hotplate.fronts.openwhisk.responses import Status
from hotplate.fronts.openwhisk.settings import InvokerSettings

log = logging.getLogger(__name__)

_PING_EVERY = 1.0
_BLOCKLIST_EVERY = 300.0


class Feed:
    def __init__(
        self, settings: InvokerSettings, broker: Broker, invoker: Invoker, metrics: WhiskMetrics
    ) -> None:
        self.is_open = asyncio.Event()
        self.activations = Tasks()
        self._settings, self._dialect = settings, settings.dialect
        self._broker, self._invoker, self._metrics = broker, invoker, metrics
        self._acks = Acks(settings)
        self._blocked: set[str] = set()
        self._has_room = asyncio.Event()
        self._taking = asyncio.Lock()
        """Held from a commit until its messages are running, so that stopping loses none."""
        self._tasks = Tasks()

    def open(
        self, blocklist: Callable[[], Awaitable[set[str]]], is_enabled: Callable[[], bool]
    ) -> None:
        self._tasks.spawn(self._follow_blocklist(blocklist, is_enabled), "follow the blocklist")

    async def stop_reading(self) -> None:
        async with self._taking:
            await self._tasks.cancel()
        if self._dialect.pings and self.is_open.is_set():
            await self._ping(is_enabled=False)

    async def close(self) -> None:
        await self._tasks.cancel()
        await self.activations.cancel()
        await self._broker.close()

    async def _follow_blocklist(
        self, blocklist: Callable[[], Awaitable[set[str]]], is_enabled: Callable[[], bool]
    ) -> None:
        """Messages are read only after a first try, or a blocked one could slip through."""
        reading = None
        while True:
            try:
                self._blocked = await blocklist()
            except Unfetchable as error:
                log.warning("the blocklist stays as it was: %s", error)
            reading = reading or self._tasks.spawn(self._read(is_enabled), "read from Kafka")
            await asyncio.sleep(_BLOCKLIST_EVERY)

    async def _read(self, is_enabled: Callable[[], bool]) -> None:
        broker = self._broker
        await broker.open()
        log.info("reading %s", broker.topic)
        self.is_open.set()
        if self._dialect.pings:
            self._tasks.spawn(self._keep_pinging(is_enabled), "ping")
        while True:
            while (room := self._settings.capacity - len(self.activations)) <= 0:
                self._has_room.clear()
                await self._has_room.wait()
            if messages := await broker.read(room):
                async with self._taking:
                    await broker.commit()
                    for each in messages:
                        self._take(each.value, each.timestamp)
            self._metrics.lags[broker.topic] = await broker.lag()

    def _take(self, data: bytes | None, sent_at: int) -> None:
        waited = max(time.time() - sent_at / 1000, 0)
        self._metrics.observe("kafka_topic_start_seconds", waited, self._broker.topic)
        try:
            message = parse_message(data or b"")
            if message.root_controller_index is None:
                raise ValueError("it has no rootControllerIndex")
        except ValueError as error:
            log.error("a message from Kafka was dropped: %s", error)
            return
        task = self.activations.spawn(self._handle(message), "activation")
        task.add_done_callback(lambda _: self._has_room.set())

    async def _handle(self, message: Message) -> None:
        acks, dialect = self._acks, self._dialect
        if why := self._reason_to_skip(message):
            log.warning("the activation %s was not run: %s", message.activation_id, why)
            await self._send(
                message, partial(acks.combined, message, status=Status.APPLICATION_ERROR)
            )
            return
        results: list[asyncio.Task[None]] = []

        def send_result(record: Record) -> None:
            sending = self._send(message, partial(acks.result, message), record)
            results.append(asyncio.create_task(sending, name="send a result"))

        activation = Activation(message, {"invokedVia": "kafka"})
        activation.on_result = send_result if dialect.splits_acks and message.blocking else None
        await self._invoker.activate(activation)
        await asyncio.gather(*results)
        if results or (dialect.splits_acks and activation.run and not message.blocking):
            await self._send(message, lambda _: acks.completion(message, activation.status))
        else:
            combined = partial(acks.combined, message, status=activation.status)
            await self._send(message, combined, activation.record if message.blocking else None)

    def _reason_to_skip(self, message: Message) -> str | None:
        oldest = self._dialect.oldest_blocking_message
        if message.user.namespace.name in self._blocked:
            return f"the namespace {message.user.namespace.name} is blocked"
        is_stale = oldest and message.blocking and time.time() - message.started > oldest
        return "its caller has long since given up" if is_stale else None

    async def _send(
        self, message: Message, ack: Callable[[Record | None], bytes], record: Record | None = None
    ) -> None:
        assert message.root_controller_index is not None
        topic = f"completed{message.root_controller_index.as_string}"
        try:
            try:
                await self._broker.send(topic, ack(record))
            except TooLarge:
                if record and not self._dialect.stores_blocking_calls:
                    self._invoker.store(message, record)  # where its id sends the controller
                await self._broker.send(topic, ack(None))
        except (TimeoutError, TooLarge):
            log.error("the activation %s could not be acknowledged", message.activation_id)

    async def _keep_pinging(self, is_enabled: Callable[[], bool]) -> None:
        was_enabled = True
        while True:
            # One ping says that it is disabled, and silence says the rest.
            if (now_enabled := is_enabled()) or was_enabled:
                await self._ping(is_enabled=now_enabled)
            was_enabled = now_enabled
            await asyncio.sleep(_PING_EVERY)

    async def _ping(self, *, is_enabled: bool) -> None:
        with contextlib.suppress(TimeoutError):
            await self._broker.send("health", self._acks.ping(is_enabled=is_enabled), _PING_EVERY)
