"""Memory, CPU and process limits with cgroups, v2 or v1, always beneath the server's own."""

import contextlib
import errno
import fcntl
import os
import secrets
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from hotplate.artifacts.trees import FolderLock
from hotplate.backends.process import systemd
from hotplate.backends.sandbox import MAX_PROCESSES, cpu_quota

CONTROLLERS = ("memory", "pids", "cpu", "cpuacct")

_PREFIX = "hotplate-"
_SERVER = "hotplate.server"
_ASIDE = (_SERVER, ".control")
"""Where a server is once it has moved aside, and where systemd starts `ExecReload=`."""
_LOCK_IF_FREE = fcntl.LOCK_EX | fcntl.LOCK_NB
_REMOVAL_ATTEMPTS = 200
_MOVE_ATTEMPTS = 10
"""A process may fork while the others are being moved."""


@dataclass(frozen=True, slots=True)
class CgroupDir:
    """A folder in the hierarchy that holds some controller."""

    path: Path
    unified: bool


def own_cgroups(proc: Path = Path("/proc/self")) -> dict[str, CgroupDir]:
    """This process's cgroup, for each controller that we use."""
    try:
        memberships = [line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (proc / "mountinfo").read_text().splitlines()]
    except OSError:
        return {}
    paths = {name: path for _, names, path in memberships for name in names.split(",")}
    places: dict[str, CgroupDir] = {}
    for fields in mounts:
        root, mount_point, kind = fields[3], fields[4], fields[fields.index("-") + 1]
        for controller in CONTROLLERS if kind in ("cgroup", "cgroup2") else ():
            unified = kind == "cgroup2"
            own = paths.get("" if unified else controller)
            if own is None or not Path(own).is_relative_to(root):
                continue
            path = Path(mount_point, Path(own).relative_to(root))
            path = path.parent if path.name in _ASIDE else path
            listed = _read(path / "cgroup.controllers") if unified else fields[-1]
            if controller in listed.replace(",", " ").split():
                places[controller] = CgroupDir(path, unified)
    return places


class Cgroups:
    """The server's folder in each hierarchy that it can write to.

    It holds a lock on each. One that nobody holds is a dead server's, for the next to remove.
    """

    def __init__(self, own: dict[str, CgroupDir]) -> None:
        self.places: dict[str, CgroupDir] = {}
        self.problems = {name: "no hierarchy offers it" for name in CONTROLLERS if name not in own}
        self._locks: list[FolderLock] = []
        name = f"{_PREFIX}{os.getpid()}-{secrets.token_hex(2)}"
        for parent in set(own.values()):
            controllers = [each for each, cgroup in own.items() if cgroup == parent]
            try:
                folder = self._make(parent, name, controllers)
            except OSError as error:
                busy = error.errno == errno.EBUSY
                why = "it holds other processes" if busy else error.strerror
                self.problems |= dict.fromkeys(controllers, f"cannot use {parent.path}: {why}")
            else:
                self.places |= dict.fromkeys(controllers, CgroupDir(folder, parent.unified))

    def close(self) -> None:
        for cgroup in set(self.places.values()):
            _remove_tree(cgroup.path)
        while self._locks:
            self._locks.pop().release()

    def _make(self, parent: CgroupDir, name: str, controllers: list[str]) -> Path:
        enable = " ".join(f"+{each}" for each in controllers)
        folder = parent.path / name
        if parent.unified:
            _enable_below(parent.path, enable)
        # So that no other server takes the folder for an orphan before it is locked.
        with FolderLock(parent.path, fcntl.LOCK_EX):
            for leftover in parent.path.glob(f"{_PREFIX}*"):
                with contextlib.suppress(OSError), FolderLock(leftover, _LOCK_IF_FREE):
                    _remove_tree(leftover)
            folder.mkdir()
            self._locks.append(FolderLock(folder, fcntl.LOCK_EX))
        if parent.unified:
            _write(folder / "cgroup.subtree_control", enable)
        return folder


