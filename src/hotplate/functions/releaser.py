"""Runs each revision's release command once, and one at a time, among all who keep track together.

That is the servers and single runs of a state folder, and with a database all its servers.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from hotplate.aio.retry import retry
from hotplate.aio.tasks import Tasks, finish_in_thread
from hotplate.artifacts.supplier import SharedArtifacts
from hotplate.artifacts.trees import FolderLock
from hotplate.engine.builds import RELEASE_PREFIX
from hotplate.functions.releases import Releases
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason

log = logging.getLogger(__name__)

_ASK_EVERY = 0.1
_NOTE_BACKOFF = Backoff(0.25, 2.0)
_NOTE_WITHIN = 60.0

Run = Callable[[], Awaitable[None]]


class Releaser:
    def __init__(self, releases: Releases, shared: SharedArtifacts | None) -> None:
        self._releases, self._shared = releases, shared
        self._tasks = Tasks()

    async def drain(self) -> None:
        await self._tasks.join()

    async def close(self) -> None:
        await self._tasks.close()

    async def once(self, function: str, revision: str, run: Run) -> None:
        """Raises `CallError`. A command that has begun goes on if this is cancelled."""
        if await self._is_released(function, revision):
            return
        name = f"{RELEASE_PREFIX}{function}"
        on_wait = partial(log.info, "%s waits for another release command to end", name)
        # One at a time, since functions may share a database.
        async with contextlib.AsyncExitStack() as locks:
            locks.enter_context(await self._lock_folder(on_wait))
            if self._shared:
                await locks.enter_async_context(self._shared.lock("releases", on_wait))
            task = self._tasks.spawn(self._release(function, revision, run, locks.pop_all()), name)
        if failure := await asyncio.shield(task):
            raise failure

    async def _lock_folder(self, on_wait: Callable[[], object]) -> FolderLock:
        try:
            if not (lock := self._releases.try_lock()):
                on_wait()
            while not lock:
                await asyncio.sleep(_ASK_EVERY)
                lock = self._releases.try_lock()
        except OSError as error:
            raise CallError(Reason.NOT_STORED, f"cannot keep track of releases: {error}") from None
        return lock

    async def _release(
        self, function: str, revision: str, run: Run, locks: contextlib.AsyncExitStack
    ) -> CallError | None:
        async with locks:
            try:
                if not await self._is_released(function, revision):
                    await run()
                    await self._note_here(function, revision)
                    await self._note_for_all(function, revision)
            except CallError as error:
                return error
        return None

    async def _is_released(self, function: str, revision: str) -> bool:
        if await finish_in_thread(self._releases.has, function, revision):
            return True
        if self._shared and await self._shared.is_released(function, revision):
            await self._note_here(function, revision)  # so that it need not be asked again
            return True
        return False

    async def _note_here(self, function: str, revision: str) -> None:
        try:
            await finish_in_thread(self._releases.add, function, revision)
        except OSError as error:
            log.warning("%s may be released again at the next start: %s", function, error)

    async def _note_for_all(self, function: str, revision: str) -> None:
        """Waits out a short absence of the database, since the next to get the lock asks it."""
        if self._shared:
            note = partial(self._shared.add_releases, [(function, revision)])
            try:
                await retry(note, CallError, _NOTE_BACKOFF, timeout=_NOTE_WITHIN)
            except CallError as error:
                log.warning("another server may release %s again: %s", function, error.message)
