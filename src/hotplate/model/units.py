"""Sizes, durations and CPU amounts, in the spellings that people use."""

import re

KIB, MIB, GIB, TIB = (1024**power for power in range(1, 5))
AUTO = "auto"

_NUMBER = r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(i?))?(b?)", re.ASCII)
_DURATION_PART = re.compile(rf"\s*{_NUMBER}\s*([a-z]+)", re.ASCII)
_CPU = re.compile(rf"{_NUMBER}\s*(m?)", re.ASCII)

_SECONDS = {
    name: seconds
    for seconds, names in {
        0.001: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}


def _tidy(text: str) -> str:
    # Splitting also removes the no-break spaces that pasted text brings along.
    return " ".join(text.lower().split())


def parse_size(text: str) -> int:
    """Reads a size as bytes. `Mi` and `MiB` count in 1024s, `M` and `MB` in 1000s."""
    match = _SIZE.fullmatch(_tidy(text))
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 512Mi, 512 MB or 2GiB")
    number, prefix, binary, _ = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    scale: int = (1024 if binary else 1000) ** power
    return int(float(number) * scale)


def parse_duration(text: str) -> float:
    """Reads a duration as seconds. A bare number is seconds already."""
    tidy = _tidy(text)
    if re.fullmatch(_NUMBER, tidy, re.ASCII):
        return float(tidy)
    total, position = 0.0, 0
    while (part := _DURATION_PART.match(tidy, position)) and part[2] in _SECONDS:
        total += float(part[1]) * _SECONDS[part[2]]
        position = part.end()
    if not tidy or position < len(tidy):
        raise ValueError(f"{text!r} is not a duration; write it like 500ms, 90s or 1h30m")
    return total


def parse_idle_timeout(text: str) -> float | None:
    """Reads an idle timeout as seconds, or as None if it is to be learned."""
    try:
        return None if _tidy(text) == AUTO else parse_duration(text)
    except ValueError as error:
        raise ValueError(f"{error}, or write {AUTO}") from None


def parse_go_duration(text: str) -> float:
    """Reads a duration in Go's spelling as seconds. A negative one gives zero."""
    if small := re.fullmatch(rf"{_NUMBER}(ns|us|\u00b5s)", unsigned := text.strip().lstrip("+-")):
        seconds = float(small[1]) / (1e9 if small[2] == "ns" else 1e6)
    else:
        seconds = parse_duration(unsigned)
    return 0.0 if text.strip().startswith("-") else seconds


def parse_cpu(text: str) -> float:
    """Reads an amount of CPU as cores. `500m` is half of one."""
    match = _CPU.fullmatch(_tidy(text))
    if not match:
        raise ValueError(f"{text!r} is not an amount of CPU; write it like 2, 0.5 or 500m")
    return float(match[1]) / (1000 if match[2] else 1)


def format_size(size: int) -> str:
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{round(size / unit, 1):g} {name}"
    return f"{size} B"


def format_duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{round(seconds * 1000, 1):g}ms"
    minutes, rest = divmod(round(seconds, 3), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m"), (rest, "s"))
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"


def above_zero(amount: float) -> float:
    if amount <= 0:
        raise ValueError("it must be more than zero")
    return amount
