"""`hotplate simulate`: finds the trace, shows progress, and prints the outcomes."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hotplate.extras import require_extra
from hotplate.model.errors import SetupError
from hotplate.model.units import format_duration
from hotplate.simulation.azure import is_azure, read_azure
from hotplate.simulation.chart import chart
from hotplate.simulation.comparison import Outcome, compare
from hotplate.simulation.history import from_records
from hotplate.simulation.replay import Conditions
from hotplate.simulation.trace import Trace
from hotplate.store.history import calls_that_ran
from hotplate.store.state_folder import StateFolder
from hotplate.terminal import print_json, print_table, printable

MOST_CALLS = 20_000_000
"""The longest trace to replay. A call takes about 80 bytes until the percentiles are known."""


def run_simulation(
    path: Path | str,
    idle_timeout: Sequence[str],
    plot: Path | None,
    as_json: bool,
    **conditions: Any,
) -> None:
    """A `path` that is text is a database's URL, which may hold a password and is never shown."""
    if isinstance(path, Path):
        trace, source, title = _read(path), str(path), path.resolve().name
    else:
        trace, source, title = _read_database(path), "the database", "the database"
    if not trace.count:
        raise SetupError(f"{source} has no calls to replay")
    if trace.count > MOST_CALLS:
        raise SetupError(
            f"{source} has {trace.count:,} calls, and at most {MOST_CALLS:,} can be replayed; "
            "keep fewer functions in it"
        )
    for warning in trace.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    length = format_duration(round(trace.length))
    size = f"{trace.count:,} calls of {len(trace.functions):,} functions over {length}"
    print(f"replaying {size}", file=sys.stderr)
    outcomes = compare(trace, idle_timeout, Conditions(**conditions), _ProgressLine().show)
    if as_json:
        print_json([dataclasses.asdict(each) for each in outcomes])
    else:
        rows = [_row(each) for each in outcomes]
        print_table(list(rows[0]), [list(row.values()) for row in rows])
    if plot:
        svg = chart(outcomes, printable(title))
        try:
            plot.write_text(svg, "utf-8", "backslashreplace")
        except OSError as error:
            raise SetupError(f"cannot write {plot}: {error.strerror}") from None


def _read(path: Path) -> Trace:
    if not path.is_dir():
        raise SetupError(f"{path} is a file; name the folder that it is in")
    if is_azure(path):
        return read_azure(path)
    if (records := StateFolder(path).records).exists():
        return from_records(calls_that_ran(records))
    raise SetupError(
        f"{path} has neither invocations.csv, as an Azure trace does, "
        f"nor {records.name}, as a server's state folder does. "
        "For servers that share a database, give its URL instead"
    )


def _read_database(url: str) -> Trace:
    require_extra("postgres", "psycopg")
    from hotplate.store.postgres.record_copying import shared_calls_that_ran

    return from_records(shared_calls_that_ran(url))


def _row(outcome: Outcome) -> dict[str, str]:
    def spell(milliseconds: float) -> str:
        return format_duration(float(f"{milliseconds / 1000:.3g}"))

    return {
        "TIMEOUT": outcome.idle_timeout,
        "CALLS": f"{outcome.calls:,}",
        "COLD": f"{outcome.cold_starts:,}",
        "IDLE GB-H": f"{outcome.idle_gb_hours:,.{1 if outcome.idle_gb_hours >= 10 else 3}f}",
        "STARTS": f"{outcome.sandbox_starts:,}",
        "WAIT P99": spell(outcome.wait_ms["p99"]),
        "LATENCY P50": spell(outcome.latency_ms["p50"]),
        "P99": spell(outcome.latency_ms["p99"]),
    }


class _ProgressLine:
    """Shows progress: in one line on a terminal, and elsewhere in a line for each tenth."""

    def __init__(self) -> None:
        self._in_place = sys.stderr.isatty()
        self._shown = 0

    def show(self, share: float) -> None:
        percent = int(100 * share) if self._in_place else 10 * int(10 * share)
        if percent > self._shown:
            self._shown = percent
            end = "\r" if self._in_place and percent < 100 else "\n"
            print(f"{percent}%", end=end, file=sys.stderr, flush=True)
