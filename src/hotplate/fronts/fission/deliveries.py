"""Fetches packages in the background, so that a slow one holds up no other function."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from hotplate.engine.tasks import Tasks
from hotplate.fronts.fission.fetcher import Delivery, Fetcher, Order
from hotplate.fronts.fission.inventory import Unusable
from hotplate.fronts.fission.schema import Key
from hotplate.model.errors import CallError
from hotplate.model.function import Code

_FIRST_DELAY, _LONGEST_DELAY = 1.0, 15.0


@dataclass(slots=True)
class _Progress:
    functions: set[Key] = field(default_factory=set)
    outcome: Delivery | CallError | None = None
    task: asyncio.Task[None] | None = None


class Deliveries:
    def __init__(self, fetcher: Fetcher, on_news: Callable[[Key], None]) -> None:
        self._fetcher, self._on_news = fetcher, on_news
        self._progress: dict[Order, _Progress] = {}
        self._orders: dict[Key, Order] = {}
        self._tasks = Tasks()

    def get(self, function: Key, order: Order) -> Delivery | None:
        """None while it is on its way. Raises `CallError`."""
        if self._orders.get(function) != order:
            self.forget(function)
        self._orders[function] = order
        progress = self._progress.setdefault(order, _Progress())
        progress.functions.add(function)
        progress.task = progress.task or self._tasks.spawn(self._fetch(order, progress), "fetch")
        if isinstance(progress.outcome, CallError):
            raise progress.outcome.copy()
        return progress.outcome

    def forget(self, function: Key) -> None:
        if order := self._orders.pop(function, None):
            progress = self._progress[order]
            progress.functions.discard(function)
            if not progress.functions and progress.task:
                progress.task.cancel()
                del self._progress[order]

    def snapshots(self) -> set[Code] | None:
        """Those that are needed, unless more are being made."""
        outcomes = [each.outcome for each in self._progress.values()]
        if len(self._tasks):
            return None
        done = [each for each in outcomes if isinstance(each, Delivery)]
        return {e.code for e in done} | {e.dependencies.inputs for e in done if e.dependencies}

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _fetch(self, order: Order, progress: _Progress) -> None:
        delay = _FIRST_DELAY
        while True:
            try:
                progress.outcome = await self._fetcher.fetch(order)
            except CallError as error:
                progress.outcome = error
            for function in progress.functions:
                self._on_news(function)
            if isinstance(progress.outcome, Delivery | Unusable):
                return
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY)
