"""What a suite is given, and what it gives back."""

import statistics
from dataclasses import dataclass
from pathlib import Path


class BenchmarkError(Exception):
    """The run does not count: a reply was wrong, a record was shed, or isolation was off."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise BenchmarkError(complaint)


@dataclass(frozen=True)
class Plan:
    folder: Path
    rounds: int
    seconds: int
    porch_runner: Path | None = None
    porch_wrapper_image: str | None = None


@dataclass(frozen=True)
class Result:
    measure: str
    value: float
    target: float | None
    figures: str
    at_most: bool = False

    def __str__(self) -> str:
        verdict = ""
        if self.target is not None:
            met = self.value <= self.target if self.at_most else self.value >= self.target
            verdict = f"target {self.target:g}: {'met' if met else 'MISSED'}"
        return f"{self.measure:<52} {self.value:>7.2f}  {verdict:<20} {self.figures}"


def quicker(measure: str, ours: list[float], theirs: list[float], target: float) -> Result:
    mine, peer = statistics.median(ours), statistics.median(theirs)
    return Result(measure, peer / mine, target, f"{mine * 1000:.1f} against {peer * 1000:.0f} ms")
