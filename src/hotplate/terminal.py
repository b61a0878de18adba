"""Prints what functions and callers wrote as text, never as commands to the terminal."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

_CONTROLS = re.compile(
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029"
    r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"  # these reorder the text around them
    r"\u180e\u200b\u2060-\u2064\u206a-\u206f\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"  # unseen
)
"""What is escaped. The two joiners are not, since Persian, Indic scripts and emoji need them."""

Columns = Mapping[str, Callable[[Any], object]]
"""A table's headings, each with the function that gives a row's cell."""


def printable(line: str) -> str:
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), line)


def printable_lines(text: str) -> list[str]:
    lines = text.removesuffix("\n").split("\n") if text else []
    return [printable(line.removesuffix("\r")) for line in lines]


def clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment)) + f".{int(moment % 1 * 1000):03}"


def date_and_time(moment: float) -> str:
    return time.strftime("%m-%d %H:%M:%S", time.localtime(moment))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_rows(rows: list[Any], columns: Columns, as_json: bool) -> None:
    if as_json:
        print_json(rows)
    else:
        print_table(list(columns), ([cell(row) for cell in columns.values()] for row in rows))


def keys(*names: str, show: Callable[[Any], object] = str) -> Columns:
    """Columns that show those keys of a row, under their names in capitals."""
    return {name.upper(): partial(_cell, name, show) for name in names}


def _cell(name: str, show: Callable[[Any], object], row: Any) -> object:
    return "" if row[name] is None else show(row[name])


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        # Only the last column, which is prose, may wrap: the others get copied and pasted.
        table.add_column(heading, no_wrap=heading != headings[-1], overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell)) or "-") for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
