"""Keeps long-lived tasks running, and tells the health check of those that cannot be kept."""

import asyncio
import contextlib
import logging
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from hotplate.model.backoff import Backoff

log = logging.getLogger(__name__)

_BACKOFF = Backoff(0.1, 10.0)
_FAILURES_IN_A_ROW = 5
"""A task that has failed this often fails the health check."""
_RECOVERED_AFTER = 45.0
"""Seconds that a task has to run for its failures to be forgotten."""
_DIED = "has died"


@dataclass(eq=False, slots=True)
class _Failures:
    task: str
    count: int = 0
    cause: str = ""
    forgotten_at: float = math.inf


class Health:
    """What one server knows of its tasks. It hears of those begun inside `watching`."""

    def __init__(self) -> None:
        self.restarts: Counter[str] = Counter()
        """By the task's name."""
        self._failures: set[_Failures] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        token = _health.set(self)
        try:
            yield
        finally:
            _health.reset(token)

    def fail(self, task: str, error: BaseException) -> None:
        """For good, since the task cannot be begun again."""
        if not any(each.task == task and each.cause == _DIED for each in self._failures):
            self._failures.add(_Failures(task, _FAILURES_IN_A_ROW, _DIED))
        log.error("the task %r failed; restart the server", task, exc_info=error)

    def problems(self) -> list[str]:
        """Empty if all is well. The causes are in the log, since the health check is public."""
        now = time.monotonic()
        return sorted(
            f"the task {each.task!r} {each.cause}"
            for each in self._failures
            if each.count >= _FAILURES_IN_A_ROW and now < each.forgotten_at
        )


_health: ContextVar[Health] = ContextVar("health")


def current_health() -> Health:
    """Outside a server, one that nobody reads."""
    return _health.get(None) or Health()


async def keep_running(work: Callable[[], Awaitable[object]], name: str) -> None:
    """Runs the work until it returns, and begins it again, with back-off, whenever it raises.

    `name` becomes a metric's label, so it names the job and not one function or pod.
    """
    health, failures = current_health(), _Failures(name, cause="keeps failing")
    try:
        while error := await _failure_of(work):
            if time.monotonic() >= failures.forgotten_at:
                failures.count = 0
            failures.count += 1
            delay = _BACKOFF.delay(failures.count)
            failures.forgotten_at = time.monotonic() + delay + _RECOVERED_AFTER
            health._failures.add(failures)
            health.restarts[name] += 1
            log.error("the task %r failed, and starts again in %.1f s", name, delay, exc_info=error)
            await asyncio.sleep(delay)
    finally:
        health._failures.discard(failures)


async def vital(work: Awaitable[object], name: str) -> None:
    """Runs work that cannot be begun again. If it raises, the health check fails for good."""
    if error := await _failure_of(lambda: work):
        current_health().fail(name, error)


async def _failure_of(work: Callable[[], Awaitable[object]]) -> BaseException | None:
    try:
        await work()
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        return error  # only something that it awaited was cancelled
    except Exception as error:
        return error
    return None
