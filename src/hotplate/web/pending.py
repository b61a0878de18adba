"""Work that tells of its end by a callback, so that waiting for it takes no task."""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Pending(Generic[T]):
    """Nothing happens until it is started or awaited, which may be done once."""

    __slots__ = ()

    def start(self, done: Callable[[T], None], failed: Callable[[BaseException], None]) -> None:
        """Unless it is cancelled, one of the two is called once, perhaps before this returns."""
        raise NotImplementedError

    def cancel(self) -> None:
        raise NotImplementedError

    def __await__(self) -> Generator[Any, None, T]:
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        # The future is cancelled a turn of the loop before the task that waits for it hears so.
        self.start(
            lambda value: None if outcome.done() else outcome.set_result(value),
            lambda error: None if outcome.done() else outcome.set_exception(error),
        )
        try:
            return (yield from outcome.__await__())
        except asyncio.CancelledError:
            self.cancel()
            raise


class InTask(Pending[T]):
    """Any awaitable, in a task of its own."""

    __slots__ = ("_work", "_task", "_done", "_failed", "_is_cancelled")

    def __init__(self, work: Awaitable[T]) -> None:
        self._work = work
        self._is_cancelled = False

    def start(self, done: Callable[[T], None], failed: Callable[[BaseException], None]) -> None:
        self._done, self._failed = done, failed
        self._task = asyncio.ensure_future(self._work)
        self._task.add_done_callback(self._ended)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._task.cancel()

    def _ended(self, task: asyncio.Future[T]) -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if self._is_cancelled:
            return
        if error:
            self._failed(error)
        else:
            self._done(task.result())
