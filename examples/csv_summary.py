"""Summarises the numeric columns of a CSV file.

printf 'city,temp\nOslo,4\nRome,17\n' | curl --data-binary @- localhost:8080/fn/csv-summary
"""

import csv
import io
import math
import statistics


def handler(request):
    rows = list(csv.DictReader(io.StringIO(request.text.removeprefix("\ufeff"), newline="")))
    if not rows:
        return {"error": "send a CSV file with a header and at least one row"}, 422
    print(f"summarising {len(rows)} rows")
    columns = {name: numbers(row[name] for row in rows) for name in rows[0] if name}
    return {
        "rows": len(rows),
        "columns": {name: summary(values) for name, values in columns.items() if values},
    }


def numbers(cells):
    """The column's numbers, or none if it holds anything else."""
    try:
        values = [float(cell) for cell in cells if cell]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def summary(values):
    return {
        "min": min(values),
        "median": statistics.median(values),
        "mean": statistics.fmean(values),
        "max": max(values),
    }
