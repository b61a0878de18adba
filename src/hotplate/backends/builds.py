"""Installs each set of dependencies once, however the backend does that."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

from hotplate.aio.tasks import Tasks, finish_in_thread
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.installers import credentials_in
from hotplate.artifacts.trees import FolderLock
from hotplate.engine.backend import BackendListener, BuildLog
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Dependencies
from hotplate.model.units import GIB, format_duration

_log = logging.getLogger(__name__)

MEMORY = 4 * GIB
TIMEOUT = 30 * 60.0
RETRY_AFTER = 60.0

_REPORT_EVERY = 10.0

Install = Callable[[BuildLog], Coroutine[Any, Any, str | None]]
"""Adds the set to `Builds.sets`, or returns why it could not."""


@dataclass(slots=True)
class _Build:
    task: asyncio.Task[CallError | None]
    ended: float = 0.0


class Builds:
    def __init__(self, sets: DependencySets, variables: Mapping[str, str] | None = None) -> None:
        """`variables` are those that installers are given."""
        self._secrets = credentials_in(variables or {}).values()
        self.listener: BackendListener | None = None
        self.sets = sets
        self._builds: dict[tuple[Dependencies, str], _Build] = {}
        self._wanted: set[Dependencies] | None = None
        self._pruning = asyncio.Lock()
        self._tasks = Tasks()

    async def acquire(
        self, dependencies: Dependencies, platform: str, install: Install
    ) -> FolderLock:
        """Returns a lock on the set's folder, building it first if need be. Raises `CallError`."""
        key = dependencies, platform
        while (lock := self.sets.acquire(*key)) is None:
            build = self._builds.get(key)
            # A failure stands for a while, so that a pool's retries do not pester a registry.
            if build is None or (build.ended and time.monotonic() - build.ended > RETRY_AFTER):
                work = self._build(dependencies, install)
                build = self._builds[key] = _Build(self._tasks.spawn(work, "build"))
            await asyncio.wait([build.task])
            if build.task.cancelled():
                raise CallError(Reason.START_FAILED, "its build was stopped")
            failure = build.task.result()
            if failure and failure.reason is Reason.LOAD_FAILED:
                build.ended = build.ended or time.monotonic()
            elif self._builds.get(key) is build:
                del self._builds[key]
            if failure:
                raise failure.copy()
        return lock

    def keep(self, wanted: set[Dependencies]) -> None:
        """Cancels the builds of other sets, and removes those sets once nothing uses them."""
        self._wanted = wanted
        for key in [key for key in self._builds if key[0] not in wanted]:
            self._builds.pop(key).task.cancel()
        self._tasks.spawn(self.prune(), "prune dependencies")

    async def prune(self) -> None:
        async with self._pruning:  # in turn, so that each goes by what is wanted by then
            if self._wanted is not None:
                await finish_in_thread(self.sets.prune, self._wanted)

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _build(self, dependencies: Dependencies, install: Install) -> CallError | None:
        assert self.listener is not None
        log = self.listener.building(dependencies.label, self._secrets)
        reporting = self._tasks.spawn(_report_progress(log), "report on a build")
        try:
            async with asyncio.timeout(TIMEOUT):
                failure = await install(log)
        except TimeoutError:
            failure = f"it took over {format_duration(TIMEOUT)}"
        except CallError as error:
            # The platform's failure is not the manifest's, and may pass at any moment.
            log.finish(error.message, error.reason)
            return error
        except OSError as error:
            failure = str(error)
        except Exception as error:
            _log.exception("the build of %s failed", dependencies.label)
            failure = f"{type(error).__name__}: {error}"
        except asyncio.CancelledError:
            log.finish("it was interrupted")
            raise
        finally:
            reporting.cancel()
        return log.finish(failure)


async def _report_progress(log: BuildLog) -> None:
    for turn in itertools.count(1):
        await asyncio.sleep(_REPORT_EVERY)
        so_far = format_duration(turn * _REPORT_EVERY)
        log.write("hotplate", f"still installing after {so_far}\n".encode())
