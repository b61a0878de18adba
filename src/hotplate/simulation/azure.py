"""Reads a folder in the layout of the Azure Functions Trace 2019: calls counted by the minute."""

import bisect
import functools
import itertools
import random
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from hotplate.model.function import DEFAULT_MEMORY
from hotplate.model.units import MIB
from hotplate.simulation.table import Table
from hotplate.simulation.trace import Call, Trace, TracedFunction, TraceError

_NAMES = {
    "invocations.csv": "invocations_per_function*.csv",
    "durations.csv": "function_durations_percentiles*.csv",
    "memory.csv": "app_memory_percentiles*.csv",
}
"""Each file's short name, and the pattern of the name that Microsoft gives it."""
_DEFAULT_DURATION = 1.0
_COUNT = re.compile(r"0*[1-9][0-9]*([.,]0+)?")
_LIKE_A_MINUTE = re.compile(r"\W*(min[a-z]*)?\W*[0-9]+[^0-9]{0,2}[0-9]*")
_NOT_MINUTES = ("hashowner", "trigger")

_Key = tuple[str, str]
"""An app and one of its functions."""


class _Durations:
    """Draws run times that follow the percentiles, scaled so that their mean is the average."""

    def __init__(self, average: float, percentiles: Sequence[tuple[float, float]] = ()) -> None:
        self.average = average
        points = sorted(percentiles)
        points = [(0.0, points[0][1]), *points, (1.0, points[-1][1])] if points else []
        mean = sum((q - p) * (a + b) / 2 for (p, a), (q, b) in itertools.pairwise(points))
        self._shares = [share for share, _ in points] if mean else [0.0, 1.0]
        self._seconds = [each * average / mean for _, each in points] if mean else [average] * 2

    def draw(self, rng: random.Random) -> float:
        shares, seconds, share = self._shares, self._seconds, rng.random()
        above = bisect.bisect(shares, share)
        part = (share - shares[above - 1]) / (shares[above] - shares[above - 1])
        return seconds[above - 1] + part * (seconds[above] - seconds[above - 1])


def is_azure(folder: Path) -> bool:
    return _find(folder, "invocations.csv") is not None


def read_azure(folder: Path) -> Trace:
    invocations, durations_file, memory_file = (_find(folder, name) for name in _NAMES)
    assert invocations is not None
    warnings: list[str] = []
    counts, minutes = _read_counts(invocations, warnings)
    durations = _read_durations(durations_file, warnings) if durations_file else {}
    memory = _read_memory(memory_file, warnings) if memory_file else {}
    default_memory = statistics.median_low(memory.values() or [DEFAULT_MEMORY])
    averages = [each.average for each in durations.values()]
    default = _Durations(statistics.median(averages or [_DEFAULT_DURATION]))
    functions = [
        TracedFunction(
            f"{app}/{function}",
            sum(count for _, count in busy),
            functools.partial(_calls, busy, durations.get((app, function), default)),
            memory.get(app, default_memory),
        )
        for (app, function), busy in sorted(counts.items())
    ]
    missing = {
        f"duration, and run for {default.average:g} s": len(counts.keys() - durations.keys()),
        f"memory, and take {default_memory // MIB} MB": sum(app not in memory for app, _ in counts),
    }
    warnings += [
        f"{count} of {len(counts)} functions have no {what}"
        for what, count in missing.items()
        if count
    ]
    return Trace(functions, 60.0 * minutes, warnings)


def _find(folder: Path, name: str) -> Path | None:
    if (folder / name).exists():
        return folder / name
    found = sorted(folder.glob(_NAMES[name]))
    if len(found) > 1:
        raise TraceError(f"{folder} has {found[0].name} and {found[1].name}; keep one day in it")
    return found[0] if found else None


def _calls(
    busy: Sequence[tuple[int, int]], durations: _Durations, rng: random.Random
) -> Iterator[Call]:
    for minute, count in busy:
        for part in sorted([rng.random() for _ in range(count)]):
            yield 60 * (minute + part), durations.draw(rng)


