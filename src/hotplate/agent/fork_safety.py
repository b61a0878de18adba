"""What code can leave behind that a fork would lose, share with others, or trip over."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import resource
import signal
import socket
import stat
import sys
import threading
from collections.abc import Collection, Iterator
from typing import NamedTuple

from . import fork_hooks
from .isolation.view import DEVICES

_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
# What the zygote forks and confines with, and what green threads replace.
_RELIED_ON = ("os", "select", "signal", "socket", "_thread", "threading", "time", "json")
_MOST_NAMED = 5

_LATER = "in a call, in ASGI's lifespan, or in a hook that runs after the fork"
_NATIVE_THREADS = (
    "have the library use one thread, as `intra_op_num_threads = 1` does for onnxruntime, "
    f"or create it {_LATER}"
)

Functions = dict[tuple[str, str], object]


class Unsafe(Exception):
    """Code cannot be run ahead of a fork. The message has no subject: "starts a thread"."""


class ProcessState(NamedTuple):
    state: dict[str, object]
    """Values of the process, each keyed by what an import has done if the value changes."""
    functions: Functions


def capture_state() -> ProcessState:
    state = {
        "starts a thread": _thread_count(),
        "leaves a file or a socket open": os.listdir("/proc/self/fd"),
        "starts a process": _has_children(),
        "maps shared memory": _shared_memory(),
        "handles signals": (
            [signal.getsignal(number) for number in signal.valid_signals()],
            signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        ),
        "sets a timer": _has_timer(),
        "changes limits": (list(map(resource.getrlimit, _LIMITS)), os.sched_getaffinity(0)),
        "changes folder": os.readlink("/proc/self/cwd"),
        "changes sys.path": list(sys.path),
        "replaces stdout or stderr": (sys.stdout, sys.stderr),
        "switches the garbage collector": gc.isenabled(),
    }
    return ProcessState(state, relied_on())


def check_unchanged(before: ProcessState) -> None:
    """The test for imports that nobody asked to have preloaded, which must change nothing."""
    after = capture_state()
    for effect, state in before.state.items():
        if after.state[effect] != state:
            raise Unsafe(effect)
    if patched := _patched(before.functions):
        raise Unsafe(f"patches {patched}")


class Inheritance:
    """What a loaded function holds as its parent begins to fork. Its hooks may yet put it right."""

    def __init__(self, own: Collection[int], functions: Functions, scratch: str | None) -> None:
        """`own` are the agent's descriptors, and `functions` is `relied_on` before the load."""
        self._problems = list(_lasting_problems(functions, scratch))
        outputs = {_file(number): number for number in (2, 1)}
        self._outputs: dict[int, int] = {}
        """Further descriptors of stdout and stderr, as from opening /dev/stdout."""
        self._descriptors: dict[int, tuple[object, str]] = {}
        for number in open_descriptors() - set(own):
            if output := outputs.get(_file(number)):
                self._outputs[number] = output
            elif _target(number) not in DEVICES:
                _mark(number)
                self._descriptors[number] = _identity(number), _describe(number)
        self._thread_count, self._threads = _threads_at_fork()

    def redirect_output(self) -> None:
        for number, output in self._outputs.items():
            os.dup2(output, number, os.get_inheritable(number))

    def check(self) -> None:
        """Raises `Unsafe` in a fork whose hooks have run, with each problem and its remedy."""
        problems = [*self._problems, *self._lost_threads()]
        if self._shared():
            gc.unfreeze()  # what a hook has dropped may be in a cycle
            gc.collect()
        for number in self._shared():
            what = self._descriptors[number][1]
            problems.append(f"leaves {what} open, which forks would share (open it {_LATER})")
        if problems:
            raise Unsafe(", and ".join(list(dict.fromkeys(problems))[:_MOST_NAMED]))

    def disconnect(self) -> None:
        """Cuts a fork off from what its hooks have dropped and the collector has yet to close."""
        for number in self._shared():
            null = os.open(os.devnull, os.O_RDWR)
            os.dup2(null, number, inheritable=False)
            os.close(null)

    def _shared(self) -> list[int]:
        return [n for n, (identity, _) in self._descriptors.items() if _identity(n) == identity]

    def _lost_threads(self) -> Iterator[str]:
        names = _thread_names()
        if len(names) < len(self._threads):
            for name in [each for each in self._threads if each not in names] or self._threads:
                yield f"starts the thread {name!r}, which forks would lose (start it {_LATER})"
        lost = self._thread_count - len(self._threads) - (_thread_count() - len(names))
        if lost > 0:
            threads = f"{lost} threads" if lost > 1 else "a thread"
            yield f"starts {threads} in native code, which forks would lose ({_NATIVE_THREADS})"


