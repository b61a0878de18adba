"""A streamed reply on its way from the sandbox to the caller."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from hotplate.model.budget import Claim
from hotplate.model.errors import CallError

_PIECE = 64 * 1024


@dataclass(eq=False, repr=False)
class ReplyStream:
    """A reply's chunks, with back-pressure. The claim is charged for those not yet read."""

    _on_read: Callable[[int], None]
    _on_close: Callable[[], None]
    _claim: Claim | None = None
    _last_read: int = 0
    """The size of the last chunk, which the reader holds until it comes back for more."""
    _unread: bytearray = field(default_factory=bytearray)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _ended: bool = False
    _error: CallError | None = None

    @property
    def unread(self) -> int:
        return len(self._unread)

    def feed(self, data: bytes) -> None:
        if not self._ended:
            self._unread += data
            if self._claim:
                self._claim.charge(len(data))
            self._changed.set()

    def end(self, error: CallError | None = None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            self._changed.set()

    def __aiter__(self) -> "ReplyStream":
        return self

    async def __anext__(self) -> bytes:
        if self._claim:
            self._claim.charge(-self._last_read)
        self._last_read = 0
        while not self._unread:
            if self._ended:
                raise self._error or StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        data = bytes(self._unread[:_PIECE])
        del self._unread[:_PIECE]
        self._last_read = len(data)
        self._on_read(len(data))
        return data

    def close(self) -> None:
        self._unread.clear()
        if not self._ended:
            self._on_close()
