"""The contract for whatever keeps track: the store, the metrics and the terminal."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from hotplate.model.invocation import RawHeaders
from hotplate.model.record import Output, Record, SandboxEvent

log = logging.getLogger(__name__)

_REPORT_EVERY = 60.0


class Observer(Protocol):
    """Hears of calls, output and sandboxes. No method may wait, and each has a no-op default."""

    def call_ended(self, record: Record) -> None:
        return None

    def function_wrote(self, output: Output) -> None:
        return None

    def sandbox_changed(self, event: SandboxEvent) -> None:
        return None


@runtime_checkable
class Tracer(Observer, Protocol):
    """An observer that also hears of each call's arrival. An engine has at most one."""

    def call_began(self, record: Record, headers: RawHeaders) -> RawHeaders:
        """Returns the headers that the function gets in their place."""


@runtime_checkable
class RemovalObserver(Protocol):
    """An observer that keeps something by a function's name."""

    def function_removed(self, name: str) -> None:
        """The function is gone, with its sandboxes. This is repeated after any later call of it."""


class Observers:
    """Several observers as one. One that raises is logged, and harms no call or other observer."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers
        self._removal_observers = [each for each in observers if isinstance(each, RemovalObserver)]
        self._reported: dict[type, float] = {}
        self.tracer = next((each for each in observers if isinstance(each, Tracer)), None)

    def call_began(self, record: Record, headers: RawHeaders) -> RawHeaders:
        try:
            return self.tracer.call_began(record, headers) if self.tracer else headers
        except Exception:
            self._report(self.tracer)
            return headers

    def call_ended(self, record: Record) -> None:
        for observer in self._observers:  # not by `_notify`, since this is on the warm path
            try:
                observer.call_ended(record)
            except Exception:
                self._report(observer)

    def function_wrote(self, output: Output) -> None:
        self._notify(self._observers, "function_wrote", output)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        self._notify(self._observers, "sandbox_changed", event)

    def function_removed(self, name: str) -> None:
        self._notify(self._removal_observers, "function_removed", name)

    def _notify(self, observers: Sequence[object], method: str, argument: object) -> None:
        for observer in observers:
            try:
                getattr(observer, method)(argument)
            except Exception:
                self._report(observer)

    def _report(self, observer: object) -> None:
        """Logs an observer's failure, at a limited rate, since it may fail at every call."""
        kind, now = type(observer), time.monotonic()
        if now >= self._reported.get(kind, -math.inf) + _REPORT_EVERY:
            self._reported[kind] = now
            log.exception("the observer %s failed", kind.__name__)
