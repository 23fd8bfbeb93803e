"""Business calendars and intervals, compared with models that use only `datetime` and `holidays`."""

from datetime import date, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import holidays
import msgspec
import pytest
from msgspec.structs import replace

from tests.dependency.job_factories import TIMESTAMPS, ZONES
from tests.signals.timelines import (
    assert_consistent,
    build_timeline,
    generate_random_extended_schedule,
    list_ids,
    parse_instant,
)
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.business_calendar import BusinessCalendar
from tidegate.signals.schedule.cron_warnings import find_cron_warnings
from tidegate.signals.schedule.holiday_sources import load_holidays
from tidegate.signals.schedule.instance import Schedule
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.schedule.validation import make_schedule, parse_interval
from tidegate.signals.time.wall_time import DAY
from tidegate.signals.time.zone_names import load_zone

NEW_YORK = "America/New_York"
INTERVALS = ["7m", "30m", "90m", "1h", "2h", "5h", "24h", "36h", "48h", "1d", "3d", "2w"]
ID_FORMATS = {"minute": "%Y%m%d%H%M", "hour": "%Y%m%d%H", "day": "%Y%m%d"}


def build_calendar_timeline(cron, source="NYSE", period=None, business_day=None):
    calendar = BusinessCalendar("market", load_holidays(source))
    return Timeline.from_schedule(make_schedule(cron, period, NEW_YORK, None, calendar, business_day))


def list_fire_dates(timeline, first, last):
    instances = timeline.list_between(parse_instant(first), parse_instant(last))
    return [datetime.fromtimestamp(instance.fires_at, ZoneInfo(NEW_YORK)).date() for instance in instances]


@pytest.mark.parametrize(
    ("source", "expected_holidays"),
    [("NYSE", holidays.NYSE()), ("us-ny", holidays.US(subdiv="NY"))],
    ids=["nyse", "ny"],
)
def test_decades_of_business_days_match_the_library(source, expected_holidays):
    dates = [date(2000, 1, 1) + timedelta(days) for days in range((date(2040, 1, 1) - date(2000, 1, 1)).days)]
    expected = [day for day in dates if day.weekday() < 5 and day not in expected_holidays]
    assert list_fire_dates(build_calendar_timeline("0 18 * * *", source), "2000-01-01", "2040-01-01") == expected
    months = {}
    for day in expected:
        months.setdefault((day.year, day.month), []).append(day)
    for position, index in ((3, 2), (-1, -1), (-2, -2), (22, 21)):
        timeline = build_calendar_timeline("0 6 * * *", source, "month", position)
        assert list_fire_dates(timeline, "2000-01-01", "2040-01-01") == [
            days[index] for days in months.values() if len(days) >= abs(position)
        ]
        assert_consistent(timeline, parse_instant("2025-01-01"), parse_instant("2028-01-01"), Random(0))


def test_only_the_weekend_is_closed_beyond_the_holiday_data():
    timeline = build_calendar_timeline("0 18 * * *")
    assert timeline.find_by_id("20991225") is None
    assert timeline.find_by_id("21021225")
    assert timeline.find_by_id("21021224") is None


def test_a_stored_schedule_contains_its_holidays():
    schedule = build_calendar_timeline("0 18 * * *").schedule
    encoded = msgspec.json.encode(schedule)
    assert msgspec.json.decode(encoded, type=Schedule) == schedule
    assert len(encoded) < 4000


def test_the_stored_format_of_a_schedule():
    document = {
        "cron": None,
        "period": "minute",
        "timezone": "UTC",
        "every": {"seconds": 5400, "phase": 1800, "is_elapsed": True},
        "calendar": {
            "name": "office",
            "holidays": {
                "source": "US",
                "release": [0, 112],
                "bitmap": "eJztzgEJAAAIA7BHsX9KSxwE2RIsAQAAAACAnrkOAAAAfLHQCAAh",
            },
            "weekend": [4],
            "closed": [20811],
            "open": [20812],
        },
        "business_day": 3,
    }
    schedule = msgspec.convert(document, Schedule)
    assert msgspec.json.decode(msgspec.json.encode(schedule)) == document
    assert [day for day in range(20400, 20500) if schedule.calendar.holidays.includes_day(day)] == [20454]


