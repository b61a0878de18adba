"""Lets multiprocessing work in a sandbox that has neither /dev/shm nor Unix sockets.

Without namespaces, both would be the host's, and open to every other function. So semaphores and
shared memory are files in the sandbox's $TMPDIR, the fork server's children are spawned, and a
manager listens on loopback, where it asks for its key as it does anywhere.

Each Python that a sandbox starts runs this file as `sitecustomize`, so it imports nothing of ours.
"""

from __future__ import annotations

import errno
import importlib
import os
import sys

TYPE_CHECKING = False  # `typing` would slow the start of each Python
if TYPE_CHECKING:
    from typing import Any

_SEMAPHORE_SIZE = 32
_READ_AND_WRITE, _SHARED = 3, 1
_folders: list[str] = []
"""The one from which other Pythons import this file, once there is one."""


def install() -> None:
    sys.meta_path.insert(0, _Patcher())


def pass_on(folder: str, source: bytes) -> None:
    """Has each Python that this process starts run `source`, which is this file's."""
    os.mkdir(folder, 0o755)
    with open(f"{folder}/sitecustomize.py", "wb") as file:
        file.write(source)
    _folders.append(folder)
    keep_on_path()


def keep_on_path() -> None:
    """Call it after the variables have changed."""
    for folder in _folders:
        others = [each for each in os.environ.get("PYTHONPATH", "").split(":") if each != folder]
        os.environ["PYTHONPATH"] = ":".join([folder, *others]).rstrip(":")


def _path(name: str) -> str:
    return f"{os.environ.get('TMPDIR', '/tmp')}/.shm-{name.lstrip('/')}"


def _open(name: str, flags: int, mode: int = 0o777) -> int:
    return os.open(_path(name), flags, mode)


def _unlink(name: str) -> None:
    os.unlink(_path(name))


def _load_libc() -> Any:
    import ctypes

    libc = ctypes.CDLL(None)
    address, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes = address, size, number, number, number, ctypes.c_long
    libc.mmap.restype, libc.munmap.argtypes = ctypes.c_ssize_t, (address, size)
    libc.sem_init.argtypes = address, number, ctypes.c_uint
    return libc


def _map_semaphore(libc: Any, name: str, *, is_new: bool) -> int:
    """Not with `mmap.mmap`, which would keep a descriptor for each lock."""
    descriptor = _open(name, os.O_RDWR | (os.O_CREAT | os.O_EXCL if is_new else 0), 0o600)
    try:
        if is_new:
            os.write(descriptor, bytes(_SEMAPHORE_SIZE))
        handle: int = libc.mmap(None, _SEMAPHORE_SIZE, _READ_AND_WRITE, _SHARED, descriptor, 0)
    finally:
        os.close(descriptor)
    if handle == -1:
        raise MemoryError
    return handle


class _SemLock:
    """It wraps the built-in class, whose subclasses crash old Pythons such as 3.9."""

    SEM_VALUE_MAX: int
    libc: Any
    builtin: Any
    _lock: Any = None

    def __init__(self, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> None:
        handle = _map_semaphore(self.libc, name, is_new=True)
        self._hold(handle, kind, maxvalue, None if unlink else name)
        is_refused = self.libc.sem_init(handle, 1, value)
        if unlink or is_refused:
            _unlink(name)
        if is_refused:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    @classmethod
    def _rebuild(cls, handle: int, kind: int, maxvalue: int, name: str | None) -> Any:
        if name is None:
            return cls.builtin._rebuild(handle, kind, maxvalue, None)
        lock = cls.__new__(cls)
        lock._hold(_map_semaphore(cls.libc, name, is_new=False), kind, maxvalue, name)
        return lock

    def _hold(self, handle: int, kind: int, maxvalue: int, name: str | None) -> None:
        self.name = name
        self._lock = self.builtin._rebuild(handle, kind, maxvalue, None)

    # Callers keep these two, which then have to keep the memory mapped.
    def acquire(self, *arguments: Any, **named: Any) -> Any:
        return self._lock.acquire(*arguments, **named)

    def release(self) -> None:
        self._lock.release()

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lock, name)

    def __del__(self) -> None:
        if self._lock is not None:
            self.libc.munmap(self._lock.handle, _SEMAPHORE_SIZE)


def _patch_semaphores(module: Any) -> None:
    libc = _load_libc()
    # A lock's end calls `sem_close`, and only glibc's accepts what `sem_open` did not make.
    if not hasattr(libc, "gnu_get_libc_version") or module.SemLock is _SemLock:
        return
    _SemLock.libc, _SemLock.builtin = libc, module.SemLock
    _SemLock.SEM_VALUE_MAX = module.SemLock.SEM_VALUE_MAX
    module.SemLock, module.sem_unlink = _SemLock, _unlink


def _patch_shared_memory(module: Any) -> None:
    module.shm_open, module.shm_unlink = _open, _unlink


def _patch_heap(module: Any) -> None:
    module.Arena._dir_candidates = []  # it then uses a temporary folder


def _patch_fork_server(module: Any) -> None:
    module.Popen = importlib.import_module("multiprocessing.popen_spawn_posix").Popen


def _patch_managers(module: Any) -> None:
    make = module.Server.__init__

    def on_loopback(server: Any, registry: Any, address: Any, *more: Any, **named: Any) -> None:
        make(server, registry, address or ("127.0.0.1", 0), *more, **named)

    module.Server.__init__ = on_loopback


def _patch_flags(module: Any) -> None:
    """With the agent's flags, a spawned child would not run this file."""
    flags = module._args_from_interpreter_flags
    module._args_from_interpreter_flags = lambda: [f for f in flags() if f not in ("-I", "-S")]


_PATCHES = {
    "_multiprocessing": _patch_semaphores,
    "_posixshmem": _patch_shared_memory,
    "multiprocessing.heap": _patch_heap,
    "multiprocessing.managers": _patch_managers,
    "multiprocessing.popen_forkserver": _patch_fork_server,
    "multiprocessing.util": _patch_flags,
}


class _Patcher:
    """A finder that patches each module as it is imported, so that others pay nothing."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if name in _PATCHES else ():
            if spec := finder.find_spec(name, path, target):
                spec.loader = _PatchingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _PatchingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        self._loader.exec_module(module)
        _PATCHES[module.__name__](module)


if __name__ == "sitecustomize":
    install()
    # The interpreter's or the function's own `sitecustomize` takes this one's place.
    sys.path.remove(os.path.dirname(__file__))
    _this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _this)
