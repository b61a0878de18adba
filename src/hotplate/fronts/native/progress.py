"""Passes on the output of builds and pulls to whoever is deploying."""

import contextlib
from collections.abc import Callable, Iterator

from hotplate.engine.builds import BUILD, PULL
from hotplate.engine.observer import Observer
from hotplate.model.record import Output


class BuildProgress(Observer):
    """Sends the engine's build output to the one deploy that is under way."""

    def __init__(self) -> None:
        self._write: Callable[[str], None] | None = None

    @contextlib.contextmanager
    def to(self, write: Callable[[str], None]) -> Iterator[None]:
        self._write = write
        try:
            yield
        finally:
            self._write = None

    def function_wrote(self, output: Output) -> None:
        if self._write and output.function.startswith((BUILD.prefix, PULL.prefix)):
            self._write(output.text.removesuffix("\n"))
