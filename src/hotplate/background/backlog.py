"""The background calls that are still to run or are dead letters, within the limits on them."""

from collections import Counter
from dataclasses import dataclass

from hotplate.model.background import Job
from hotplate.model.errors import CallError, Reason
from hotplate.model.units import GIB, format_size

_RETRY_AFTER = 5.0


@dataclass(frozen=True, slots=True)
class BackgroundSettings:
    concurrency: int = 64
    backlog: int = 100_000
    """Calls per function."""
    backlog_size: int = GIB
    """Of all their requests. Results may take as much again."""
    keep_results: float = 7 * 86400.0


class Backlog:
    def __init__(self, settings: BackgroundSettings) -> None:
        self.jobs: dict[str, Job] = {}
        self._settings = settings
        self._counts: Counter[str] = Counter()
        self._size = 0

    def refusal(self, job: Job) -> CallError | None:
        settings = self._settings
        if self._counts[job.function] >= settings.backlog:
            held = f"{job.function} has {settings.backlog:,}"
        elif self._size + job.size > settings.backlog_size:
            held = f"there is no room within {format_size(settings.backlog_size)} for more"
        else:
            return None
        message = f"{held} background calls and dead letters"
        return CallError(Reason.QUEUE_FULL, message, retry_after=_RETRY_AFTER)

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
        self._counts[job.function] += 1
        self._size += job.size

    def remove(self, job: Job) -> None:
        del self.jobs[job.id]
        self._counts[job.function] -= 1
        self._size -= job.size
