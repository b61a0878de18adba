"""What a server prints when it is ready."""

from collections.abc import Sequence
from pathlib import Path

from hotplate import __version__
from hotplate.model.facility import Facility


def banner(lines: Sequence[str], protections: Sequence[Facility], admin: str, state: Path) -> str:
    return "\n".join(
        [
            f"hotplate {__version__} is serving",
            *lines,
            *describe_isolation(protections),
            f"admin: {admin}  (`hotplate dashboard` opens it)",
            f"state: {state}",
        ]
    )


def describe_isolation(protections: Sequence[Facility]) -> list[str]:
    active = [
        f"{each.name} ({each.detail})" if each.detail.startswith("cgroup") else each.name
        for each in protections
        if each.active
    ]
    missing = [f"  missing {each.name}: {each.detail}" for each in protections if not each.active]
    advice = ["  `hotplate doctor` gives the remedies"] if missing else []
    return [f"isolation: {', '.join(dict.fromkeys(active)) or 'none'}", *missing, *advice]
