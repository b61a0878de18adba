"""Growing delays between starts that keep failing."""

from hotplate.model import backoff
from hotplate.model.errors import CallError

FIRST_DELAY = 0.25
LONGEST_DELAY = 30.0
_DELAYS = backoff.Backoff(FIRST_DELAY, LONGEST_DELAY, jitter=0)  # the scheduler is deterministic


class StartBackoff:
    __slots__ = ("until", "error", "_failures")

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.until = float("-inf")
        self.error: CallError | None = None
        self._failures = 0

    def active(self, now: float) -> bool:
        return now < self.until

    def failed(self, error: CallError, now: float) -> float:
        """Returns the time to wait. Starts that were under way together count as one failure."""
        self.error = error
        if self.active(now):
            return self.until - now
        self._failures += 1
        delay = _DELAYS.delay(self._failures)
        self.until = now + delay
        return delay

    def refusal(self, now: float) -> CallError | None:
        """The last failure, for a call that would otherwise only wait for the next."""
        if self.error is None or not self.active(now):
            return None
        refusal = self.error.copy()
        refusal.retry_after = self.until - now
        return refusal
