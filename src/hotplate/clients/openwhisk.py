"""What OpenWhisk's front and its runtime tell each other about one activation."""

import functools
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from hotplate.model.errors import CallError, Reason


class Answer(NamedTuple):
    status: int
    body: bytes
    """The reply's body, or only its beginning if it is over the limit."""
    size: int


@dataclass(frozen=True, slots=True)
class LogPolicy:
    limit: int | None
    """The most bytes of logs to collect. None collects nothing."""
    overhead: int
    """What each line counts for besides its text."""
    has_markers: bool
    silence: float
    """The seconds of silence after which a marker is taken to be missing."""
    longest_wait: float
    survives_truncation: bool


@dataclass(slots=True)
class Run:
    """One activation, as its invocation's `extra`. Times are seconds since the epoch."""

    init_body: Callable[[float], bytes]
    run_body: Callable[[float, Mapping[str, str]], bytes]
    """Both bodies are made from their deadline, and that of /run from the trace context too."""
    init_timeout: float
    timeout: float
    result_limit: int
    log_policy: LogPolicy
    judge: Callable[[Answer], str | None]
    """Hears the reply, or a refusal of /init, before the logs. Says why, if it is a failure."""

    # The runtime fills these in.
    init_began: float = 0.0
    init_took: float | None = None
    run_began: float = 0.0
    ended: float = 0.0
    logs: list[str] = field(default_factory=list)
    logs_are_cut: bool = False
    logs_are_whole: bool = False
    logs_took: float = 0.0

    may_begin: Callable[[], Awaitable[bool]] | None = None
    """Asked once the call has a sandbox. If it says no, the call fails with `Reason.NOT_STORED`."""

    def let_go(self) -> None:
        """Drops the callbacks of a finished run. They refer back to it, and keep it alive."""
        self.init_body = self.run_body = _too_late
        self.judge, self.logs = lambda _: None, []


def _too_late(*_: object) -> NoReturn:
    raise CallError(Reason.CANCELLED, "the activation is over")


def log_entry(stream: str, text: str) -> str:
    second, fraction = divmod(time.time_ns(), 10**9)
    return f"{_second(second)}.{fraction:09d}Z {stream}: {text}"


@functools.lru_cache(2)
def _second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
