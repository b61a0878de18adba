"""The guard: a thread for each sandbox, which answers its DNS queries and its system calls."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import weakref
from functools import partial
from typing import Any, Callable

from ..isolation import handover, notifications
from .connector import Connector, Site
from .policy import Policy
from .resolver import Answers, Resolver


class Guard:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._logs: dict[int, Log] = {}
        """By network namespace, since a parent's forks share its filter but not its log."""
        self._answers: weakref.WeakValueDictionary[str, Answers] = weakref.WeakValueDictionary()
        """By policy, since a parent may look a name up for its forks."""

    def serve(self, settings: dict[str, Any] | None, given: handover.Given, log: Log) -> None:
        """Returns once the sandbox has ended. With no `settings`, it may connect anywhere."""
        policy = Policy(settings) if settings else None
        answers = self._answers.setdefault(repr(settings), Answers())
        handlers: dict[int, Callable[[], None]] = {}
        if given.listener is not None:
            notifications.hear_promptly(given.listener)
            connector = Connector(self._site, policy, answers, partial(self._log_for, log))
            handlers[given.listener] = partial(connector.answer, given.listener)
        resolver = None
        if policy and given.dns:
            resolver = Resolver(policy, answers, self._site.names, self._site.new_socket, log.write)
            for server, take in zip(given.dns, (resolver.receive, resolver.accept)):
                server.setblocking(False)
                handlers[server.fileno()] = partial(take, server)
        self._logs[given.network] = log
        try:
            _dispatch(handlers, log.descriptor)
        finally:
            if resolver:
                resolver.close()
            if self._logs.get(given.network) is log:
                del self._logs[given.network]

    def _log_for(self, of_the_filter: Log, thread: int, line: str) -> None:
        self._logs.get(os.stat(f"/proc/{thread}/ns/net").st_ino, of_the_filter).write(line)


class Log:
    """A sandbox's stderr. It is closed only when no thread can write to it any more."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self.descriptor, f"{line}\n".encode())


def _dispatch(handlers: dict[int, Callable[[], None]], stderr: int) -> None:
    """Until no process has the filter any more, or nobody reads the sandbox's stderr."""
    poll = select.poll()
    poll.register(stderr, 0)
    for descriptor in handlers:
        poll.register(descriptor, select.POLLIN)
    while True:
        for descriptor, events in poll.poll():
            if events != select.POLLIN:
                return
            with contextlib.suppress(BlockingIOError, ConnectionError, socket.timeout):
                handlers[descriptor]()
