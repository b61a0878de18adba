"""Holds sandboxes to their memory limits where there is no cgroup, by measuring what they use.

RLIMIT_DATA cannot do that for any program, since it counts what is reserved: Node.js 24 reserves
half a gigabyte for each thread of JavaScript, and Java a share of the machine.

It runs on a thread, so that a busy event loop delays no kill. The thread looks more often as a
sandbox nears its limit, and ends when there is none to watch.
"""

import contextlib
import logging
import os
import resource
import signal
import threading
import time
from collections import defaultdict
from typing import NamedTuple

log = logging.getLogger(__name__)

_FASTEST_GROWTH = 4 * 1024**3
"""About as many bytes as a process can fill in a second."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0
_MOST_CPU = 1 / 30
"""The share of a core that looking may take. With many sandboxes, the pauses grow to keep to it."""
_PAGE = resource.getpagesize()


class _Process(NamedTuple):
    pid: int
    started: int
    """It tells the process from a later one with the same id."""


class _Place(NamedTuple):
    """Where a process was when it was first seen."""

    process: _Process
    parent: int
    above: tuple[_Process, ...]
    """It, its session's leader, and so on for each ancestor. Empty if it is not the server's."""


class MemoryLimit:
    """A limit on a process and all that it starts, on top of what it holds already."""

    def __init__(self) -> None:
        self.process = _Process(0, 0)
        self.size = 0
        self.was_passed = False
        """Whether the processes have been killed for it."""

    def apply(self, pid: int, size: int) -> None:
        """Raises `OSError`."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # its end is reported
            self.process, self.size = _read_stat(pid)[0], size + resident(pid)
            _watch.add(self)

    def remove(self) -> None:
        _watch.remove(self)


_Members = dict[MemoryLimit, list[_Place]]


class _Watch:
    def __init__(self) -> None:
        self._limits: dict[_Process, MemoryLimit] = {}
        self._places: dict[int, _Place] = {}
        self._listed: _Members = {}
        self._listed_at: object = None
        self._lock = threading.Lock()
        self._is_running = False
        self._added = threading.Event()

    def add(self, limit: MemoryLimit) -> None:
        with self._lock:
            self._limits[limit.process] = limit
            self._added.set()
            if not self._is_running:
                threading.Thread(target=self._run, name="memory watch", daemon=True).start()
                self._is_running = True

    def remove(self, limit: MemoryLimit) -> None:
        with self._lock:
            self._limits.pop(limit.process, None)

    def _run(self) -> None:
        while limits := self._current_limits():
            began, pause = time.thread_time(), _LONGEST_PAUSE
            try:
                for limit, members in self._recent_members(limits).items():
                    pause = min(pause, _enforce(limit, members) / _FASTEST_GROWTH)
            except OSError as error:  # the server is out of descriptors, say
                log.warning("cannot measure sandboxes' memory, and will try again: %s", error)
            rest = max(_SHORTEST_PAUSE, min((time.thread_time() - began) / _MOST_CPU, 1.0))
            time.sleep(rest)
            self._added.wait(pause - rest)

    def _current_limits(self) -> dict[_Process, MemoryLimit]:
        with self._lock:
            self._added.clear()
            if not self._limits:
                self._is_running = False
                self._places.clear()
            return dict(self._limits)

    def _recent_members(self, limits: dict[_Process, MemoryLimit]) -> _Members:
        """Listing processes costs the most, so while none is started it is done once a second."""
        newest_pid = _read("loadavg").split()[-1]
        if (now := (newest_pid, int(time.monotonic()), limits)) != self._listed_at:
            self._listed, self._listed_at = self._members(limits), now
        return self._listed

    def _members(self, limits: dict[_Process, MemoryLimit]) -> _Members:
        """Each process belongs to the nearest limit above it."""
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        for pid in self._places.keys() - pids:
            del self._places[pid]
        for pid in pids - self._places.keys():
            self._place(pid)
        members = defaultdict(list)
        for place in self._places.values():
            for process in place.above:
                if limit := limits.get(process):
                    members[limit].append(place)
                    break
        return members

    def _place(self, pid: int) -> tuple[_Process, ...]:
        """Notes where a process is, and returns its `above`."""
        unplaced = []
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            ancestor = pid
            while ancestor and ancestor not in self._places:
                unplaced.append(found := _read_stat(ancestor))
                ancestor = found[1]
        for process, parent, session in reversed(unplaced):
            above = self._places[parent].above if parent in self._places else ()
            if above or process.pid == os.getpid():
                leader = self._places[session].above[:1] if session in self._places else ()
                above = tuple(dict.fromkeys((process, *leader, *above)))
            self._places[process.pid] = _Place(process, parent, above)
        return self._places[pid].above if pid in self._places else ()


_watch = _Watch()


def _enforce(limit: MemoryLimit, members: list[_Place]) -> int:
    """Kills the processes if they are past the limit. Returns the bytes that they have left."""
    room = limit.size - sum(resident(each.process.pid) for each in members)
    # That sum is quick to take, but counts a page once for each fork that shares it.
    if room < 0 and sum(map(_own_share, members)) > limit.size:
        limit.was_passed = True
        for process in (limit.process, *(each.process for each in members)):
            with contextlib.suppress(OSError):
                if _read_stat(process.pid)[0] == process:
                    os.kill(process.pid, signal.SIGKILL)
    return room


def resident(pid: int) -> int:
    """The bytes of a process that are in memory, and are not a file's."""
    _, in_memory, of_files = _read_statm(pid)
    return (in_memory - of_files) * _PAGE


def _own_share(place: _Place) -> int:
    """Like `resident`, with each shared page divided among those who share it."""
    pid = place.process.pid
    # Between `vfork` and `exec`, a child shows all its parent's memory as its own. A fork may
    # have mapped as much too, but it begins with none of the pages of its parent's files.
    if _read_statm(pid)[::2] == _read_statm(place.parent)[::2]:
        return 0
    with contextlib.suppress(OSError, IndexError):  # it is not dumpable, or Linux is before 5.3
        return int(_read(f"{pid}/smaps_rollup").partition(b"Pss_Anon:")[2].split()[0]) * 1024
    return resident(pid)


def _read_stat(pid: int) -> tuple[_Process, int, int]:
    """The process, its parent and its session."""
    fields = _read(f"{pid}/stat").rpartition(b")")[2].split()
    return _Process(pid, int(fields[19])), int(fields[1]), int(fields[3])


def _read_statm(pid: int) -> list[int]:
    """The pages that are mapped, in memory, and in memory for a file. Zeros once it has ended."""
    try:
        return [int(each) for each in _read(f"{pid}/statm").split()[:3]]
    except (FileNotFoundError, ProcessLookupError):
        return [0, 0, 0]


def _read(name: str) -> bytes:
    descriptor = os.open(f"/proc/{name}", os.O_RDONLY)
    try:
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)
