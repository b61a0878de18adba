"""Sharing the state folder with other servers, for as long as a takeover lasts."""

import asyncio
import contextlib
import fcntl
import math
from collections.abc import Iterator

from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.trees import FolderLock
from hotplate.backends.process.workspace import remove_workspace
from hotplate.store.state_folder import StateFolder

_POLL_INTERVAL = 0.05


@contextlib.contextmanager
def without_pruning(state: StateFolder) -> Iterator[None]:
    """Keeps every server from pruning, since none knows which files the others need."""
    with contextlib.ExitStack() as locks:
        for folder in (state.snapshots, state.builds):
            folder.mkdir(0o700, exist_ok=True)
            locks.enter_context(FolderLock(folder, fcntl.LOCK_SH))
        locks.enter_context(DependencySets(state.dependency_sets).locking_all(math.inf))
        yield


async def until_alone(state: StateFolder) -> None:
    while state.working.are_others_running():  # noqa: ASYNC110, since a lock's end has no event
        await asyncio.sleep(_POLL_INTERVAL)


def remove_leftovers(state: StateFolder) -> None:
    """Removes the working files of servers that were killed after a takeover. This blocks."""
    with contextlib.suppress(OSError):  # the next start may do
        for folder in state.working.abandoned():
            for each in list(folder.iterdir()):
                remove_workspace(each)
