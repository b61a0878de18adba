"""When a function is called by the clock."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True, slots=True)
class Schedule:
    cron: str
    timezone: str = "UTC"

    def __str__(self) -> str:
        return f"{self.cron} {self.timezone}"

    def after(self, moment: float) -> float | None:
        """The first scheduled time after a moment, in seconds since the epoch."""
        # In the hour that comes twice, the first may be one that passed the first time round.
        return next((each for each in self._times(moment, backwards=False) if each > moment), None)

    def latest(self, moment: float) -> float | None:
        """The last scheduled time up to and including a moment."""
        times = self._times(int(moment) + 1, backwards=True)
        return next((each for each in times if each <= moment), None)

    def _times(self, moment: float, *, backwards: bool) -> Iterator[float]:
        start = datetime.fromtimestamp(moment, ZoneInfo(self.timezone))
        return (each.timestamp() for each in CronSim(self.cron, start, backwards))


def parse_cron(text: str) -> str:
    """Checks a cron expression, and returns it in its usual form. Raises `ValueError`."""
    cron = _NICKNAMES.get(text.lower()) or " ".join(text.split())
    try:
        if Schedule(cron).after(0) is None:
            raise ValueError(f"{text!r} names a day that never comes")
    except CronSimError as error:
        advice = "expected minute, hour, day, month and weekday, like '30 6 * * mon-fri'"
        raise ValueError(f"{str(error).lower()} in {text!r}; {advice}") from None
    return cron
