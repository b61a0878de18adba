"""What can be done without namespaces: Landlock and seccomp on Linux, and little elsewhere."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import socket
import stat
import subprocess
import sys
from typing import Any, Callable

from .. import fork_hooks
from ..paths import REPLACEABLE, RESOLVER_FILE
from . import attributes, landlock, linux, own_shared_memory, seccomp
from .mounts import open_source
from .namespaces import become_nobody
from .view import DEVICES, View, is_within

# Landlock hides no file, and joblib fails on one of these that exists and cannot be read.
_CPU_QUOTA = tuple(
    f"/sys/fs/cgroup/{name}"
    for name in ("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
)
_MARK = 10
"""RLIMIT_LOCKS, which Linux does not enforce. Set to a fork's pid, it marks its descendants."""


class Fallback:
    def __init__(self, settings: dict[str, Any], control: socket.socket) -> None:
        self._slots, self._scratch = settings["slots"], settings["scratch"]
        self._parent_id = settings["parent_id"] if settings["loads_function"] else None
        self._network = "none" if settings["offline"] else "host"
        self.scratch: str = self._scratch
        """The zygote's own temporary folder."""
        self._view = View(settings["show"], settings["private"])
        self._also_readable = ["/proc", *_CPU_QUOTA, *_resolver_folder()]
        self._writable = settings["writable"]
        self._site = f"{self._scratch}/.site"
        """Where other Pythons find `own_shared_memory`."""
        self.held_singly: list[str] = []
        """The `REPLACEABLE` files that have a rule of their own, which a rename would lose."""
        self.checks_attributes = False
        self._volumes = settings["volumes"]
        self._forks: set[int] = set()
        self.missing_seccomp = seccomp.unavailable()
        self.landlock = landlock.version()
        # Nobody could not reach an interpreter in root's home folder.
        self._drop_root = settings["drop_root"] and all(map(_is_public, self._view.shown))
        self.is_root = os.getuid() == 0 and not self._drop_root
        if self.is_root:
            self._view.hidden += _private_files("/etc")
        # No socket files: nothing else here would keep a function from Docker's, say.
        families = {"host": seccomp.INTERNET, "none": ()}
        self._filters = {
            network: seccomp.Filter(allowed)
            for network, allowed in families.items()
            if not self.missing_seccomp
        }

    def confine_zygote(self, ask_for_id_maps: Callable[[], None]) -> None:
        readable = [*self._view.as_allow_list(), *self._also_readable, self._slots]
        self.held_singly = _outside(readable) if self.landlock else []
        sources = list(map(open_source, self._volumes))
        with open(own_shared_memory.__file__, "rb") as file:
            for_other_pythons = file.read()
        if self._drop_root:
            become_nobody()
        if sys.platform == "linux":
            linux.drop_capabilities()
        for volume in self._volumes:
            _check_reach(volume)
        self._restrict(readable, self._scratch, [f"/proc/self/fd/{each}" for each in sources])
        for source in sources:
            os.close(source)
        if self.landlock and self._filters:
            volumes = [each["source"]["path"] for each in self._volumes if not each["read_only"]]
            self.checks_attributes = attributes.start_launcher(
                self.landlock, self._scratch, [*self._writable, *volumes]
            )
        if sys.platform == "linux":
            linux.prctl(linux.SET_CHILD_SUBREAPER, 1)
            own_shared_memory.install()
            own_shared_memory.pass_on(self._site, for_other_pythons)
        if self._parent_id:
            self.scratch = self._make_scratch(self._parent_id)
        os.environ["HOME"] = os.environ["TMPDIR"] = self.scratch
        if self._filters:
            self._filters[self._network].install()

    def fork(self) -> int:
        pid = fork_hooks.fork()
        if pid == 0 and sys.platform == "linux":
            with contextlib.suppress(ValueError):  # the hard limit is lower
                resource.setrlimit(_MARK, (os.getpid(), os.getpid()))
        self._forks.add(pid)
        return pid

    def confine_fork(self, request: dict[str, Any]) -> None:
        scratch = self._make_scratch(request["id"])
        if self.checks_attributes:
            os.symlink(request["id"], attributes.session_link(self._scratch, os.getpid()))
        for name in ("HOME", "TMPDIR"):
            if os.environ.get(name) == self.scratch:  # and not the function's own
                os.environ[name] = scratch
        if "tempfile" in sys.modules:
            sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
        slot = f"{self._slots}/{self._parent_id or request['id']}"
        readable = [*self._view.shown, *self._also_readable, self._site, slot]
        self._restrict(readable, scratch, [each["source"]["path"] for each in self._volumes])
        if self._filters and request["network"] != self._network:
            self._filters[request["network"]].install()

    def clear_up(self, pid: int) -> int | None:
        """Ends whatever a fork that has exited left running."""
        self._forks.discard(pid)
        processes = _processes()
        _kill_sessions({pid}, processes)
        _kill_children(processes, lambda child: _mark_of(child) == pid)
        with contextlib.suppress(FileNotFoundError):
            os.remove(attributes.session_link(self._scratch, pid))
        return None

    def shut_down(self) -> None:
        for pid in self._forks:
            _kill(pid)
        processes = _processes()
        _kill_sessions(self._forks, processes)
        _kill_children(processes, lambda _: True)

    def _make_scratch(self, name: str) -> str:
        os.mkdir(scratch := os.path.join(self._scratch, name), 0o700)
        return scratch

    def _restrict(self, readable: list[str], scratch: str, sources: list[str]) -> None:
        writable = [*DEVICES, *self._writable, scratch]
        for volume, source in zip(self._volumes, sources):
            (readable if volume["read_only"] else writable).append(source)
        if self.landlock:
            landlock.restrict_files(self.landlock, readable, writable)


