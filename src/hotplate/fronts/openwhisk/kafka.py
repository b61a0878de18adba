"""The invoker's use of Kafka: it reads its own topic as a member of a group, and sends to others.

Upstream's invokers join the same group, so one can run beside this one under the same number. The
group gives the topic to one member, and refuses the commits of any other. Each of them runs a
message only after committing it, so none is run twice.
"""

import asyncio
import logging
import secrets
import ssl
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.admin import NewTopic
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import (
    CommitFailedError,
    MessageSizeTooLargeError,
    NoError,
    TopicAlreadyExistsError,
    for_code,
)

from hotplate.aio import deadlines
from hotplate.aio.tasks import within
from hotplate.fronts.openwhisk.kafka_connection import STOP_TIMEOUT, Connector
from hotplate.fronts.openwhisk.kafka_settings import KafkaSettings

log = logging.getLogger(__name__)

_SEND_TIMEOUT = 120.0
"""Seconds to keep trying a send. By then the controller has given up on the activation."""
_CLIENT_PREFIX = "Hotplate-"
"""Java's range assignor gives a lone partition to the first name, and Apache's is `consumer-`.

So the old invoker loses the topic while it can still finish its activations.
"""


class MessageTooLarge(Exception):
    pass


class Kafka(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, settings: KafkaSettings, topic: str, tls: ssl.SSLContext | None) -> None:
        self.topic, self.settings = settings.prefix + topic, settings
        self.has_topic = False
        """Whether the group has given this member any of the topic."""
        self.lag = 0
        self._name = f"{_CLIENT_PREFIX}{topic}-{secrets.token_hex(4)}"
        self._connector = Connector(settings, self._name, tls)
        self._producer: Any = None
        self._consumer: Any = None
        self._first_offsets: dict[TopicPartition, int] = {}
        """Where to begin if the group has no commit, when that is not the topic's beginning."""
        self._uncommitted: dict[TopicPartition, int] = {}
        self._committing = asyncio.Lock()
        """Holds back a rebalance, so that none comes between a read and its commit."""

    async def open(self) -> None:
        """Returns once Kafka is connected. After opening again, reading resumes at the commit."""
        settings, connector = self.settings, self._connector
        await self.leave()
        self._producer = self._producer or await connector.start(
            AIOKafkaProducer, max_request_size=settings.largest_message, **settings.producer
        )
        await connector.ask(self._create_topic)
        numbers = await connector.retry(partial(self._producer.partitions_for, self.topic))
        self._consumer = await connector.start(
            AIOKafkaConsumer,
            group_id=self.topic,
            enable_auto_commit=False,
            partition_assignment_strategy=[RangePartitionAssignor],  # which every upstream has
            max_partition_fetch_bytes=settings.largest_message,
            **settings.consumer,
        )
        # Joining comes later and takes time, and what is sent meanwhile must not be skipped.
        if settings.consumer["auto_offset_reset"] == "latest" and not self._first_offsets:
            parts = [TopicPartition(self.topic, number) for number in numbers]
            self._first_offsets = await connector.retry(partial(self._consumer.end_offsets, parts))

    def join(self) -> None:
        """Joins the group, which may take the topic from another invoker."""
        self._consumer.subscribe([self.topic], listener=self)

    async def leave(self) -> None:
        consumer, self._consumer = self._consumer, None
        self._give_up_topic()
        if consumer:
            await within(STOP_TIMEOUT, consumer.stop())

    async def close(self) -> None:
        try:
            await self.leave()
        finally:
            if self._producer:
                await within(STOP_TIMEOUT, self._producer.stop())

    async def has_successor(self) -> bool:
        """Whether the group is known to have another member."""
        members = []

        async def describe(admin: Any) -> None:
            [reply] = await admin.describe_consumer_groups([self.topic])
            members.extend(reply.to_object()["groups"][0]["members"])

        await within(STOP_TIMEOUT, self._connector.ask(describe))
        return any(each["client_id"] != self._name for each in members)

    async def read(self, limit: int) -> Sequence[Any]:
        """Reads up to `limit` messages, and does not commit them."""
        fetch = partial(self._consumer.getmany, timeout_ms=1000, max_records=limit)
        found = await self._connector.retry(fetch)
        self._uncommitted = {part: messages[-1].offset + 1 for part, messages in found.items()}
        highwater = self._consumer.highwater
        self.lag = sum(max((highwater(p) or 0) - at, 0) for p, at in self._uncommitted.items())
        return [message for messages in found.values() for message in messages]

    async def commit(self, messages: Sequence[Any]) -> Sequence[Any]:
        """Commits the last read, and returns what is ours to run. The group rereads the rest."""
        mark = secrets.token_hex(8)

        async def attempt() -> bool:
            try:
                await self._consumer.commit(offsets)
            except CommitFailedError:
                self._give_up_topic()
                # An earlier try may have been stored, and only its reply lost.
                stored = await self._connector.ask(
                    lambda admin: admin.list_consumer_group_offsets(self.topic, None, [*offsets])
                )
                return any(each.metadata == mark for each in stored.values())
            return True

        async with self._committing:
            offsets = {part: (offset, mark) for part, offset in self._uncommitted.items()}
            is_ours = self.has_topic and bool(offsets) and await self._connector.retry(attempt)
        return [each for each in messages if is_ours and (each.topic, each.partition) in offsets]

    async def send(self, topic: str, data: bytes, timeout: float = _SEND_TIMEOUT) -> None:
        """Sends a message, with retries. Raises `MessageTooLarge` and `TimeoutError`."""

        async def attempt() -> None:
            try:
                await self._producer.send_and_wait(self.settings.prefix + topic, data)
            except MessageSizeTooLargeError:
                raise MessageTooLarge from None

        async with deadlines.timeout(timeout):
            await self._connector.retry(attempt)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        async with self._committing:
            self._give_up_topic()

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        if not (consumer := self._consumer):
            return
        if not assigned:
            log.warning("another invoker is reading %s, so this one stands by", self.topic)
            return
        async with self._committing:
            for part in self._first_offsets.keys() & assigned:
                if await self._connector.retry(partial(consumer.committed, part)) is None:
                    consumer.seek(part, self._first_offsets[part])
                    self._uncommitted.pop(part, None)
            self.has_topic = True
        log.info("reading %s", self.topic)

    def _give_up_topic(self) -> None:
        self.has_topic, self._uncommitted = False, {}

    async def _create_topic(self, admin: Any) -> None:
        """A refusal is only logged, since somebody else may create the topic."""
        settings = self.settings
        if self.topic in await admin.list_topics():
            return
        wanted = NewTopic(
            self.topic, settings.partitions, settings.replication, topic_configs={**settings.topic}
        )
        for _, code, *why in (await admin.create_topics([wanted])).topic_errors:
            if (error := for_code(code)).retriable:
                raise error(*why)
            if error not in (NoError, TopicAlreadyExistsError):
                log.warning("Kafka did not create %s: %s", self.topic, error(*why))
