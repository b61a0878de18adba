"""Does one part of the work for many calls in a row, and not each call's parts in a row.

A warm call runs through more code than a processor's caches and branch predictor hold. Taken a
part at a time, for all the calls of a turn of the loop, the same code runs about a fifth sooner.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


class Stage(Generic[T]):
    """Collects items, and does the work for each in the next turn of the loop, in order."""

    def __init__(self, work: Callable[[T], None]) -> None:
        self._work = work
        self._items: list[T] = []

    def add(self, item: T, *, is_alone: bool) -> None:
        """An item that `is_alone` has no others to wait for, so its work is done at once."""
        if is_alone:
            self._work(item)
            return
        if not self._items:
            asyncio.get_running_loop().call_soon(self._run)
        self._items.append(item)

    def _run(self) -> None:
        items, self._items, work = self._items, [], self._work
        for item in items:
            try:
                work(item)
            except Exception:
                log.exception("%s has failed", work.__qualname__)
