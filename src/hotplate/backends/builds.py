"""Installs each set of dependencies once, however the backend does that."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hotplate.aio.tasks import Tasks, finish_in_thread
from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.installers import blames_the_index, credentials_in
from hotplate.artifacts.targets import Artifact, Kind, Target
from hotplate.artifacts.trees import FolderLock
from hotplate.engine.backend import BackendListener, BuildLog
from hotplate.model.errors import CallError, IndexUnreachableError, Reason
from hotplate.model.function import Dependencies
from hotplate.model.units import GIB, KIB, format_duration

_log = logging.getLogger(__name__)

MEMORY = 4 * GIB
TIMEOUT = 30 * 60.0
RETRY_AFTER = 60.0

_REPORT_EVERY = 10.0
_RETRY_INDEX_AFTER = 5.0
_TAIL = 4 * KIB

Write = Callable[[str, bytes], None]
Add = Callable[[Path], Awaitable[None]]
Install = Callable[[Write, Add], Coroutine[Any, Any, str | None]]
"""Gives the folder of the finished set to `Add`, or returns why it could not."""


@dataclass(slots=True)
class _Build:
    task: asyncio.Task[CallError | None]
    stands_until: float = 0.0


class Builds:
    def __init__(self, sets: DependencySets, variables: Mapping[str, str] | None = None) -> None:
        """`variables` are those that installers are given."""
        self._secrets = credentials_in(variables or {}).values()
        self.listener: BackendListener | None = None
        self.sets = sets
        self._builds: dict[tuple[Dependencies, Target], _Build] = {}
        self._wanted: set[Dependencies] | None = None
        self._pruning = asyncio.Lock()
        self._tasks = Tasks()

    async def acquire(
        self, dependencies: Dependencies, target: Target, install: Install, former: str = ""
    ) -> FolderLock:
        """Returns a lock on the set's folder, building it first if need be. Raises `CallError`.

        `former` is the key that an earlier hotplate gave the target.
        """
        key = dependencies, target
        artifact = Artifact(Kind.SET, dependencies.digest, target, dependencies.label)
        while (lock := self.sets.acquire(artifact)) is None:
            build = self._builds.get(key)
            # A failure stands for a while, so that a pool's retries do not pester a registry.
            if build is None or 0 < build.stands_until < time.monotonic():
                work = self._obtain(artifact, install, former)
                build = self._builds[key] = _Build(self._tasks.spawn(work, "build"))
            await asyncio.wait([build.task])
            if build.task.cancelled():
                raise CallError(Reason.START_FAILED, "its build was stopped")
            failure = build.task.result()
            if failure and (pause := _pause_after(failure)):
                build.stands_until = build.stands_until or time.monotonic() + pause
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

    async def _obtain(self, artifact: Artifact, install: Install, former: str) -> CallError | None:
        supplier = self.sets.supplier
        with contextlib.suppress(OSError):  # it is installed again instead
            await finish_in_thread(supplier.adopt, artifact, f"{artifact.digest}-{former}")
        try:
            async with supplier.obtaining(artifact, _log.info) as is_missing:
                return await self._build(artifact, install) if is_missing else None
        except CallError as error:
            return CallError(Reason.START_FAILED, f"cannot get {artifact}: {error.message}")

    async def _add(self, artifact: Artifact, built: Path) -> None:
        try:
            is_first = await self.sets.supplier.publish(artifact, built)
        except CallError as error:
            raise CallError(Reason.START_FAILED, error.message) from None
        if is_first:
            await finish_in_thread(self.sets.add, artifact, built)

    async def _build(self, artifact: Artifact, install: Install) -> CallError | None:
        assert self.listener is not None
        log, tail = self.listener.building(artifact.label, self._secrets), bytearray()

        def write(stream: str, data: bytes) -> None:
            tail[:] = (tail + data)[-_TAIL:]
            log.write(stream, data)

        reporting = self._tasks.spawn(_report_progress(log), "report on a build")
        try:
            async with asyncio.timeout(TIMEOUT):
                failure = await install(write, partial(self._add, artifact))
        except TimeoutError:
            failure = f"it took over {format_duration(TIMEOUT)}"
        except CallError as error:
            # The platform's failure is not the manifest's, and may pass at any moment.
            log.finish(error.message, error.reason)
            return error
        except OSError as error:
            failure = str(error)
        except Exception as error:
            _log.exception("the build of %s failed", artifact.label)
            failure = f"{type(error).__name__}: {error}"
        except asyncio.CancelledError:
            log.finish("it was interrupted")
            raise
        finally:
            reporting.cancel()
        if failure and blames_the_index(bytes(tail)):
            ended = log.finish(failure, Reason.START_FAILED)
            assert ended is not None
            message = f"the package index cannot be reached: {ended.message}"
            return IndexUnreachableError(ended.reason, message, ended.detail)
        return log.finish(failure)


def _pause_after(failure: CallError) -> float:
    if isinstance(failure, IndexUnreachableError):
        return min(_RETRY_INDEX_AFTER, RETRY_AFTER)
    return RETRY_AFTER if failure.reason is Reason.LOAD_FAILED else 0


async def _report_progress(log: BuildLog) -> None:
    for turn in itertools.count(1):
        await asyncio.sleep(_REPORT_EVERY)
        so_far = format_duration(turn * _REPORT_EVERY)
        log.write("hotplate", f"still installing after {so_far}\n".encode())
