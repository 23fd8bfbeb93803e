from datetime import datetime
from itertools import takewhile
from random import Random
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from freezegun import freeze_time

from tests.signals.timelines import assert_consistent, build_timeline, list_ids, parse_instant
from tidegate.signals.errors import InputError
from tidegate.signals.time.wall_time import DAY, HOUR
from tidegate.signals.time.zone_names import load_zone
from tidegate.signals.time.zone_offsets import ZoneOffsets

TRANSITIONS = [
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("Europe/Dublin", "2026-10-25"),
    ("America/Santiago", "2022-09-11"),  # no midnight
    ("America/Santiago", "2022-04-03"),
    ("America/Havana", "2026-11-01"),  # two midnights
    ("America/Nuuk", "2025-03-30"),  # no 23:00
    ("America/St_Johns", "2006-10-29"),  # back from 00:01 to the day before
    ("America/Asuncion", "2023-10-01"),  # a month with no first midnight
    ("Antarctica/Troll", "2026-10-25"),  # two hours
    ("Australia/Lord_Howe", "2026-04-05"),  # half an hour
    ("Australia/Lord_Howe", "2026-10-04"),
    ("Pacific/Chatham", "2026-04-05"),  # at 03:45
    ("Pacific/Chatham", "2026-09-27"),
    ("Pacific/Apia", "2011-12-30"),  # a day skipped
    ("Pacific/Kwajalein", "1969-09-30"),  # 23 hours repeated
    ("Africa/Monrovia", "1972-01-07"),  # from -00:44:30
]
SCHEDULES = [
    *((cron, None) for cron in ("*/10 * * * *", "0 * * * *", "50 * * * *", "15,45 0-3,23 * * *", "50 0-3,23 * * *")),
    *((cron, None) for cron in ("0 0 * * *", "30 2 * * *", "30 23 * * *", "*/60 1 * * *", "*/20 2 * * 0")),
    ("30 1 * * *", "hour"),
    ("30 23 L * *", "month"),
    *((None, period) for period in ("minute", "hour", "day", "month")),
]


def compute_reference_fires(cron, zone, first, last):
    fires = CronSim(cron, datetime.fromtimestamp(first - 1, load_zone(zone)))
    return list(takewhile(lambda time: time <= last, (int(fire.timestamp()) for fire in fires)))


@pytest.mark.parametrize(("zone", "day"), TRANSITIONS)
def test_windows_tile_across_an_offset_transition(zone, day):
    for cron, period in SCHEDULES:
        timeline = build_timeline(cron, zone, period)
        margin = {"minute": DAY + HOUR, "hour": 2 * DAY, "day": 40 * DAY, "month": 70 * DAY}[timeline.period]
        for instance in assert_consistent(
            timeline, parse_instant(day) - margin, parse_instant(day) + margin, Random(1)
        ):
            fire = datetime.fromtimestamp(instance.fires_at, timeline.zone)
            assert timeline.format_iso(instance.fires_at) == fire.isoformat()
            digits = len(instance.id.removesuffix("b"))
            assert instance.id == f"{fire:%Y%m%d%H%M}"[:digits] + "b" * (fire.fold and digits > 8)
            assert (
                f"{datetime.fromtimestamp(instance.boundary, timeline.zone):%Y%m%d%H%M}"[:digits]
                == instance.id[:digits]
            )
            assert cron or instance.fires_at == instance.boundary


@pytest.mark.parametrize(("zone", "day"), TRANSITIONS[:-1])  # cronsim needs offsets in whole minutes
def test_fires_agree_with_cronsim_across_an_offset_transition(zone, day):
    first, last = parse_instant(day) - 2 * DAY, parse_instant(day) + 2 * DAY
    for cron in ("*/10 * * * *", "20,50 * * * *", "15,45 0-3,23 * * *", "0 0 * * *", "30 2 * * *"):
        fires = [instance.fires_at for instance in build_timeline(cron, zone, "minute").list_between(first, last)]
        assert fires == sorted(set(compute_reference_fires(cron, zone, first, last))), cron


# cronsim steps a whole hour towards a single minute, and so misses a fire after a half-hour change.
@pytest.mark.parametrize(("zone", "day"), TRANSITIONS[:-1])
@pytest.mark.parametrize("minute", [0, 50])
def test_an_hourly_job_fires_at_every_matching_wall_time(zone, day, minute):
    timeline = build_timeline(f"{minute} * * * *", zone, "minute")
    times = range(parse_instant(day) - DAY, parse_instant(day) + DAY + 1, 300)
    expected = [time for time in times if datetime.fromtimestamp(time, timeline.zone).minute == minute]
    assert [instance.fires_at for instance in timeline.list_between(times[0], times[-1])] == expected


