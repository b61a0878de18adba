"""Tries a piece of work again after failures that are expected to pass."""

import asyncio
import itertools
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from hotplate.model.backoff import Backoff

T = TypeVar("T")


async def retry(
    work: Callable[[], Awaitable[T]],
    on: type[Exception] | tuple[type[Exception], ...],
    backoff: Backoff,
    *,
    timeout: float = math.inf,
    report: Callable[[Exception], object] | None = None,
) -> T:
    """Returns the first result. `report` hears of each failure before a retry, and may raise.

    No attempt begins after `timeout` seconds: the last error is raised instead.
    """
    give_up, failures = time.monotonic() + timeout, itertools.count(1)
    while True:
        try:
            return await work()
        except on as error:
            delay = backoff.delay(next(failures))
            if time.monotonic() + delay > give_up:
                raise
            if report:
                report(error)
        await asyncio.sleep(delay)
