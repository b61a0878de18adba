"""Which sets and builds the kept versions of deployed functions use, so that none is removed."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from hotplate.artifacts.trees import atomic_write

Pin = tuple[str, str, list[str]]
"""A function, one of its uploads, and the digests of what that version uses."""


class Pins:
    """A file of the state folder, which servers and single runs both obey. Its methods block."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def read(self) -> list[Pin]:
        """Raises `OSError`, so that nothing is removed while it is not known what is needed."""
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=list[Pin])
        except FileNotFoundError:
            return []
        except ValueError as error:
            raise OSError(f"{self._file} is damaged: {error}") from None

    def digests(self) -> set[str]:
        return {digest for *_, digests in self.read() for digest in digests}

    def update(self, current: Iterable[Pin], kept: set[tuple[str, str]]) -> list[Pin]:
        """Notes the current versions, and forgets those that are not kept. Raises `OSError`.

        It returns the pins that are new.
        """
        old: list[Pin] | None = None
        with contextlib.suppress(OSError):
            old = self.read()
        pins = {pin[:2]: pin for pin in old or () if pin[:2] in kept}
        new = [pin for pin in current if pins.get(pin[:2]) != pin]
        pins |= {pin[:2]: pin for pin in new}
        if list(pins.values()) != old:
            with atomic_write(self._file) as file:
                file.write(msgspec.json.encode(list(pins.values())))
        return new
