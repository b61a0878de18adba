"""A TimeTrigger's `cron`, which is in the dialect of Go's robfig/cron."""

import re
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from cronsim import CronSimError

from hotplate.model.schedule import Schedule, parse_cron

_ZONE = re.compile(r"(?:CRON_)?TZ=(\S*) +(.*)", re.DOTALL)
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "ns": 1e-9}
_AMOUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+)(h|ms|m|s|us|\u00b5s|ns)")
_VALUE = r"(?:[0-9]{1,9}|[A-Z]{3})"
_TERM = re.compile(rf"(\*|{_VALUE})(?:-({_VALUE}))?(?:/([0-9]{{1,9}}))?")
_RANGES = ((0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 6))


@dataclass(frozen=True, slots=True)
class Interval:
    seconds: int

    def after(self, moment: float) -> float:
        return int(moment) + self.seconds


def parse(text: str) -> Schedule | Interval:
    """Raises `ValueError`. Times are in UTC, as in Fission's timer, unless the text has a zone."""
    zone, spec = found.groups() if (found := _ZONE.fullmatch(text)) else ("", text)
    try:
        ZoneInfo(zone := "UTC" if zone in ("", "Local") else zone)  # its image is in UTC
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{zone!r} is not a time zone") from None
    if (spec := spec.strip()).startswith("@every "):
        return _interval(spec.removeprefix("@every "))
    fields = (parse_cron(spec) if spec.startswith("@") else spec).upper().replace("?", "*").split()
    if len(fields) not in (5, 6):
        raise ValueError(f"{spec!r} needs five fields, or six with seconds first")
    # With six fields, cronsim too skips a time that a change of the clocks leaves out.
    fields = ["0", *fields][-6:]
    schedule = Schedule(" ".join(map(_field, fields, _RANGES)), zone)
    try:
        schedule.after(0)
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()} in {spec!r}") from None
    return schedule


def _interval(text: str) -> Interval:
    if not text or _AMOUNT.sub("", text):
        raise ValueError(f"{text!r} is not a duration; write it like 90s or 1h30m")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _AMOUNT.findall(text))
    return Interval(max(int(round(seconds, 6)), 1))


def _field(text: str, limits: tuple[int, int]) -> str:
    """The field as cronsim needs it, where a leading star makes both day fields have to match."""
    terms, is_any = [], False
    for term in filter(None, text.split(",")):
        if not (found := _TERM.fullmatch(term)):
            raise ValueError(f"{term!r} is not a number, a name, a range or a step")
        first, last, step = found.groups()
        if first == "*":
            is_any = is_any or int(step or 1) == 1
            first, last = map(str, limits)
        last = last or (str(limits[1]) if step else first)
        if last.isdigit() and int(last) > limits[1]:
            raise ValueError(f"{term!r} goes past {limits[1]}")
        terms.append(f"{first}-{last}/{step or 1}")
    return ",".join(["*", *terms] if is_any else terms) or text
