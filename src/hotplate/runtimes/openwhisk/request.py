"""One POST to an action's runtime, as an exchange of the session underneath."""

import asyncio
from collections.abc import Callable

from hotplate.aio.deadlines import Deadline
from hotplate.clients.openwhisk import Answer
from hotplate.engine.runtime import Exchange, Session
from hotplate.model.errors import CallError
from hotplate.model.invocation import Headers, Invocation

_HEADERS = [(b"Content-Type", b"application/json")]


class Undelivered(Exception):
    """The request certainly never reached the action."""


class RuntimeRequest:
    def __init__(
        self, session: Session, outer: Exchange, limit: int, log: Callable[[str, bytes], None]
    ) -> None:
        self.id, self.deadline = outer.id, outer.deadline
        self.invocation = outer.invocation
        self._session, self._limit = session, limit
        self.log = log
        self._answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._status = self._size = 0
        self._kept = bytearray()

    async def post(self, path: str, body: bytes, timeout: float) -> Answer:
        """Returns the runtime's answer. Raises `CallError`, `TimeoutError` and `Undelivered`."""
        self.invocation = Invocation(self.invocation.function, body, "POST", path, "", _HEADERS)
        timer = Deadline(timeout, lambda: self.fail(TimeoutError()))
        try:
            self._session.send(self)
            return await self._answer
        except (TimeoutError, asyncio.CancelledError):
            self._session.cancel(self)
            raise
        finally:
            timer.cancel()

    def reply(self, status: int, headers: Headers, body: bytes) -> None:
        if not self._answer.done():
            self._answer.set_result(Answer(status, body[: self._limit], len(body)))

    def begin_stream(self, status: int, headers: Headers) -> None:
        self._status = status

    def chunk(self, data: bytes) -> None:
        self._kept += data[: self._limit - len(self._kept)]
        self._size += len(data)
        self._session.consumed(self, len(data))

    def end_stream(self) -> None:
        if not self._answer.done():
            self._answer.set_result(Answer(self._status, bytes(self._kept), self._size))

    def progressed(self) -> None:
        """Progress does not extend the timeout, which is for the whole request."""

    awaits_caller = progressed

    def fail(self, error: CallError | TimeoutError | Undelivered) -> None:
        if not self._answer.done():
            self._answer.set_exception(error)

    def undelivered(self) -> None:
        self.fail(Undelivered())

    abandon = fail
    turned_away = undelivered
