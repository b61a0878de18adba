"""How long to wait before trying again."""

import random
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Backoff:
    """A delay, in seconds, that doubles with each failure in a row from `first` to `longest`."""

    first: float
    longest: float
    jitter: float = 0.25
    """The share of a delay that may be cut at random, so that many do not retry in step."""

    def delay(self, failures: int) -> float:
        """The wait after that many failures in a row, counted from 1."""
        whole = min(self.first * 2.0 ** min(max(failures - 1, 0), 64), self.longest)
        return whole * (1 - self.jitter * random.random())
