"""How many sandboxes hold a function at its CPU target."""

import math
from collections import deque

from hotplate.model.function import Scaling

TOLERANCE = 0.1


class CpuScaler:
    """Scales up at once, by doubling at most, and down only to the recent peak of need."""

    __slots__ = ("_peaks",)

    def __init__(self) -> None:
        # (time, count), counts falling from left to right, so the first is the window's maximum.
        self._peaks: deque[tuple[float, int]] = deque()

    def note(self, count: int, now: float) -> None:
        """Records that `count` sandboxes were needed, for the CPU or because all were full."""
        while self._peaks and self._peaks[-1][1] <= count:
            self._peaks.pop()
        self._peaks.append((now, count))

    def decide(self, scaling: Scaling, current: int, cores: float, busy: int, now: float) -> int:
        """The wanted count, if `current` sandboxes use `cores` and their calls need `busy`."""
        assert scaling.cpu_request is not None
        assert scaling.target_cpu is not None
        if not self._peaks:
            self.note(current, now)
        needed = cores / (scaling.cpu_request * scaling.target_cpu / 100)
        on_target = abs(needed / current - 1) <= TOLERANCE
        wanted = current if on_target else min(math.ceil(needed), 2 * current)
        self.note(max(wanted, busy, 1), now)
        while self._peaks[0][0] < now - scaling.scale_down_after:
            self._peaks.popleft()
        return wanted if wanted > current else min(current, self._peaks[0][1])