def test_random_crons_agree_with_cronsim():
    random = Random(2)
    choices = [
        ["0", "30", "5-5", "*/30", "10-50/20", "7,59"],
        ["0", "2", "23", "*/12", "1-3", "9,17", "4-4/2"],
        ["*", "*", "*/2", "1", "13,L", "L", "10-20/3", "29-31", "1-31"],
        ["*", "*", "*/2", "mar-nov", "2,3,10", "dec"],
        ["*", "*", "*/2", "0", "7", "1-5", "5-7", "0-7/2", "1-7/2", "0-6", "fri#2", "1#5,3", "0L", "7#1"],
    ]
    for _ in range(150):
        cron = " ".join(map(random.choice, choices))
        zone = random.choice(["UTC", "America/New_York", "Europe/Berlin", "Asia/Kathmandu", "Australia/Sydney"])
        first = parse_instant(f"{random.randint(1990, 2110)}-01-01") + random.randrange(365) * DAY
        last = first + 120 * DAY
        instances = assert_consistent(build_timeline(cron, zone, "minute"), first, last, random)
        assert [item.fires_at for item in instances] == sorted(set(compute_reference_fires(cron, zone, first, last))), (
            cron
        )


def test_a_weekly_job_whose_midnight_is_skipped():
    timeline = build_timeline("0 0 * * 0", "America/Santiago")
    instances = timeline.list_between(parse_instant("2022-09-01"), parse_instant("2022-09-20"))
    assert list_ids(instances) == ["20220904", "20220911", "20220918"]
    assert (
        timeline.format_iso(instances[1].fires_at)
        == timeline.format_iso(instances[1].boundary)
        == "2022-09-11T01:00:00-03:00"
    )


def test_a_skipped_day_has_no_instance():
    timeline = build_timeline("0 9 * * *", "Pacific/Apia")
    assert timeline.find_by_id("20111230") is None
    assert (
        timeline.format_iso(timeline.find_after(timeline.find_by_id("20111229").boundary).fires_at)
        == "2011-12-31T00:00:00+14:00"
    )


def test_a_job_with_no_cron_has_the_hours_that_start_at_minute_30():
    timeline = build_timeline(None, "Australia/Lord_Howe", "hour")
    assert timeline.format_iso(timeline.find_by_id("2026100402").boundary) == "2026-10-04T02:30:00+11:00"
    assert timeline.format_iso(timeline.find_by_id("2026040501b").boundary) == "2026-04-05T01:30:00+10:30"


def test_a_sparse_cron_finds_neighbours_years_away():
    timeline = build_timeline("* * 29 2 *", "Europe/London")
    assert timeline.find_before(parse_instant("2100-06-01")).id == "209602292359"
    assert timeline.find_after(parse_instant("2100-06-01")).window_start == parse_instant("2096-02-29T23:59")
    assert (
        list_ids(timeline.list_limited(parse_instant("2096-02-29T23:59"), parse_instant("2999-01-01"), 2))[1]
        == "210402290000"
    )


def test_a_million_instances_are_counted_exactly():
    first, last = parse_instant("1950-01-01"), parse_instant("2065-01-01") - 1
    assert build_timeline("5 * * * *", "America/New_York").count_between(first, last) == (last + 1 - first) // HOUR


def test_times_outside_the_supported_years_are_rejected():
    timeline = build_timeline("0 0 29 2 */7", "Asia/Tokyo")
    assert timeline.find_before(parse_instant("1900-01-01")).id == "18800229"
    assert timeline.find_after(parse_instant("2999-12-31")).id == "30240229"
    for time in (parse_instant("0001-01-01"), parse_instant("9999-01-01"), 2**62, -(2**62)):
        with pytest.raises(InputError, match="1900 to 2999"):
            timeline.find_at_or_before(time)
        with pytest.raises(InputError, match="1900 to 2999"):
            timeline.count_between(min(time, 0), max(time, 0))


@pytest.mark.parametrize("text", ["2026030802", "2026030801b", "20260308", "2026030824", "2026023001", "", "x"])
def test_an_unknown_id_finds_no_instance(text):
    assert build_timeline("5 * * * *", "America/New_York").find_by_id(text) is None


def test_an_empty_range_has_no_instances():
    timeline = build_timeline("@hourly")
    assert timeline.list_between(HOUR, 0) == timeline.list_limited(HOUR, 0, 5) == timeline.list_overlapping(5, 5) == []
    assert timeline.count_between(HOUR, 0) == 0


@freeze_time("2026-11-01 06:30")
def test_a_frozen_clock_distinguishes_the_two_folds():
    offsets = ZoneOffsets(ZoneInfo("America/New_York"))
    assert offsets.format_iso(parse_instant("2026-11-01T05:30")) == "2026-11-01T01:30:00-04:00"
    assert offsets.format_iso(parse_instant("2026-11-01T06:30")) == "2026-11-01T01:30:00-05:00"