def _lasting_problems(functions: Functions, scratch: str | None) -> Iterator[str]:
    """What no hook can put right in a fork."""
    if _has_children():
        yield f"starts a process, which forks would lose (start it {_LATER})"
    if _shared_memory():
        yield f"maps shared memory, as multiprocessing's locks and queues do (create it {_LATER})"
    if any(_has_timer()):
        yield f"sets a timer, which forks would lose (set it {_LATER})"
    if patched := _patched(functions):
        yield f"patches {patched}, as green threads do, and forking relies on it (do without)"
    if scratch and (os.listdir(scratch) or getattr(sys.modules.get("tempfile"), "tempdir", None)):
        remedy = f"use it only {_LATER}, or see `hotplate doctor`"
        yield f"uses $TMPDIR, which without namespaces has another path in each fork ({remedy})"


def _threads_at_fork() -> tuple[int, list[str]]:
    """The threads that a fork leaves behind. Libraries such as OpenBLAS end theirs just before."""
    if _thread_count() > 1:
        if (child := fork_hooks.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    return _thread_count(), _thread_names()


def _thread_count() -> int:
    return len(os.listdir("/proc/self/task"))


def _thread_names() -> list[str]:
    return [each.name for each in threading.enumerate() if each is not threading.main_thread()]


def open_descriptors() -> set[int]:
    # One of those listed is the listing's own.
    return {number for number in map(int, os.listdir("/proc/self/fd")) if _file(number)}


def _mark(descriptor: int) -> None:
    """Tells this opening of a file from any later one. SIGIO is the signal that it has anyway."""
    with contextlib.suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGIO)


def _identity(descriptor: int) -> object:
    try:
        return _file(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETSIG)
    except OSError:
        return _file(descriptor)


def _file(descriptor: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _target(descriptor: int) -> str:
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _describe(descriptor: int) -> str:
    target = _target(descriptor)
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        kinds = {"pipe": "a pipe", "anon_inode": "an event loop or another kernel object"}
        return kinds.get(target.partition(":")[0], f"the file {target}")
    with socket.socket(fileno=os.dup(descriptor)) as copy:
        for what, address_of in (("to", copy.getpeername), ("on", copy.getsockname)):
            with contextlib.suppress(OSError):
                if isinstance(address := address_of(), tuple) and address[1]:
                    return f"a socket {what} {address[0]}:{address[1]}"
    return "a socket"


def relied_on() -> Functions:
    return {
        (module, name): value
        for module in _RELIED_ON
        for name, value in vars(sys.modules[module]).items()
        if callable(value) and name != "excepthook"
    }


def _patched(before: Functions) -> str | None:
    now = relied_on()
    return next((".".join(key) for key, each in before.items() if now.get(key) is not each), None)


def _has_timer() -> list[bool]:
    return [any(signal.getitimer(timer)) for timer in _TIMERS]


def _has_children() -> bool:
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def mappings() -> list[list[str]]:
    """Each memory mapping's addresses, permissions, offset, device, inode and any path."""
    with open("/proc/self/maps", errors="surrogateescape") as lines:
        return [line.rstrip("\n").split(None, 5) for line in lines]


def _shared_memory() -> list[str]:
    return [addresses for addresses, mode, *_ in mappings() if "w" in mode and "s" in mode]
