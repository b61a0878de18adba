"""A call whose caller does not wait for it."""

from enum import StrEnum

from msgspec import Struct

from hotplate.model.invocation import Headers


class JobStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    """Never stored: after a restart, it is queued again."""
    SUCCEEDED = "succeeded"
    DEAD = "dead"
    CANCELLED = "cancelled"


class Job(Struct, gc=False):
    """Times are seconds since the epoch."""

    id: str
    function: str
    accepted: float
    size: int
    """What it counts for in the backlog."""
    due: float = 0.0
    """Of its next attempt."""
    status: JobStatus = JobStatus.QUEUED
    attempts: int = 0
    """Those that have ended."""
    ended: float | None = None
    call: str = ""
    """The id of its latest attempt's record."""
    reason: str = ""
    cause: str = ""
    """Why that attempt failed."""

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
