"""The dialect of a TimeTrigger's `cron`."""

from datetime import UTC, datetime

import pytest

from hotplate.fronts.fission.router import cron

START = datetime(2026, 3, 7, 12, tzinfo=UTC).timestamp()  # a Saturday
NEXT_TWO = {
    "*/20 * * * * *": ["03-07 12:00:20", "03-07 12:00:40"],
    "5/50 * * * ?": ["03-07 12:05:00", "03-07 12:55:00"],
    "0 0 */10 * mon": ["03-09 00:00:00", "03-11 00:00:00"],
    "0 0 1,* * MON": ["03-09 00:00:00", "03-16 00:00:00"],
    "0 0 ? apr 5/2": ["04-03 00:00:00", "04-10 00:00:00"],
    "@weekly": ["03-08 00:00:00", "03-15 00:00:00"],
    "@every 1h0.5m": ["03-07 13:00:30", "03-07 14:01:00"],
    "@every 10ms": ["03-07 12:00:01", "03-07 12:00:02"],
    "CRON_TZ=Local @daily": ["03-08 00:00:00", "03-09 00:00:00"],
    "TZ=Asia/Tokyo @daily": ["03-07 15:00:00", "03-08 15:00:00"],
    "CRON_TZ=America/New_York 30 2 * * *": ["03-09 06:30:00", "03-10 06:30:00"],
}


@pytest.mark.parametrize("text", NEXT_TWO)
def test_the_times_are_fission_s(text):
    schedule = cron.parse(text)
    times = [first := schedule.after(START + 0.5), schedule.after(first)]
    assert [f"{datetime.fromtimestamp(each, UTC):%m-%d %X}" for each in times] == NEXT_TWO[text]


@pytest.mark.parametrize(
    "text",
    [
        *("", "* * * *", "0 0 L * *", "0 0 * * 7", "0 0 * * 1#2", "*/0 * * * *", "9-1 * * * *"),
        *("@reboot", "@every 1d", "@every 5", "TZ=Nowhere * * * * *", "TZ=UTC", "0 0 * * xyz"),
    ],
)
def test_what_fission_refuses_is_refused(text):
    with pytest.raises(ValueError, match=r"\w"):
        cron.parse(text)
