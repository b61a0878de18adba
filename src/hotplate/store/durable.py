"""Makes what has been written survive a power cut."""

import fcntl
import os


def flush_to_disk(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError:  # some file systems lack it, as network ones do
            pass
    os.fsync(descriptor)
