"""Records and logs that wait in memory for the disk, within a fair share for each function."""

import logging
import math
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from hotplate.model.budget import Budget
from hotplate.model.record import OK, Output, Record

log = logging.getLogger(__name__)

Row = TypeVar("Row", Record, Output)

_ROW_OVERHEAD = 400
_LOGS_SHARE = 8
_SHED_SHARE = 32
"""A function with less than this part of `shed_past` waiting is not why writing is behind."""
_MAX_GAPS = 1000
_REPORT_EVERY = 60.0


class _RowQueue(Generic[Row]):
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.rows: deque[tuple[Row, int]] = deque()
        self.removed = 0

    @property
    def added(self) -> int:
        return self.removed + len(self.rows)

    def add(self, row: Row, size: int) -> bool:
        if fits := self.budget.take(row.function, size):
            self.rows.append((row, size))
        return fits

    def oldest(self, max_size: int) -> list[Row]:
        """The oldest rows that fit in the size, and at least one if there is any."""
        rows: list[Row] = []
        for row, size in self.rows:
            if (max_size := max_size - size) < 0 and rows:
                break
            rows.append(row)
        return rows

    def remove(self, count: int) -> None:
        sizes: defaultdict[str, int] = defaultdict(int)
        for _ in range(count):
            row, size = self.rows.popleft()
            sizes[row.function] += size
        for function, size in sizes.items():
            self.budget.release(function, size)
        self.removed += count


@dataclass(frozen=True, slots=True)
class Batch:
    records: Sequence[Record]
    outputs: Sequence[Output]


class RecordBuffer:
    """Rows that wait for the disk. Logs have their own budget, so a flood costs no record."""

    def __init__(self, shed_past: int, lose_past: int) -> None:
        self.shed = 0
        self.lost = 0
        self._shed_past = shed_past
        for_logs = lose_past // _LOGS_SHARE
        self._records = _RowQueue[Record](Budget(lose_past - for_logs, "unwritten records"))
        self._outputs = _RowQueue[Output](Budget(for_logs, "unwritten logs"))
        self._gaps: Counter[tuple[str, str, str]] = Counter()
        """Characters of lost output, by function, sandbox and call, until its log says so."""
        self._reported_at = -math.inf

    @property
    def size(self) -> int:
        return self._records.budget.used + self._outputs.budget.used

    def add_record(self, record: Record) -> None:
        budget = self._records.budget
        if (
            budget.used > self._shed_past
            and record.outcome == OK
            and not record.log_size
            and budget.held(record.function) > self._shed_past // _SHED_SHARE
        ):
            self.shed += 1
            return
        size = _ROW_OVERHEAD
        if record.cause or record.detail:
            size += sys.getsizeof(record.cause) + sys.getsizeof(record.detail)
        if not self._records.add(record, size):
            self._lose("records", record.function)

    def add_output(self, output: Output) -> None:
        if not self._outputs.add(output, _ROW_OVERHEAD + sys.getsizeof(output.text)):
            self._lose("logs", output.function)
            source = output.function, output.sandbox, output.call
            if source not in self._gaps and len(self._gaps) >= _MAX_GAPS:
                source = output.function, "", ""
            self._gaps[source] += len(output.text)

    def report_gaps(self) -> None:
        """Puts a line in each log that has lost some. Only call it while writing succeeds."""
        for (function, sandbox, call), size in self._gaps.items():
            text = f"{size:,} characters of output were dropped: the disk did not keep up\n"
            self._outputs.budget.charge(function, _ROW_OVERHEAD)
            note = Output(time.time(), function, sandbox, call, "hotplate", text)
            self._outputs.rows.append((note, _ROW_OVERHEAD))
        self._gaps.clear()

    def mark(self) -> tuple[int, int]:
        """A position after all that has arrived so far, for `has_any_before`."""
        return self._records.added, self._outputs.added

    def has_any_before(self, mark: tuple[int, int]) -> bool:
        return self._records.removed < mark[0] or self._outputs.removed < mark[1]

    def oldest(self, max_size: int) -> Batch:
        """The next batch to write. Its rows stay here until it is given to `remove`."""
        return Batch(self._records.oldest(max_size // 2), self._outputs.oldest(max_size // 2))

    def remove(self, batch: Batch) -> None:
        self._records.remove(len(batch.records))
        self._outputs.remove(len(batch.outputs))

    def _lose(self, what: str, function: str) -> None:
        self.lost += 1
        if time.monotonic() >= self._reported_at + _REPORT_EVERY:
            self._reported_at = time.monotonic()
            message = "some %s of %s are not kept: they come faster than the disk takes them"
            log.warning(message, what, function)
