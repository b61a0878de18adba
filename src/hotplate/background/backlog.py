"""The background calls that are still to run or are dead letters, within the limits on them."""

from collections import Counter
from dataclasses import dataclass

from hotplate.model.background import Job
from hotplate.model.budget import Budget, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.units import GIB, format_size

_RETRY_AFTER = 5.0


@dataclass(frozen=True, slots=True)
class BackgroundSettings:
    concurrency: int = 64
    backlog: int = 100_000
    """The most background calls and dead letters that one function may have."""
    backlog_size: int = GIB
    """The most bytes of all stored requests, shared fairly. Results may take as much again."""
    keep_results: float = 7 * 86400.0


class Backlog:
    def __init__(self, settings: BackgroundSettings) -> None:
        self.jobs: dict[str, Job] = {}
        self.counts: Counter[str] = Counter()
        """How many jobs each function has, if it has any."""
        self._settings = settings
        self._sizes = Budget(settings.backlog_size, "background calls")

    def refusal(self, job: Job) -> CallError | None:
        settings = self._settings
        if self.counts[job.function] >= settings.backlog:
            held = f"{job.function} has {settings.backlog:,}"
        elif not self._fits(job):
            size = format_size(settings.backlog_size)
            held = f"there is no room within {job.function}'s share of {size} for more"
        else:
            return None
        message = f"{held} background calls and dead letters"
        return CallError(Reason.QUEUE_FULL, message, retry_after=_RETRY_AFTER)

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.count(job.function, 1, job.size)

    def count(self, function: str, jobs: int, size: int) -> None:
        """Counts jobs towards the limits, without holding them."""
        self.counts[function] += jobs
        self._sizes.charge(function, size)

    def remove(self, job: Job) -> None:
        del self.jobs[job.id]
        self.counts[job.function] -= 1
        if not self.counts[job.function]:
            del self.counts[job.function]
        self._sizes.release(job.function, job.size)

    def _fits(self, job: Job) -> bool:
        with Claim(self._sizes, job.function) as claim:
            return self._sizes.used + job.size <= self._sizes.capacity and claim.take(job.size)
