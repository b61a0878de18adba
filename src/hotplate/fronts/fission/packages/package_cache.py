"""Fetches packages in the background, so that a slow one holds up no other function."""

import asyncio
import logging
from collections.abc import Callable, Set
from dataclasses import dataclass, field

from hotplate.aio.tasks import finish_in_thread
from hotplate.aio.work_queue import Requeue, WorkQueue
from hotplate.fronts.fission.packages.fetcher import FetchedPackage, Fetcher, FetchRequest
from hotplate.fronts.fission.resources.resource_cache import Unusable
from hotplate.fronts.fission.resources.schema import Key
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Code

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Entry:
    functions: set[Key] = field(default_factory=set)
    outcome: FetchedPackage | CallError | None = None


class PackageCache:
    def __init__(self, fetcher: Fetcher, on_change: Callable[[Key], None]) -> None:
        self._fetcher, self._on_change = fetcher, on_change
        self._entries: dict[FetchRequest, _Entry] = {}
        self._requests: dict[Key, FetchRequest] = {}
        self._in_flight = 0
        self._pruning = asyncio.Lock()
        self._queue = WorkQueue("fetch packages", self._fetch, backoff=Backoff(1.0, 15.0))

    def get(self, function: Key, request: FetchRequest) -> FetchedPackage | None:
        """The function's package, or None while it is being fetched. Raises `CallError`."""
        if self._requests.get(function) != request:
            self.forget(function)
        self._requests[function] = request
        if request not in self._entries:
            self._queue.add(request)
        entry = self._entries.setdefault(request, _Entry())
        entry.functions.add(function)
        if isinstance(entry.outcome, CallError):
            raise entry.outcome.copy()
        return entry.outcome

    def forget(self, function: Key) -> None:
        if request := self._requests.pop(function, None):
            entry = self._entries[request]
            entry.functions.discard(function)
            if not entry.functions:
                self._queue.cancel(request)
                del self._entries[request]

    def snapshots(self) -> set[Code] | None:
        """The snapshots that are needed, or None while more are being made."""
        if self._in_flight:
            return None
        done = [e.outcome for e in self._entries.values() if isinstance(e.outcome, FetchedPackage)]
        return {e.code for e in done} | {e.dependencies.inputs for e in done if e.dependencies}

    async def prune(self, in_use: Set[Code]) -> None:
        """Removes unneeded snapshots. No fetch begins meanwhile, since its own would look so."""
        async with self._pruning:
            if (needed := self.snapshots()) is not None:
                await finish_in_thread(self._fetcher.snapshots.prune, needed | in_use)

    async def close(self) -> None:
        await self._queue.close()

    async def _fetch(self, request: FetchRequest) -> None:
        entry = self._entries[request]
        entry.outcome = await self._attempt(request)
        for function in entry.functions:
            self._on_change(function)
        if not isinstance(entry.outcome, FetchedPackage | Unusable):
            raise Requeue

    async def _attempt(self, request: FetchRequest) -> FetchedPackage | CallError:
        async with self._pruning:
            self._in_flight += 1
        try:
            return await self._fetcher.fetch(request)
        except CallError as error:
            return error
        except Exception as error:
            log.exception("the package %s could not be fetched", request.package)
            message = f"cannot fetch the package {request.package}: {type(error).__name__}"
            return CallError(Reason.START_FAILED, message)
        finally:
            self._in_flight -= 1
