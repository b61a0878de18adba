"""The stated limits on what callers and functions may send."""

from dataclasses import dataclass

from hotplate.model.units import GIB, MIB


@dataclass(frozen=True, slots=True)
class Limits:
    request_size: int = 32 * MIB
    buffered_size: int = 512 * MIB
    """The limit on all the requests and replies that are held in memory at once."""
    reply_size: int = 32 * MIB
    log_size: int = 1 * MIB
    archive_size: int = 256 * MIB
    source_size: int = 1 * GIB
    source_files: int = 100_000
    stall_timeout: float = 30.0
    """How long a caller may go without sending its request or reading its reply."""
