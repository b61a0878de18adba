"""A call whose caller does not wait for it."""

from enum import StrEnum

from msgspec import Struct

from hotplate.model.invocation import Headers


class JobStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    """A state folder never has this status: after a restart, such a job is queued again."""
    SUCCEEDED = "succeeded"
    DEAD = "dead"
    CANCELLED = "cancelled"


class Job(Struct, gc=False):
    """The state of a background call. Times are seconds since the epoch."""

    id: str
    function: str
    accepted: float
    size: int
    """The bytes that the job counts for in the backlog."""
    due: float = 0.0
    """The time of the next attempt."""
    status: JobStatus = JobStatus.QUEUED
    attempts: int = 0
    """The number of attempts that have ended."""
    ended: float | None = None
    call: str = ""
    """The id of the latest attempt's record."""
    reason: str = ""
    cause: str = ""
    """Why the latest attempt failed."""

    @property
    def is_pending(self) -> bool:
        return self.status in (JobStatus.QUEUED, JobStatus.RUNNING)


class JobRequest(Struct):
    method: str
    path: str
    query: bytes
    headers: list[tuple[bytes, bytes]]
    body: bytes


class JobResult(Struct):
    status: int
    headers: Headers
    body: bytes
