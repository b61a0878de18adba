"""What a machine, an engine or a cluster offers, as `doctor` and the start-up banner tell it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Facility:
    name: str
    active: bool
    detail: str
    remedy: str = ""
    required: bool = False
    """Whether --require-isolation refuses to serve without this."""
