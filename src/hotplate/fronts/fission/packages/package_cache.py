"""Fetches packages in the background, so that a slow one holds up no other function."""

import asyncio
import logging
from collections.abc import Callable, Set
from dataclasses import dataclass, field

from hotplate.aio.tasks import finish_in_thread
from hotplate.aio.work_queue import Requeue, WorkQueue
from hotplate.artifacts.snapshots import Snapshots
from hotplate.fronts.fission.packages.fetcher import Delivery, Fetcher, Order
from hotplate.fronts.fission.resources.resource_cache import Unusable
from hotplate.fronts.fission.resources.schema import Key
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Code

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Progress:
    functions: set[Key] = field(default_factory=set)
    outcome: Delivery | CallError | None = None


class PackageCache:
    def __init__(self, fetcher: Fetcher, on_news: Callable[[Key], None]) -> None:
        self._fetcher, self._on_news = fetcher, on_news
        self._progress: dict[Order, _Progress] = {}
        self._orders: dict[Key, Order] = {}
        self._under_way = 0
        self._pruning = asyncio.Lock()
        self._queue = WorkQueue("fetch packages", self._fetch, backoff=Backoff(1.0, 15.0))

    def get(self, function: Key, order: Order) -> Delivery | None:
        """None while it is on its way. Raises `CallError`."""
        if self._orders.get(function) != order:
            self.forget(function)
        self._orders[function] = order
        if order not in self._progress:
            self._queue.add(order)
        progress = self._progress.setdefault(order, _Progress())
        progress.functions.add(function)
        if isinstance(progress.outcome, CallError):
            raise progress.outcome.copy()
        return progress.outcome

    def forget(self, function: Key) -> None:
        if order := self._orders.pop(function, None):
            progress = self._progress[order]
            progress.functions.discard(function)
            if not progress.functions:
                self._queue.cancel(order)
                del self._progress[order]

    def snapshots(self) -> set[Code] | None:
        """Those that are needed, unless more are being made."""
        outcomes = [each.outcome for each in self._progress.values()]
        if self._under_way:
            return None
        done = [each for each in outcomes if isinstance(each, Delivery)]
        return {e.code for e in done} | {e.dependencies.inputs for e in done if e.dependencies}

    async def prune(self, snapshots: Snapshots, in_use: Set[Code]) -> None:
        """No fetch begins meanwhile, since its snapshot would look unneeded."""
        async with self._pruning:
            if (needed := self.snapshots()) is not None:
                await finish_in_thread(snapshots.prune, needed | in_use)

    async def close(self) -> None:
        await self._queue.close()

    async def _fetch(self, order: Order) -> None:
        progress = self._progress[order]
        progress.outcome = await self._attempt(order)
        for function in progress.functions:
            self._on_news(function)
        if not isinstance(progress.outcome, Delivery | Unusable):
            raise Requeue

    async def _attempt(self, order: Order) -> Delivery | CallError:
        async with self._pruning:
            self._under_way += 1
        try:
            return await self._fetcher.fetch(order)
        except CallError as error:
            return error
        except Exception as error:
            log.exception("the package %s could not be fetched", order.package)
            message = f"cannot fetch the package {order.package}: {type(error).__name__}"
            return CallError(Reason.START_FAILED, message)
        finally:
            self._under_way -= 1