class Cgroup:
    """A sandbox's cgroup. Making, joining late and removing can take milliseconds: use a thread."""

    def __init__(self, cgroups: Cgroups, name: str) -> None:
        self._places = cgroups.places
        self._name = name
        self._made: set[CgroupDir] = set()
        """The places in which its folder has been made."""
        self._kills_seen = 0
        self._has_cpu_limit = False

    @property
    def is_reusable(self) -> bool:
        """Whether `rename` makes it fit for another sandbox. Only v1 can rename."""
        return not self._has_cpu_limit and not any(each.unified for each in self._made)

    def has(self, controller: str) -> bool:
        return controller in self._places

    def make(self, memory: int) -> list[Path]:
        """Returns `join_files`. Under v1 the CPU hierarchies wait for `limit_cpu`."""
        for controller, place in self._places.items():
            if place not in self._made and (place.unified or controller in ("memory", "pids")):
                self._make(place)
        self.limit_processes(MAX_PROCESSES)
        if limited := self._places.get("memory"):
            self.limit_memory(memory)
            with contextlib.suppress(FileNotFoundError):  # no swap accounting
                _write(self._file(limited, "memory.swap.max", "memory.swappiness"), 0)
        return list(map(Path, self.join_files()))

    def join_files(self) -> list[str]:
        """The files to which a process writes 0 to join."""
        # Joining by `tasks` spares v1 a lock that can take tens of milliseconds.
        return [self._file(place, "cgroup.procs", "tasks") for place in self._made]

    def rename(self, name: str) -> None:
        for place in self._made:
            os.rename(f"{place.path}/{self._name}", f"{place.path}/{name}")
        self._name = name

    def add(self, pid: int) -> None:
        """Moves a process in from outside, which is slower than its joining."""
        for place in self._made:
            _write(self._file(place, "cgroup.procs"), pid)

    def limit_processes(self, most: int) -> None:
        if place := self._places.get("pids"):
            _write(self._file(place, "pids.max"), most)

    def limit_memory(self, memory: int) -> None:
        if place := self._places.get("memory"):
            _write(self._file(place, "memory.max", "memory.limit_in_bytes"), memory)

    def limit_cpu(self, cores: float | None, pid: int) -> None:
        self._has_cpu_limit = True
        for place in {self._places[each] for each in ("cpu", "cpuacct") if self.has(each)}:
            if place not in self._made:
                self._make(place)
                _write(self._file(place, "cgroup.procs"), pid)
        if cores and (cpu := self._places.get("cpu")):
            _write(self._file(cpu, "cpu.max", "cpu.cfs_quota_us"), cpu_quota(cores))

    def cpu_seconds(self) -> float | None:
        if (place := self._places.get("cpuacct")) in self._made and place:
            return int(Path(self._file(place, "cpuacct.usage")).read_text()) / 1e9
        if place := next((each for each in self._made if each.unified), None):
            return _counter(self._file(place, "cpu.stat"), "usage_usec") / 1e6
        return None

    def had_memory_kill(self) -> bool:
        """Whether the kernel has killed a process for its memory since this was last asked."""
        if (place := self._places.get("memory")) is None:
            return False
        events = self._file(place, "memory.events", "memory.oom_control")
        seen, self._kills_seen = self._kills_seen, _counter(events, "oom_kill")
        return self._kills_seen > seen

    def remove(self) -> None:
        while self._made:
            _remove(self._made.pop().path / self._name)

    def _make(self, place: CgroupDir) -> None:
        os.mkdir(f"{place.path}/{self._name}")
        self._made.add(place)

    def _file(self, place: CgroupDir, v2: str, v1: str = "") -> str:
        return f"{place.path}/{self._name}/{v2 if place.unified else v1 or v2}"


def _enable_below(own: Path, enable: str) -> None:
    """Enables controllers below `own`. Under v2 that must hold no process, so the server moves."""
    control = own / "cgroup.subtree_control"
    is_delegated = systemd.is_delegated(own) if os.access(control, os.W_OK) else None
    if is_delegated is False:
        # systemd would stop the unit when one function runs out of memory, and it takes the
        # controllers away again at each `daemon-reload`.
        raise PermissionError(errno.EPERM, f"{own.name} lacks Delegate=yes")
    for _ in range(_MOVE_ATTEMPTS):
        try:
            return _write(control, enable)
        except OSError as error:
            pids = _read(own / "cgroup.procs").split()
            # In a delegated unit the others are ours too, such as the `uv run` that started us.
            if error.errno != errno.EBUSY or not (is_delegated or pids == [str(os.getpid())]):
                raise
        (own / _SERVER).mkdir(exist_ok=True)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                _write(own / _SERVER / "cgroup.procs", pid)
    return _write(control, enable)


def _remove_tree(folder: Path) -> None:
    for parent, _, _ in os.walk(folder, topdown=False):
        _remove(Path(parent))


def _remove(folder: Path) -> None:
    """Removes a cgroup, killing whatever is in it. The kernel lets go a moment after the kill."""
    for _ in range(_REMOVAL_ATTEMPTS):
        try:
            return folder.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                return None
        # A process outside our PID namespace reads as 0, which would mean our own group.
        for pid in filter(None, map(int, _read(folder / "cgroup.procs").split())):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    return None


def _counter(file: str, name: str) -> int:
    values = dict(line.split() for line in _read(file).splitlines())
    return int(values.get(name, 0))


def _read(file: Path | str) -> str:
    try:
        with open(file, "rb", buffering=0) as opened:
            return opened.read().decode()
    except OSError:
        return ""


def _write(file: Path | str, value: object) -> None:
    descriptor = os.open(file, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)
