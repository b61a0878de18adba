"""Draws /api/v1/overview in a terminal."""

import contextlib
import math
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from hotplate.cli.client import explain
from hotplate.model.errors import CallError
from hotplate.model.units import format_duration, format_size
from hotplate.terminal import print_table, printable

Json = dict[str, Any]

_FIGURES = ("CALLS/S", "CALLS", "ERRORS", "P50", "P95", "COLD", "RUN", "WAIT", "SANDBOXES")
_DROPPED_WHEN_NARROW = ("CALLS", "P50")
_BARS = "▁▂▃▄▅▆▇█"
_TREND_WIDTH = 15
_WIDE = 100
_OTHER_LINES = 8


def print_once(overview: Json) -> None:
    print(*_heading(overview), "", sep="\n")
    rows = overview["functions"]["rows"]
    print_table(
        ("FUNCTION", *_FIGURES, "PROBLEM"),
        ((row["name"], *_figures(row).values(), row["problem"]) for row in rows),
    )
    if more := _more(overview):
        print(more)


def watch(read: Callable[[int], Json], interval: float) -> None:
    """Redraws until `q`. `read` is told how many functions fit, and may raise `CallError`."""
    console = Console()

    def fetch() -> Json:
        return read(min(max(console.height - _OTHER_LINES, 1), 500))

    overview, problem = fetch(), ""
    keyboard = [sys.stdin.fileno()] if sys.stdin.isatty() else []
    keys = _unbuffered_keys() if keyboard else contextlib.nullcontext()
    with keys, Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            live.update(_screen(overview, problem, console), refresh=True)
            readable, _, _ = select.select(keyboard, [], [], interval)
            if readable and os.read(readable[0], 1) in (b"q", b"Q", b""):
                return
            try:
                overview, problem = fetch(), ""
            except CallError as error:
                problem = explain(error)


@contextlib.contextmanager
def _unbuffered_keys() -> Iterator[None]:
    keyboard = sys.stdin.fileno()
    before = termios.tcgetattr(keyboard)
    tty.setcbreak(keyboard)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal may have closed
            termios.tcsetattr(keyboard, termios.TCSAFLUSH, before)


def _screen(overview: Json, problem: str, console: Console) -> Group:
    is_wide = console.width >= _WIDE
    has_trend = is_wide and console.encoding.startswith("utf")
    shown = [each for each in _FIGURES if is_wide or each not in _DROPPED_WHEN_NARROW]
    table = Table(box=None, pad_edge=False, expand=True, header_style="reverse")
    table.add_column("FUNCTION", no_wrap=True, ratio=1)
    for heading in shown:
        table.add_column(heading, justify="right", no_wrap=True)
    if has_trend:
        table.add_column("TREND", style="cyan", width=_TREND_WIDTH, no_wrap=True)
    for row in overview["functions"]["rows"]:
        name = Text(printable(row["name"]), "bold")
        if row["problem"]:
            name.append(f"  {printable(row['problem'])}", "not bold red")
        styles = {"ERRORS": row["errors"] and "red", "WAIT": row["waiting"] and "yellow"}
        figures = _figures(row)
        cells = [Text(figures[each], styles.get(each) or "") for each in shown]
        table.add_row(name, *cells, *([_trend(row["trend"])] if has_trend else []))
    clock = time.strftime("%H:%M:%S", time.localtime(overview["time"]))
    state = Text.assemble(("hotplate", "bold"), f"  {clock}  ", (problem, "bold red"))
    lines = [state, *map(Text, _heading(overview))]
    for line in lines:
        line.truncate(console.width, overflow="ellipsis")
    return Group(*lines, "", table, Text(f"{_more(overview)}  q quits".strip(), "dim"))


def _heading(overview: Json) -> list[str]:
    figures, memory = _figures(overview["summary"]), overview["memory"]
    uses = overview["sandboxes"]["uses"]
    budget = f" of {format_size(memory['budget'])}" if memory["budget"] else ", no budget"
    counts = ", ".join(f"{each['count']} {use}" for use, each in sorted(uses.items()))
    pools = ", ".join(
        printable(f"{pool['environment']} {pool['ready']}/{pool['size']} {pool['problem']}".strip())
        for pool in overview["pools"]
    )
    return [
        f"{figures['CALLS/S']} calls/s; in {format_duration(overview['window'])}: "
        f"{figures['CALLS']} calls, {figures['ERRORS']} errors, p50 {figures['P50']}, "
        f"p95 {figures['P95']}, {figures['COLD']} cold",
        f"memory: {format_size(memory['used'])}{budget}; sandboxes: {counts or 'none'}",
        f"pools: {pools or 'none'}",
    ]


def _figures(row: Json) -> dict[str, str]:
    rate, calls = row["rate"], row["calls"]
    values = (
        f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}",
        f"{calls:,}",
        f"{row['errors']:,}",
        *("-" if row[key] is None else _duration(row[key]) for key in ("p50", "p95")),
        f"{(row['cold'] + row['pool']) / calls:.1%}" if calls else "-",
        *(str(row.get(key)) for key in ("running", "waiting", "sandboxes")),
    )
    return dict(zip(_FIGURES, values, strict=True))


def _duration(seconds: float) -> str:
    """A duration to two figures, which is as precise as a histogram's bucket is."""
    rounded = float(f"{seconds:.2g}")
    return f"{rounded * 1000:g}ms" if rounded < 1 else format_duration(rounded)


def _trend(points: list[list[float]]) -> str:
    """A sparkline with two points to a character, the newest last."""
    rates = [0.0] * (2 * _TREND_WIDTH - len(points)) + [rate for rate, _ in points]
    pairs = list(map(max, rates[::2], rates[1::2]))
    top = max(pairs)
    return "".join(_BARS[math.ceil(each / top * len(_BARS)) - 1] if each else " " for each in pairs)


def _more(overview: Json) -> str:
    functions = overview["functions"]
    hidden = functions["found"] - len(functions["rows"])
    return f"and {hidden:,} more" if hidden else ""