def _read_counts(path: Path, warnings: list[str]) -> tuple[dict[_Key, list[tuple[int, int]]], int]:
    """Reads each function's calls as (minute, count) pairs, and the trace's length in minutes."""
    table = Table(path, "HashFunction", warnings.append)
    app, function = table.require("HashApp"), table.require("HashFunction")
    minutes, beside = _find_minutes(table, {app, function})
    first, counts = minutes[0][0], dict[_Key, list[tuple[int, int]]]()
    with_counts: set[int] = set()
    for row in table.rows():
        for column in (app, function):
            if not row[column]:
                raise table.cell_error(row, column, "a name")
        with_counts |= {each for each in beside if each < len(row) and _COUNT.fullmatch(row[each])}
        # Microsoft's files give a function a row for each of its triggers.
        busy = counts.setdefault((row[app], row[function]), [])
        for minute, column in minutes:
            if row[column] not in ("0", ""):
                if (count := table.number(row, column)) < 0 or not count.is_integer():
                    raise table.cell_error(row, column, "a whole number of calls")
                busy.append((minute - first, int(count)))
        busy[:] = [
            (minute, sum(count for _, count in same))
            for minute, same in itertools.groupby(sorted(busy), lambda each: each[0])
        ]
    warnings += [
        f"{path}: column {column + 1} has counts, but is left out: it is not named as a minute"
        for column in sorted(with_counts)
    ]
    return counts, minutes[-1][0] - first + 1


def _find_minutes(table: Table, names: set[int]) -> tuple[list[tuple[int, int]], set[int]]:
    """Finds the (minute, column) pairs, and the unknown columns, which may be misnamed minutes."""
    minutes = sorted(
        (int(match[1]), table.require(heading))
        for heading in table.headings
        if (match := re.fullmatch(r"(?:minute)?([0-9]{1,6})", heading))
    )
    if not minutes:
        raise table.error("there are no columns of minutes, named 1, 2, ... or minute_1, ...")
    for (earlier, _), (later, column) in itertools.pairwise(minutes):
        if earlier == later:
            raise table.error(f"column {column + 1} is a second one for minute {later}")
    columns = {column for _, column in minutes}
    others = set(range(len(table.headings))) - columns - names
    if unnamed := others & set(range(min(columns), max(columns))):
        number = min(unnamed) + 1
        raise table.error(f"column {number} lies among the minutes, but is not named as one")
    beside = {each for each in others if table.headings[each] not in _NOT_MINUTES}
    if misnamed := [each for each in beside if _LIKE_A_MINUTE.fullmatch(table.headings[each])]:
        raise table.error(
            f"column {min(misnamed) + 1} lies beside the minutes, but is not named as one; "
            "name it like the others, or remove it"
        )
    return minutes, beside


def _read_durations(path: Path, warnings: list[str]) -> dict[_Key, _Durations]:
    table = Table(path, "HashFunction", warnings.append)
    app, function, average = map(table.require, ("HashApp", "HashFunction", "Average"))
    shares = [
        (int(match[1]) / 100, column)
        for column, heading in enumerate(table.headings)
        if (match := re.fullmatch(r"percentileaverage([0-9]{1,2}|100)", heading))
    ]

    def seconds(row: list[str], column: int) -> float:
        # Microsoft's files have a few below zero.
        return max(table.number(row, column), 0.0) / 1000

    return {
        (row[app], row[function]): _Durations(
            seconds(row, average),
            [(share, seconds(row, column)) for share, column in shares if row[column]],
        )
        for row in table.rows()
        if row[average]
    }


def _read_memory(path: Path, warnings: list[str]) -> dict[str, int]:
    table = Table(path, "HashApp", warnings.append)
    app, average = map(table.require, ("HashApp", "AverageAllocatedMb"))
    memory = {}
    for row in table.rows():
        if row[average]:
            memory[row[app]] = size = int(table.number(row, average) * MIB)
            if size <= 0:
                raise table.cell_error(row, average, "more than zero")
    return memory