@pytest.mark.parametrize("zone", ZONES)
def test_windows_tile_across_clock_changes_and_edits(zone):
    random = Random(zone)
    for timestamp in TIMESTAMPS * 4:
        timeline = Timeline.from_schedule(generate_random_extended_schedule(random, timestamp, zone, INTERVALS))
        assert_consistent(timeline, timestamp - 4 * DAY, timestamp + 4 * DAY, random)
        now = timestamp + random.randrange(-2 * DAY, 2 * DAY)
        last_kept = timeline.find_last_fired(now)
        schedule = generate_random_extended_schedule(random, timestamp, zone, INTERVALS)
        edited = timeline.with_schedule(schedule, last_kept, now)
        assert_consistent(edited, timestamp - 4 * DAY, timestamp + 4 * DAY, random)
        history = timestamp - 9 * DAY, last_kept.boundary
        assert edited.list_between(*history) == timeline.list_between(*history)


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("text", ["90m", "1h", "5h", "24h", "36h"])
def test_elapsed_intervals_ignore_clock_changes(zone, text):
    first, last = parse_instant("2026-01-01"), parse_instant("2027-01-01")
    every = replace(parse_interval(text), phase=1800)
    for calendar in (None, BusinessCalendar("office", weekend=(2, 5))):
        timeline = Timeline.from_schedule(make_schedule(None, None, zone, every, calendar))
        expected = {}
        for instant in range(first - 3 * DAY + (1800 - first + 3 * DAY) % every.seconds, last + 3 * DAY, every.seconds):
            local = datetime.fromtimestamp(instant, load_zone(zone))
            if calendar is None or local.weekday() not in calendar.weekend:
                suffix = "b" if local.fold and timeline.period != "day" else ""
                expected.setdefault(local.strftime(ID_FORMATS[timeline.period]) + suffix, instant)
        instances = timeline.list_between(first - 2 * DAY, last)
        assert {item.id: item.fires_at for item in instances if first <= item.fires_at < last} == {
            instance_id: instant for instance_id, instant in expected.items() if first <= instant < last
        }


def test_last_weekday_and_quarterly():
    first, last = parse_instant("2026-01-01"), parse_instant("2026-05-31")
    expected = ["20260130", "20260227", "20260331", "20260430", "20260529"]
    assert list_ids(build_timeline("0 6 LW * *").list_between(first, last)) == expected
    assert list_ids(build_timeline("0 6 15,lw 2 *").list_between(first, last)) == ["20260215", "20260227"]
    assert list_ids(build_timeline("@quarterly", period="month").list_between(first, last)) == ["202601", "202604"]


@pytest.mark.parametrize(
    ("cron", "expected_fix"),
    [
        ("*/90 * * * *", "`every: 90m`"),
        ("*/45 * * * *", "write 0,45 for */45"),
        ("0 */36 * * *", "`every: 36h`"),
        ("0 0 */14 * *", "`every: 14d`"),
        ("0 9 1-7 * 1", '"0 9 * * mon#1"'),
        ("0 9 8-14 * 7", '"0 9 * * sun#2"'),
        ("0 9 13 * fri", '"0 9 13 * *" with a `calendar` that has weekend: [sun, mon, tue, wed, thu, sat]'),
        ("0 9 1 * 5L", "write * in one"),
    ],
)
def test_a_misleading_cron_gets_the_intended_form(cron, expected_fix):
    (warning,) = find_cron_warnings(cron)
    assert expected_fix in warning.fix


@pytest.mark.parametrize("cron", ["*/15 */6 * * *", "*/60 * */1 * *", "0 9 * * 1-5", "0 0 1,15 */3 ?", "@weekly"])
def test_an_ordinary_cron_has_no_warning(cron):
    assert find_cron_warnings(cron) == ()


@pytest.mark.parametrize(
    ("source", "expected"), [("NYSEE", "did you mean NYSE"), ("US-XX", "use one of AK"), ("NYSE-", "write NYSE")]
)
def test_an_unknown_holiday_source_is_refused(source, expected):
    with pytest.raises(InputError, match=expected):
        load_holidays(source)
