"""The contract for talking to whatever runs inside a sandbox."""

from collections.abc import Callable
from typing import Protocol

from hotplate.engine.backend import Instance, LoadSpec
from hotplate.model.errors import CallError
from hotplate.model.function import Function
from hotplate.model.invocation import Headers, Invocation

STREAM_WINDOW = 256 * 1024
"""Bytes of a streamed reply that may be on their way before the caller has read them."""


class Exchange(Protocol):
    """One call, as a runtime sees it.

    The runtime ends it with `reply`, `end_stream`, `fail` or `undelivered`, and only once the
    sandbox has really finished with it, because that frees its slot. If the sandbox dies, the
    engine ends it. Whatever is reported after the end is ignored.
    """

    @property
    def id(self) -> str: ...

    @property
    def invocation(self) -> Invocation: ...

    @property
    def deadline(self) -> float:
        """When the call times out, in seconds since the epoch."""

    def log(self, stream: str, data: bytes) -> None: ...

    def reply(self, status: int, headers: Headers, body: bytes) -> None: ...

    def begin_stream(self, status: int, headers: Headers) -> None: ...

    def chunk(self, data: bytes) -> None: ...

    def end_stream(self) -> None: ...

    def progressed(self) -> None:
        """More of the request has been passed on, so the call is not silent."""

    def awaits_caller(self) -> None:
        """The function waits for more of the request, so the silence is not its fault."""

    def abandon(self, error: CallError) -> None:
        """The caller has failed. It hears so at once, and the runtime is asked to cancel."""

    def fail(self, error: CallError) -> None: ...

    def undelivered(self) -> None:
        """The call certainly never reached user code, so it is safe to send elsewhere."""

    def turned_away(self) -> None:
        """Like `undelivered`, but the sandbox is sound: other servers' calls have filled it."""


class SessionListener(Protocol):
    def wrote(self, stream: str, data: bytes) -> None:
        """Output that the sandbox did not tie to a call."""

    def wrote_late(self, stream: str, data: bytes) -> None:
        """Output of a call that is over."""

    def divert_output(self, sink: Callable[[str, bytes], None]) -> None:
        """From here on, the runtime decides whose the sandbox's untied output is."""

    def spoil(self, why: str) -> None:
        """The sandbox is to take no new call, and to go when its last one ends."""

    def has_room(self) -> None:
        """After turning a call away, the sandbox has a slot free."""

    def began_loading(self) -> None:
        """From here on, the sandbox's death may be the function's doing."""

    def broke(self, why: str = "") -> None:
        """The connection is gone. `why` is given if the runtime ended it."""

    async def until_dead(self) -> None:
        """Returns once the sandbox is known to have exited, or `broke` has been called."""


class Session(Protocol):
    """A connection to one sandbox."""

    async def load(self, function: Function, provision: LoadSpec) -> "Session":
        """Loads the function, and returns the session for its calls, which may be this one.

        Raises `CallError`. If the sandbox dies, it is cancelled.
        """

    def send(self, exchange: Exchange) -> None: ...

    def cancel(self, exchange: Exchange) -> None:
        """Asks the sandbox to stop early. The exchange still ends in the usual way."""

    def consumed(self, exchange: Exchange, size: int) -> None:
        """The caller has read this much more of a streamed reply."""

    async def wind_down(self) -> None:
        """Gives a function that has a way to shut down a moment to do so. It never fails."""

    async def close(self, *, read_to_end: bool) -> None:
        """Disconnects. With `read_to_end`, what a dead sandbox last sent is still reported."""


class Runtime(Protocol):
    async def attach(self, instance: Instance, listener: SessionListener) -> Session: ...
