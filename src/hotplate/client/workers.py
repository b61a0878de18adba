"""Runs blocking requests on threads, and aborts them by shutting their sockets down.

A server cancels a call whose caller has left, so an abort frees the sandbox as well as the thread.
"""

import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_running: ContextVar["Work[Any] | None"] = ContextVar("running", default=None)


def thread_pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="hotplate-client")


class Work(Generic[T]):
    """A function that is run on a thread, and whose requests any other thread can abort."""

    def __init__(self, executor: Executor, function: Callable[[], T]) -> None:
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._is_aborted = False
        self.future = executor.submit(self._run, function)

    def result(self) -> T:
        """Waits for the function's result. An interrupt aborts the work."""
        try:
            return self.future.result()
        finally:
            self.abort()

    def abort(self) -> None:
        """Does no harm to work that has ended."""
        self.future.cancel()
        with self._lock:
            self._is_aborted = True
            for each in self._sockets:
                _shut_down(each)

    def _run(self, function: Callable[[], T]) -> T:
        _running.set(self)
        try:
            return function()
        finally:
            _running.set(None)

    @contextmanager
    def using(self, connection: socket.socket) -> Iterator[None]:
        with self._lock:
            self._sockets.add(connection)
            if self._is_aborted:
                _shut_down(connection)
        try:
            yield
        finally:
            with self._lock:
                self._sockets.remove(connection)


def abortable(connection: socket.socket) -> AbstractContextManager[None]:
    """Lets the `Work` that this thread is running, if any, shut the connection down."""
    return work.using(connection) if (work := _running.get()) else nullcontext()


def _shut_down(connection: socket.socket) -> None:
    # Not `SSLSocket.shutdown`, after which another thread's write would go unencrypted.
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


class SlidingWindow(Generic[T]):
    """The calls of one `map` that have been begun and not yet yielded, oldest first."""

    def __init__(self, size: int) -> None:
        if size < 1:
            raise ValueError(f"concurrency must be at least 1, not {size}")
        self._size = size
        self._executor = thread_pool(size)
        self.pending: deque[Work[T]] = deque()

    @property
    def is_full(self) -> bool:
        return len(self.pending) >= self._size

    def start(self, function: Callable[[], T]) -> None:
        self.pending.append(Work(self._executor, function))

    def pop(self) -> Work[T]:
        return self.pending.popleft()

    def close(self, *, wait: bool) -> None:
        for work in self.pending:
            work.abort()
        self._executor.shutdown(wait)
