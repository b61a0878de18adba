"""Reads a CSV file of numbers, however a spreadsheet has saved it."""

import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from hotplate.documents.text import Warn, read_text
from hotplate.simulation.trace import TraceError

_MAX_TITLE_LINES = 20
_DELIMITERS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(\r\n?|\n)|[^\r\n]+")
_MAX_NUMBER = 1e12
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def _normalize(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading).lower()


class Table:
    """A CSV file, whose header is the first line with the column `key`, in any case or spacing."""

    def __init__(self, path: Path, key: str, warn: Warn) -> None:
        self._path = path
        self._line = 0
        self._lines = self._split_lines(read_text(path, warn, max_size=None))
        self._delimiter, self._header = self._find_header(key)
        self.headings = [_normalize(each) for each in self._header]

    def require(self, heading: str) -> int:
        """The number of the one column with this heading."""
        if self.headings.count(name := _normalize(heading)) > 1:
            raise self.error(f"there are two columns named {heading}")
        if name not in self.headings:
            raise self.error(f"there is no column named {heading}")
        return self.headings.index(name)

    def rows(self) -> Iterator[list[str]]:
        width = max(number for number, each in enumerate(self.headings, 1) if each)
        try:
            for row in csv.reader(self._lines, delimiter=self._delimiter, skipinitialspace=True):
                cells = [cell.strip() for cell in row]
                if not any(cells) or cells[0].startswith("#") or cells == self._header:
                    continue
                if len(cells) < width or any(cells[len(self.headings) :]):
                    raise self.error(f"it has {len(cells)} cells, and the header has {width}")
                yield cells
        except csv.Error as error:
            raise self.error(str(error)) from None

    def number(self, row: list[str], column: int) -> float:
        text = row[column]
        if _GROUPED.fullmatch(text) and ("," in text or self._delimiter == ";"):
            raise self.cell_error(row, column, "written so that it cannot be read as thousands")
        plain = text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text
        try:
            value = float(plain)
        except ValueError:
            value = math.nan
        if not abs(value) < _MAX_NUMBER:
            raise self.cell_error(row, column, "a number like 1234.5")
        return value

    def cell_error(self, row: list[str], column: int, expected: str) -> TraceError:
        return self.error(f"{self._header[column]} is {row[column]!r}; it should be {expected}")

    def error(self, problem: str) -> TraceError:
        return TraceError(f"{self._path}, line {self._line}: {problem}")

    def _find_header(self, key: str) -> tuple[str, list[str]]:
        for line in itertools.islice(self._lines, _MAX_TITLE_LINES):
            for delimiter in _DELIMITERS:
                cells = [cell.strip().strip('"').strip() for cell in line.split(delimiter)]
                if len(cells) > 1 and _normalize(key) in map(_normalize, cells):
                    return delimiter, cells
        raise TraceError(f"{self._path} has no header with a column named {key}")

    def _split_lines(self, text: str) -> Iterator[str]:
        for self._line, line in enumerate(_LINE.finditer(text), 1):
            yield unicodedata.normalize("NFC", line[0].rstrip("\x1a"))
