"""Keeps sandboxes from changing the modes, owners, times and attributes of files not their own.

Landlock does not restrict those calls, and seccomp cannot read their paths. So a filter hands each
one to the launcher, the zygote's parent process. It opens the file, and makes the change itself if
the caller may write there. It acts on what it opened, so a caller gains nothing by a race.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import gc
import os
import select
import signal
import socket
from collections.abc import Iterable, Sequence
from typing import NoReturn

from . import attribute_calls, linux
from .attribute_calls import Call
from .notifications import SystemCall
from .view import is_within

_WORKING_FOLDER, _NO_FOLLOW, _EMPTY_PATH = -100, 0x100, 0x1000
_LONGEST_PATH, _LARGEST_VALUE = 4096, 65536
_OWN_FILES = {b"/proc/self/": b"", b"/proc/thread-self/": b"", b"/dev/fd/": b"fd/"}


def start_launcher(landlock: int, scratch: str, writable: Sequence[str]) -> bool:
    """Forks. This process becomes the launcher, and never returns. Its child goes on as the zygote,
    and is told whether its calls are checked.

    The parent does the checking because Yama lets only a process's ancestors read its memory.
    """
    launchers, zygotes = socket.socketpair()
    if zygote := os.fork():
        zygotes.close()
        _serve(zygote, launchers, _Changes(scratch, writable))
    launchers.close()
    linux.prctl(linux.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    with zygotes:
        try:
            listener = attribute_calls.intercept(landlock)
        except OSError:  # a process can have one listener, and some containers have taken it
            return False
        socket.send_fds(zygotes, [b"+"], [listener])
    os.close(listener)
    return True


def session_link(scratch: str, session: int) -> str:
    """A link to the temporary folder of a session's sandbox, which only a zygote can make."""
    return f"{scratch}/.session-{session}"


def _serve(zygote: int, handover: socket.socket, changes: _Changes) -> NoReturn:
    def follow(*_: object) -> None:
        pid, status = os.waitpid(zygote, os.WNOHANG)
        if pid:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)

    try:
        signal.signal(signal.SIGCHLD, follow)
        follow()
        gc.freeze()
        gc.enable()
        for listener in socket.recv_fds(handover, 1, 1)[1]:
            waiting = select.poll()
            waiting.register(listener, select.POLLIN)
            while waiting.poll()[0][1] & select.POLLIN:
                with contextlib.suppress(OSError):  # the caller has been interrupted or killed
                    changes.answer(listener)
        while True:
            signal.pause()
    finally:
        os._exit(1)


class _Changes:
    def __init__(self, scratch: str, writable: Iterable[str]) -> None:
        self._scratch = os.path.realpath(scratch)
        self._writable = [os.path.realpath(path) for path in writable]
        self._calls = attribute_calls.by_number()

    def answer(self, listener: int) -> None:
        asked, code = SystemCall(listener), 0
        try:
            with contextlib.closing(_Caller(asked.thread)) as caller:
                asked.check_waiting()
                self._carry_out(self._calls[asked.number], asked.arguments, caller)
        except OSError as error:
            code = error.errno or errno.EPERM
        asked.finish(code)

    def _carry_out(self, call: Call, arguments: list[int], caller: _Caller) -> None:
        named = dict(zip(call.arguments.split(), arguments))
        flags = named.get("flags", 0) | (0 if call.follows_links else _NO_FOLLOW)
        descriptor = ctypes.c_int(named.get("descriptor", _WORKING_FOLDER)).value
        has_path = named.get("path") or "descriptor" not in named
        target = caller.open(descriptor, caller.text(named["path"]) if has_path else None, flags)
        try:
            if not self._may_change(target, caller.thread):
                raise OSError(errno.EPERM, "")
            _change(call.action, f"/proc/self/fd/{target}", named, caller)
        finally:
            os.close(target)

    def _may_change(self, target: int, thread: int) -> bool:
        path = os.readlink(f"/proc/self/fd/{target}")
        if not path.startswith("/") or not os.fstat(target).st_nlink:  # a pipe or a memfd, say
            return True
        return any(is_within(path, each) for each in (*self._writable, *self._scratch_of(thread)))

    def _scratch_of(self, pid: int) -> list[str]:
        if os.getsid(pid) == os.getsid(0):
            return [self._scratch]
        while os.getsid(pid) != os.getsid(0):
            with contextlib.suppress(FileNotFoundError):
                name = os.readlink(session_link(self._scratch, os.getsid(pid)))
                return [f"{self._scratch}/{name}"]
            with open(f"/proc/{pid}/stat", "rb") as status:
                pid = int(status.read().rpartition(b")")[2].split()[1])
        return []


class _Caller:
    def __init__(self, thread: int) -> None:
        self.thread = thread
        self._memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._memory)

    def read(self, address: int, size: int) -> bytes:
        if len(data := self._read_up_to(address, size)) < size:
            raise OSError(errno.EFAULT, "")
        return data

    def text(self, address: int) -> bytes:
        text, end, _ = self._read_up_to(address, _LONGEST_PATH).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG if text else errno.EFAULT, "")
        return text

    def open(self, descriptor: int, path: bytes | None, flags: int) -> int:
        """Opens what the caller means by a path, which is relative to one of its descriptors."""
        own = b"/proc/%d/" % self.thread
        start = own + (b"cwd" if descriptor == _WORKING_FOLDER else b"fd/%d" % descriptor)
        if path is None or (not path and flags & _EMPTY_PATH):
            try:
                return os.open(start, os.O_PATH)
            except FileNotFoundError:
                raise OSError(errno.EBADF, "") from None
        for prefix, inside in _OWN_FILES.items():
            if path.startswith(prefix):
                path = own + inside + path[len(prefix) :]
        if path and not path.startswith(b"/"):
            path = start + b"/" + path
        return os.open(path, os.O_PATH | (os.O_NOFOLLOW if flags & _NO_FOLLOW else 0))

    def _read_up_to(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            return b""


def _change(action: str, path: str, named: dict[str, int], caller: _Caller) -> None:
    if action == "chmod":
        os.chmod(path, named["mode"] & 0o7777)
    elif action == "chown":
        os.chown(path, *(_owner(named[each]) for each in ("user", "group")))
    elif action == "utime":
        # Not `os.utime`, which cannot leave one of the two times as it is.
        times = caller.read(named["times"], 32) if named["times"] else None
        if linux.libc.utimensat(_WORKING_FOLDER, path.encode(), times, 0):
            raise OSError(ctypes.get_errno(), "")
    elif action == "setxattr":
        if named["size"] > _LARGEST_VALUE:
            raise OSError(errno.E2BIG, "")
        value = caller.read(named["value"], named["size"])
        os.setxattr(path, caller.text(named["name"]), value, ctypes.c_int(named["how"]).value)
    elif action == "removexattr":
        os.removexattr(path, caller.text(named["name"]))
    else:
        os.truncate(path, ctypes.c_long(named["length"]).value)


def _owner(argument: int) -> int:
    owner = argument & 0xFFFFFFFF
    return -1 if owner == 0xFFFFFFFF else owner
