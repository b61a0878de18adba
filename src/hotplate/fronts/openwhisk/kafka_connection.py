"""Starts aiokafka's clients. It keeps trying, and says once why it is not getting through."""

import logging
import ssl
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError

from hotplate.aio.retry import retry
from hotplate.aio.tasks import within
from hotplate.fronts.openwhisk.kafka_settings import KafkaSettings
from hotplate.model.backoff import Backoff

log = logging.getLogger(__name__)

T = TypeVar("T")

STOP_TIMEOUT = 2.5

_BACKOFF = Backoff(0.1, 2.0)
_REQUEST_TIMEOUT_MILLISECONDS = 10_000


class Connector:
    def __init__(self, settings: KafkaSettings, name: str, tls: ssl.SSLContext | None) -> None:
        self._hosts = settings.hosts
        self._options: dict[str, Any] = {"client_id": name, "ssl_context": tls, **settings.security}
        self._last_error = ""

    async def start(self, kind: Callable[..., Any], **options: object) -> Any:
        """Returns a consumer or a producer, once it has connected."""

        async def attempt() -> Any:
            client = kind(bootstrap_servers=self._hosts, **self._options, **options)
            try:
                await self._bootstrap(client)
            except BaseException:
                await within(STOP_TIMEOUT, client.stop())
                raise
            return client

        return await self.retry(attempt)

    async def ask(self, question: Callable[[Any], Awaitable[T]]) -> T:
        """Calls `question` with an admin client, until it raises no error of Kafka's."""

        async def attempt() -> T:
            admin = AIOKafkaAdminClient(
                bootstrap_servers=self._hosts,
                request_timeout_ms=_REQUEST_TIMEOUT_MILLISECONDS,
                **self._options,
            )
            try:
                await self._bootstrap(admin)
                return await question(admin)
            finally:
                await admin.close()

        return await self.retry(attempt)

    async def retry(self, work: Callable[[], Awaitable[T]]) -> T:
        began, has_failed = time.monotonic(), False

        def report(error: Exception) -> None:
            nonlocal has_failed
            has_failed = True
            why = str(error) or type(error).__name__
            if why != self._last_error and time.monotonic() - began > _BACKOFF.first:
                self._last_error = why
                log.warning("still trying Kafka at %s: %s", self._hosts, why)

        result = await retry(work, (KafkaError, OSError), _BACKOFF, report=report)
        self._last_error = "" if has_failed else self._last_error
        return result

    async def _bootstrap(self, client: Any) -> None:
        try:
            await client.start()
        except KafkaConnectionError:
            # Its error does not say why, such as a wrong password. A connection of our own does.
            host, port, _ = collect_hosts(self._hosts, randomize=False)[0]
            timeout = _REQUEST_TIMEOUT_MILLISECONDS
            (await create_conn(host, port, request_timeout_ms=timeout, **self._options)).close()
            raise
