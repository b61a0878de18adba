"""The connection to Kafka. It keeps trying, and says once why it is not getting through."""

import logging
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, TopicAlreadyExistsError

from hotplate.aio import deadlines
from hotplate.aio.retry import retry
from hotplate.aio.tasks import within
from hotplate.fronts.openwhisk.dialects import Dialect
from hotplate.fronts.openwhisk.settings import KafkaSettings
from hotplate.model.backoff import Backoff
from hotplate.model.units import GIB, MIB

log = logging.getLogger(__name__)

T = TypeVar("T")

_BACKOFF = Backoff(0.1, 2.0)
_SEND_TIMEOUT = 120.0
"""Seconds to keep trying a send. By then the controller has given up on the activation."""
_STOP_TIMEOUT = 2.5
_FETCH_WAIT_MILLISECONDS = 20
_TOPIC = {"segment.bytes": 512 * MIB, "retention.bytes": GIB, "retention.ms": 48 * 3600 * 1000}


class MessageTooLarge(Exception):
    pass


class Kafka:
    def __init__(
        self, settings: KafkaSettings, dialect: Dialect, topic: str, tls: ssl.SSLContext
    ) -> None:
        self.topic = settings.prefix + topic
        self.settings, self._dialect = settings, dialect
        self._options: dict[str, Any] = {"bootstrap_servers": settings.hosts, "client_id": topic}
        if settings.uses_tls:
            self._options |= {"security_protocol": "SSL", "ssl_context": tls}
        self._last_error = ""
        self._producer: Any = None
        self._consumer: Any = None
        self._positions: dict[TopicPartition, int] = {}
        """By partition, the offset of the first message that has not been committed."""

    async def open(self) -> None:
        """Returns once Kafka is connected. After opening again, reading resumes at the commit."""
        largest = self.settings.largest_message
        await self._stop_consumer()
        self._producer = self._producer or await self._connect(
            AIOKafkaProducer, max_request_size=largest, request_timeout_ms=10_000
        )
        await self._create_topic()
        self._consumer = await self._connect(
            AIOKafkaConsumer,
            group_id=self.topic,
            enable_auto_commit=False,
            auto_offset_reset=self._dialect.first_offset,
            fetch_max_wait_ms=_FETCH_WAIT_MILLISECONDS,
            max_partition_fetch_bytes=largest,
        )
        # It is the topic's only reader, so it need not wait for a group to be rebalanced.
        numbers = await self._retry(lambda: self._producer.partitions_for(self.topic))
        self._partitions = [TopicPartition(self.topic, number) for number in numbers]
        self._consumer.assign(self._partitions)
        for each in self._partitions:
            if each in self._positions:
                self._consumer.seek(each, self._positions[each])
        await self._save_positions()

    async def close(self) -> None:
        try:
            await self._stop_consumer()
        finally:
            if self._producer:
                await within(_STOP_TIMEOUT, self._producer.stop())

    async def read(self, limit: int) -> Sequence[Any]:
        """Reads up to `limit` messages, and does not commit them."""
        fetch = partial(self._consumer.getmany, timeout_ms=1000, max_records=limit)
        return [message for messages in (await self._retry(fetch)).values() for message in messages]

    async def commit(self) -> None:
        await self._retry(self._consumer.commit)
        await self._save_positions()

    async def lag(self) -> int:
        consumer = self._consumer
        ends = {each: consumer.highwater(each) for each in self._partitions}
        return sum([max(end - await consumer.position(p), 0) for p, end in ends.items() if end])

    async def send(self, topic: str, data: bytes, timeout: float = _SEND_TIMEOUT) -> None:
        """Sends a message, with retries. Raises `MessageTooLarge` and `TimeoutError`."""

        async def attempt() -> None:
            try:
                await self._producer.send_and_wait(self.settings.prefix + topic, data)
            except MessageSizeTooLargeError:
                raise MessageTooLarge from None

        async with deadlines.timeout(timeout):
            await self._retry(attempt)

    async def _save_positions(self) -> None:
        position = self._consumer.position
        self._positions = {p: await self._retry(partial(position, p)) for p in self._partitions}

    async def _stop_consumer(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            await within(_STOP_TIMEOUT, consumer.stop())

    async def _connect(self, kind: Callable[..., Any], **options: object) -> Any:
        async def start() -> Any:
            client = kind(**self._options, **options)
            try:
                await client.start()
            except BaseException:
                await within(_STOP_TIMEOUT, client.stop())
                raise
            return client

        return await self._retry(start)

    async def _create_topic(self) -> None:
        """Tries to create the topic, which may exist already or be made on its first use."""
        config = _TOPIC | {"max.message.bytes": self.settings.largest_message}
        texts = {name: str(value) for name, value in config.items()}
        wanted = NewTopic(self.topic, 1, self.settings.replication, topic_configs=texts)
        admin = AIOKafkaAdminClient(**self._options, request_timeout_ms=10_000)
        try:
            await admin.start()
            for _, code, *why in (await admin.create_topics([wanted])).topic_errors:
                if code not in (0, TopicAlreadyExistsError.errno):
                    log.warning("Kafka did not create %s: error %s %s", self.topic, code, why)
        except (KafkaError, OSError, NotImplementedError) as error:
            log.info("Kafka did not create %s: %s", self.topic, error)
        finally:
            await admin.close()

    async def _retry(self, work: Callable[[], Awaitable[T]]) -> T:
        began, has_failed = time.monotonic(), False

        def report(error: Exception) -> None:
            nonlocal has_failed
            has_failed = True
            if str(error) != self._last_error and time.monotonic() - began > _BACKOFF.first:
                self._last_error = str(error)
                log.warning("still trying Kafka at %s: %s", self.settings.hosts, error)

        result = await retry(work, (KafkaError, OSError), _BACKOFF, report=report)
        self._last_error = "" if has_failed else self._last_error
        return result
