"""Asks systemd whether a cgroup is ours to arrange."""

import subprocess
from pathlib import Path

_TIMEOUT = 30.0


def is_delegated(cgroup: Path) -> bool | None:
    """Whether the cgroup's unit has Delegate=yes. None if there is no systemd to say.

    The cgroup's own marks do not tell: a user's systemd sets none, and lets the user write to all.
    """
    if cgroup.suffix not in (".service", ".scope"):
        return None
    manager = (
        "--user" if any(each.match("user@*.service") for each in cgroup.parents) else "--system"
    )
    command = ("systemctl", manager, "show", "--property=LoadState,Delegate", "--", cgroup.name)
    try:
        shown = subprocess.run(command, capture_output=True, timeout=_TIMEOUT).stdout.split()
    except (OSError, subprocess.TimeoutExpired):
        return None
    return b"Delegate=yes" in shown if b"LoadState=loaded" in shown else None