def _resolver_folder() -> list[str]:
    """The folder in which a service such as systemd-resolved keeps replacing its file.

    A rule for it outlasts each file. It opens only what the service lets every user read.
    """
    folder = os.path.dirname(os.path.realpath(RESOLVER_FILE))
    is_a_service = folder.startswith("/run/") and not folder.startswith("/run/user/")
    is_usable = is_a_service and os.path.isdir(folder) and os.getuid() != 0
    return [folder] if is_usable and os.stat(folder).st_uid != os.getuid() else []


def _outside(allowed: list[str]) -> list[str]:
    """The `REPLACEABLE` files whose folders are not allowed whole."""
    folders = {path: os.path.dirname(os.path.realpath(path)) for path in REPLACEABLE}
    return [
        path
        for path, folder in folders.items()
        if not any(is_within(folder, each) for each in allowed)
    ]


def _check_reach(volume: dict[str, Any]) -> None:
    if not os.path.exists(path := volume["source"]["path"]):
        cause = f"without namespaces, user {os.getuid()} has to be able to reach {path}"
        raise OSError(
            f"{volume['name']} cannot be made: {cause}; start hotplate as another user than root"
        )


def _is_public(path: str) -> bool:
    path = os.path.realpath(path)
    needed = stat.S_IROTH
    while os.stat(path).st_mode & needed:
        if path == "/":
            return True
        path, needed = os.path.dirname(path), stat.S_IXOTH
    return False


def _private_files(folder: str) -> list[str]:
    tree = os.walk(folder)
    paths = (f"{parent}/{name}" for parent, folders, files in tree for name in folders + files)
    return [path for path in paths if not os.lstat(path).st_mode & stat.S_IROTH]


def _kill(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _kill_children(processes: list[tuple[int, int]], is_meant: Callable[[int], bool]) -> None:
    """Whatever left its session becomes our child once its parent is dead."""
    while children := [pid for pid, parent in processes if parent == os.getpid() and is_meant(pid)]:
        for pid in children:
            _kill(pid)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        processes = _processes()


def _mark_of(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        return resource.prlimit(pid, _MARK)[1] if sys.platform == "linux" else None
    return None


def _kill_sessions(sessions: set[int], processes: list[tuple[int, int]]) -> None:
    for pid, _ in processes:
        with contextlib.suppress(OSError):
            if os.getsid(pid) in sessions:
                _kill(pid)


def _processes() -> list[tuple[int, int]]:
    """Every process, with its parent."""
    if sys.platform != "linux":
        with subprocess.Popen(["/bin/ps", "-axo", "pid=,ppid="], stdout=subprocess.PIPE) as ps:
            rows = [line.split() for line in ps.communicate()[0].splitlines()]
        return [(int(pid), int(parent)) for pid, parent in rows if int(pid) != ps.pid]
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as status:
            found.append((int(name), int(status.read().rpartition(b")")[2].split()[1])))
    return found
