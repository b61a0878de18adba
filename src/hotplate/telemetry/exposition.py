"""Writes metrics as Prometheus's text, a family at a time, so that a page can be streamed.

prometheus_client writes only whole pages, and takes seconds over one of many functions.
"""

import functools
from collections.abc import Iterable, Iterator

from prometheus_client.core import Metric
from prometheus_client.utils import floatToGoString

_number = functools.lru_cache(1024)(floatToGoString)


def pieces(families: Iterable[Metric]) -> Iterator[str]:
    """Yields the text of each family. Consecutive families of one name share a heading."""
    last = ""
    for family in families:
        lines = [] if family.name == last else [_heading(family)]
        last = family.name
        for name, labels, value, *_ in family.samples:
            pairs = ",".join([_label(*pair) for pair in sorted(labels.items())])
            lines.append(f"{name}{{{pairs}}} " if pairs else f"{name} ")
            lines.append(f"{_number(value)}\n")
        yield "".join(lines)


def _heading(family: Metric) -> str:
    name = f"{family.name}_total" if family.type == "counter" else family.name
    return f"# HELP {name} {_escape(family.documentation)}\n# TYPE {name} {family.type}\n"


@functools.lru_cache(256)
def _label(name: str, value: str) -> str:
    escaped = _escape(value).replace('"', r"\"")
    return f'{name}="{escaped}"'


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n")
