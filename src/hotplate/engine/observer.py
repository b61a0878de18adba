"""The contract for whatever keeps track: the store, the metrics and the terminal."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from hotplate.model.invocation import RawHeaders
from hotplate.model.record import Output, Record, SandboxEvent


class Observer(Protocol):
    """These run on the request path, so none may wait or fail. A subclass ignores the rest."""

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


class Observers:
    """Several as one."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers
        self.tracer = next((each for each in observers if isinstance(each, Tracer)), None)

    def call_ended(self, record: Record) -> None:
        for observer in self._observers:
            observer.call_ended(record)

    def function_wrote(self, output: Output) -> None:
        for observer in self._observers:
            observer.function_wrote(output)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        for observer in self._observers:
            observer.sandbox_changed(event)
