"""Full isolation, with Linux namespaces. There are three levels of user namespace:

1. The launcher's builds the root. It then drops to an unprivileged user, if it began as root.
2. The zygote's can make namespaces for its forks, but cannot undo the mounts of level 1. It has
   a sandbox's seccomp filter, but for the calls that make them.
3. Each fork's owns nothing: the fork enters it last, and then drops its capabilities too.
"""

from __future__ import annotations

import os
import re
import select
import signal
import socket
from typing import Any, Callable, NoReturn

from .. import fork_hooks
from ..paths import OWN_FOLDERS
from . import init, landlock, linux, own_network, seccomp
from .mounts import SAFE, bind, copy_tree, make_room, open_source, place
from .view import DEVICES, View, is_within

NOBODY = 65534
SLOTS = "/function"
"""In the zygote, every fork's folder. In a fork, its own alone."""

_OWN_NAMESPACES = linux.NEW_MOUNTS | linux.NEW_IPC | linux.NEW_UTS
_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/shm": "/tmp",
    "/var/tmp": "/tmp",
}


class Namespaces:
    scratch = None
    """A fork is given a copy of its parent's /tmp, so nothing need be kept out of there."""

    def __init__(self, settings: dict[str, Any], control: socket.socket) -> None:
        self._settings = settings
        self._control = control
        self._view = View(settings["show"], settings["private"])
        self._under_tmp = [path for path in self._view.shown if is_within(path, "/tmp")]
        self._own_pid_namespace = -1
        self._init_command: list[str] = []
        self._inits: dict[int, int] = {}
        self.missing_seccomp = seccomp.unavailable()
        self.landlock = landlock.version()
        self._scopes = landlock.scopes() if self.landlock >= landlock.SCOPES_SINCE else None
        self.is_root = os.getuid() == 0 and not settings["drop_root"]
        self._filter = None if self.missing_seccomp else seccomp.Refusal(seccomp.MAKE_NAMESPACES)

    def confine_zygote(self, ask_for_id_maps: Callable[[], None]) -> None:
        settings = self._settings
        linux.unshare(linux.NEW_USER | linux.NEW_MOUNTS)
        ask_for_id_maps()
        self._init_command = _enter_root(self._view, settings)
        if settings["drop_root"]:
            become_nobody()
        myself = os.open("/proc/self", os.O_PATH)
        network = linux.NEW_NETWORK if settings["offline"] or settings["guard"] else 0
        _enter_user_namespace(_OWN_NAMESPACES | linux.NEW_PID | network, myself)
        socket.sethostname("localhost")
        # The zygote is process 1 of its namespace, so when it ends the kernel ends every sandbox.
        if zygote := os.fork():
            _watch_zygote(zygote, self._control)
        linux.prctl(linux.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        linux.mount("proc", "/proc", "proc", SAFE | linux.NO_EXEC)
        self._own_pid_namespace = os.open("/proc/self/ns/pid", os.O_RDONLY)
        if network:
            own_network.bring_up_loopback()
        if settings["loads_function"]:
            self._enter_slot(settings["parent_id"])
            self._mount_tmp(settings["own_memory_limit"])
        linux.prctl(linux.SET_NO_NEW_PRIVILEGES, 1)
        if guard := settings["guard"]:
            own_network.use_guard(guard["descriptor"], guard)
        if self._scopes is not None:
            landlock.enforce(landlock.scopes())
        if not self.missing_seccomp:
            seccomp.Filter((socket.AF_UNIX, *seccomp.INTERNET), seccomp.MAKE_NAMESPACES).install()

    def fork(self) -> int:
        linux.unshare(linux.NEW_PID)
        first = pid = -1
        try:
            first = init.start(self._init_command)
            pid = fork_hooks.fork(after=self._return_to_own_pid_namespace)
        finally:
            if pid < 0:
                self._return_to_own_pid_namespace()
            if pid < 0 < first:
                os.kill(first, signal.SIGKILL)
        if pid:
            self._inits[pid] = first
        return pid

    def confine_fork(self, request: dict[str, Any]) -> None:
        os.close(self._own_pid_namespace)
        network = 0 if request["network"] == "host" else linux.NEW_NETWORK
        linux.unshare(_OWN_NAMESPACES | network)
        myself = os.open("/proc/self", os.O_PATH)
        linux.mount("proc", "/proc", "proc", SAFE | linux.NO_EXEC | linux.READ_ONLY, "hidepid=2")
        if self._settings["loads_function"]:
            self._copy_tmp(request["tmp_size"])
        else:
            self._enter_slot(request["id"])
            self._mount_tmp(request["tmp_size"])
        if resolver := request.get("resolver"):
            own_network.use_resolver(resolver)
        if network:
            own_network.bring_up_loopback()
        if guard := request.get("guard"):
            own_network.use_guard(
                guard["descriptor"], guard, inherited=bool(self._settings["guard"])
            )
        _enter_user_namespace(0, myself)
        linux.drop_capabilities()
        if self._scopes is not None:
            landlock.enforce(self._scopes)
        if self._filter:
            self._filter.install()

    def clear_up(self, pid: int) -> int | None:
        """Ends whatever a fork left running. Returns the child whose exit says that it has."""
        first = self._inits.pop(pid)
        os.kill(first, signal.SIGKILL)
        return first

    def shut_down(self) -> None:
        """Does nothing: when the zygote exits, the kernel ends its forks."""

    def _return_to_own_pid_namespace(self) -> None:
        linux.enter_namespace(self._own_pid_namespace)

    def _enter_slot(self, name: str) -> None:
        linux.mount(f"{SLOTS}/{name}", SLOTS, flags=linux.BIND)

    def _mount_tmp(self, size: int | None) -> None:
        kept = {path: os.open(path, os.O_PATH) for path in self._under_tmp}
        linux.mount("tmpfs", "/tmp", "tmpfs", SAFE, f"size={size}" if size else "")
        for path, descriptor in kept.items():
            bind(f"/proc/self/fd/{descriptor}", path)
            os.close(descriptor)
        for folder in self._settings["own_folders"]:
            os.makedirs(os.path.realpath(folder), exist_ok=True)
        for volume in self._settings["volumes"]:
            if volume["path"][0] == "/" and _is_in_tmp(volume["path"]):
                place(volume, _real_place(volume["path"]))

    def _copy_tmp(self, size: int | None) -> None:
        """Mounts a /tmp that begins with whatever the function wrote there as it loaded."""
        parents, working_folder = os.open("/tmp", os.O_RDONLY), os.getcwd()
        self._mount_tmp(size)
        copy_tree(f"/proc/self/fd/{parents}", "/tmp", os.fstat(parents).st_dev)
        os.close(parents)
        os.chdir(working_folder)  # which may have been in the parent's


def _enter_root(view: View, settings: dict[str, Any]) -> list[str]:
    """Builds a root file system on an empty folder and enters it, out of reach of the host's.

    Returns the command of each sandbox's process 1.
    """
    root = settings["root"]
    os.umask(0o022)
    linux.mount("none", "/", flags=linux.RECURSIVE | linux.PRIVATE)
    linux.mount("tmpfs", root, "tmpfs", SAFE, "mode=755")
    os.mkdir(root + "/tmp")
    linux.mount("tmpfs", root + "/tmp", "tmpfs", SAFE, "mode=1777,size=64m")
    for path in sorted(view.shown + view.hidden):
        if path in view.hidden:
            _hide(root + path)
        elif os.path.islink(path) and os.path.dirname(path) == "/":
            os.symlink(os.readlink(path), root + path)
        else:
            bind(path, root + path)
    for inside, host in {SLOTS: settings["slots"], **settings["mounts"]}.items():
        bind(host, root + inside)
    for volume in settings["volumes"]:
        source = open_source(volume)
        bind(f"/proc/self/fd/{source}", root + volume["target"])
        os.close(source)
    for path, target in _LINKS.items():
        if not os.path.lexists(root + path):
            os.makedirs(os.path.dirname(root + path), exist_ok=True)
            os.symlink(target, root + path)
    # The kernel only lets us mount a new /proc while a whole one is in sight.
    for path in (*DEVICES, "/proc"):
        bind(path, root + path)
    init_command = init.install(root)
    linux.switch_root(root)
    # Only now, when no link can lead to the host's files.
    volumes = _add_paths(settings)
    _make_read_only(["/tmp", *settings["writable"]], ["/proc", *volumes])
    return init_command


def _add_paths(settings: dict[str, Any]) -> list[str]:
    """Makes the paths that the configuration names. Returns the mounts that may be written to."""
    own = {os.stat("/").st_dev}
    for path in settings["own_folders"]:
        if not os.path.lexists(path) and not _is_in_tmp(path):
            make_room(real := os.path.realpath(path), own)
            os.makedirs(os.path.dirname(real), exist_ok=True)
            os.symlink(OWN_FOLDERS + path, real)
    writable = []
    for volume in settings["volumes"]:
        mounted = [volume["target"]]
        if volume["path"][0] == "/" and not _is_in_tmp(volume["path"]):
            mounted.append(path := _real_place(volume["path"]))
            make_room(path, own)
            place(volume, path)
        writable += [] if volume["read_only"] else mounted
    return writable


def _real_place(path: str) -> str:
    """The path with the links above it resolved. A link at the path itself is to be covered."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _is_in_tmp(path: str) -> bool:
    return is_within(_real_place(path), "/tmp")


def _hide(target: str) -> None:
    if os.path.isdir(target):
        linux.mount("tmpfs", target, "tmpfs", SAFE, "mode=755")
    else:
        linux.mount(os.devnull, target, flags=linux.BIND)


def _make_read_only(except_for: list[str], except_within: list[str]) -> None:
    with open("/proc/self/mountinfo", "rb") as mounts:
        escaped = [line.split()[4] for line in mounts]
    for raw in escaped:
        path = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), raw))
        if path in except_for or any(is_within(path, each) for each in except_within):
            continue
        # A mount that has been covered over cannot be reached, by us or by anyone.
        if not os.path.lexists(path):
            continue
        # Flags that the host set are locked, and a remount that dropped them would be refused.
        locked = os.statvfs(path).f_flag & (linux.NO_DEVICES | linux.NO_EXEC)
        flags = linux.REMOUNT | linux.BIND | linux.READ_ONLY | linux.NO_SETUID | locked
        linux.mount("none", path, flags=flags)


def become_nobody() -> None:
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    if hasattr(os, "O_PATH"):
        # A change of user hands /proc/self to root, and we still need to write there.
        linux.prctl(linux.SET_DUMPABLE, 1)


def _enter_user_namespace(others: int, proc_self: int) -> None:
    files = {
        "setgroups": "deny",
        "uid_map": f"{NOBODY} {os.getuid()} 1",
        "gid_map": f"{NOBODY} {os.getgid()} 1",
    }
    linux.unshare(linux.NEW_USER | others)
    for name, text in files.items():
        descriptor = os.open(name, os.O_WRONLY, dir_fd=proc_self)
        os.write(descriptor, text.encode())
        os.close(descriptor)
    os.close(proc_self)


def _watch_zygote(zygote: int, control: socket.socket) -> NoReturn:
    """Kills the zygote when the server goes, since one that is stuck in an import cannot."""

    def follow(*_: object) -> None:
        pid, status = os.waitpid(zygote, os.WNOHANG)
        if pid:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)

    signal.signal(signal.SIGCHLD, follow)
    follow()
    hang_up = select.poll()
    hang_up.register(control, 0)
    hang_up.poll()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.kill(zygote, signal.SIGKILL)
    os.waitpid(zygote, 0)
    os._exit(0)
