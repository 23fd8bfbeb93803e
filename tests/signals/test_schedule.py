from contextlib import suppress
from random import Random

import pytest

from tests.signals.timelines import build_timeline, list_ids, parse_instant
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.validation import make_schedule
from tidegate.signals.time.zone_names import find_zone


@pytest.mark.parametrize(
    ("cron", "period"),
    [
        ("*/5 * * * *", "minute"),
        ("0,30 9 * * *", "minute"),
        ("5 * * * *", "hour"),
        ("@HOURLY", "hour"),
        ("5-5 9,17 * * *", "hour"),
        ("5,5 2-2 * * *", "day"),
        (" 0  3\t5 * * ", "day"),
        ("@yearly", "day"),
    ],
)
def test_the_period_is_inferred(cron, period):
    assert make_schedule(cron, None, "UTC").period == period


@pytest.mark.parametrize("cron", ["0 3 5 * *", "0 0 L * *", "0 0 * * fri#2", "0 0 1-7 * */7", "0 0 29,30 2 *"])
def test_a_cron_that_fires_once_a_month_may_have_month_ids(cron):
    assert make_schedule(cron, "month", "UTC").period == "month"


@pytest.mark.parametrize(
    ("cron", "period", "message"),
    [
        ("0 0 31 2 *", None, "never fires"),
        ("0 0 31 4,6 */2", None, "never fires"),
        ("* 2 * 3 sun#2", None, "never fires in America/New_York"),
        ("0 30 2 * * *", None, r"6 fields.*'30 2 \* \* \*'"),
        ("30 2 * * * 2026", None, r"6 fields.*'30 2 \* \* \*'"),
        ("0 30 2 ? * MON 2026", None, r"7 fields.*'30 2 \* \* mon'"),
        ("0 2 * *", None, "4 fields"),
        ("", None, "0 fields"),
        ("R 2 * * *", None, "random minute"),
        ("0 H(0-5) * * *", None, "random hour"),
        ("0 0 2-R * *", None, "random day of month"),
        ("R-5 0 * * *", None, "random minute"),
        ("@reboot", None, "no time"),
        ("@dayly", None, "@daily"),
        ("60 * * * *", None, "not a valid minute"),
        ("*/0 * * * *", None, "not a valid minute"),
        ("0 24 * * *", None, "not a valid hour"),
        ("0 0 0 * *", None, "not a valid day of month"),
        ("0 0 * 13-13 *", None, "not a valid month"),
        ("0 0 * * 8", None, "not a valid day of week"),
        ("0 0 * * 1,", None, "not a valid day of week"),
        ("1," * 1000 + "1 * * * *", None, "longer than"),
        ("0,30 * * * *", "hour", "share an ID.*period: minute"),
        ("0 1,2 1 * *", "month", "share an ID.*period: hour"),
        ("0 0 31,L * 1", "month", "share an ID.*period: day"),
        ("0 0 28,L * *", "month", "share an ID"),
        ("@weekly", "week", "unknown period"),
        (None, None, "needs a `cron`"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_invalid_schedule_is_rejected(cron, period, message):
    with pytest.raises(InputError, match=message):
        make_schedule(cron, period, "America/New_York")


@pytest.mark.parametrize(
    ("day_fields", "days"),
    [
        ("* * 4", [5, 12, 19, 26]),
        ("* * 0", [1, 8, 15, 22, 29]),
        ("* * 7", [1, 8, 15, 22, 29]),
        ("* * 7-7", [1, 8, 15, 22, 29]),
        ("* * sun-sun", [1, 8, 15, 22, 29]),
        ("? mar-3 THU-4", [5, 12, 19, 26]),
        ("* * 6-7", [1, 7, 8, 14, 15, 21, 22, 28, 29]),
        ("* * sat-sun", [1, 7, 8, 14, 15, 21, 22, 28, 29]),
        ("* * 0-7", list(range(1, 32))),
        ("1-31 * 1", list(range(1, 32))),
        ("5-5 * *", [5]),
        ("15,L * *", [15, 31]),
        ("* * 5L", [27]),
        ("* * friL", [27]),
        ("* * L5", [27]),
        ("3 * fri#2", [3, 13]),
        ("* * 4,5#1", [5, 6, 12, 19, 26]),
    ],
)
def test_the_days_of_march_2026(day_fields, days):
    instances = build_timeline(f"30 7 {day_fields}").list_between(
        parse_instant("2026-03-01"), parse_instant("2026-03-31")
    )
    assert list_ids(instances) == [f"202603{day:02}" for day in days]


def test_any_text_is_a_valid_cron_or_an_input_error():
    random = Random(1)
    fragments = [*"*****,-/#?lwhr(0123457", "31", "59", "mon", "feb", "\N{SUPERSCRIPT TWO}", "\0", "\u0663", "9" * 30]
    accepted_count = 0
    for _ in range(4000):
        fields = ["0", "0", "*", "*", "*"]
        fields[random.randrange(5)] = "".join(random.choices(fragments, k=random.randint(1, 4)))
        timeline = None
        with suppress(InputError):
            timeline = build_timeline(" ".join(fields))
        if timeline:
            assert timeline.find_after(parse_instant("2026-01-01")).boundary > parse_instant("2026-01-01")
            accepted_count += 1
    assert accepted_count > 200


@pytest.mark.parametrize(
    ("name", "zone"), [("utc", "UTC"), ("ASIA/tokyo ", "Asia/Tokyo"), ("america/new york", "America/New_York")]
)
def test_a_zone_is_found_in_any_case(name, zone):
    assert find_zone(name) == zone


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("America/NewYork", "mean America/New_York"),
        ("tokyo", "mean Asia/Tokyo"),
        ("+02:00", "IANA"),
        ("localtime", "IANA"),
        ("", "IANA"),
    ],
)
def test_an_unknown_zone_gets_a_likely_fix(name, fix):
    with pytest.raises(InputError, match=fix):
        find_zone(name)
