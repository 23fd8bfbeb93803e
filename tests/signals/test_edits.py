from random import Random

import msgspec
import pytest

from tests.signals.timelines import assert_consistent, build_timeline, list_ids, parse_instant
from tidegate.signals.schedule.timeline import ScheduleVersion, Timeline
from tidegate.signals.schedule.validation import make_schedule
from tidegate.signals.time.wall_time import DAY, HOUR


def edit_schedule(timeline, cron, at, zone="UTC"):
    return timeline.with_schedule(
        make_schedule(cron, None, zone), timeline.find_last_fired(parse_instant(at)), parse_instant(at)
    )


def test_hourly_becomes_daily():
    timeline = edit_schedule(build_timeline("0 * * * *"), "0 0 * * *", "2026-05-04T01:30")
    upcoming = timeline.find_after(timeline.find_by_id("2026050401").boundary)
    assert (upcoming.id, upcoming.window_start) == ("20260505", parse_instant("2026-05-04T01:00"))
    assert timeline.find_by_id("20260504") is None
    assert timeline.find_by_id("2026050402") is None
    assert timeline.period == "day"


def test_a_day_that_has_run_does_not_run_again_at_its_new_time():
    timeline = edit_schedule(build_timeline("0 2 * * *"), "0 6 * * *", "2026-05-04T04:00")
    assert timeline.find_last_fired(parse_instant("2026-05-04T07:00")).fires_at == parse_instant("2026-05-04T02:00")
    assert timeline.find_by_id("20260505").fires_at == parse_instant("2026-05-05T06:00")


def test_a_day_whose_new_time_has_passed_fires_at_once():
    timeline = edit_schedule(build_timeline("0 6 * * *"), "0 2 * * *", "2026-05-04T04:00")
    assert timeline.find_by_id("20260504").fires_at == parse_instant("2026-05-04T04:00")
    assert timeline.find_last_fired(parse_instant("2026-05-04T03:00")).id == "20260503"
    assert timeline.find_by_id("20260505").fires_at == parse_instant("2026-05-05T02:00")


def test_nothing_fires_for_the_past():
    timeline = edit_schedule(build_timeline("0 2 * * *"), "0 * * * *", "2026-05-04T10:30")
    upcoming = timeline.find_after(parse_instant("2026-05-04"))
    assert (upcoming.id, upcoming.window_start) == ("2026050411", parse_instant("2026-05-04"))


def test_a_job_that_was_never_served_continues_from_its_last_record():
    daily = build_timeline("0 2 * * *")
    timeline = daily.with_schedule(make_schedule("0 * * * *", None, "UTC"), daily.find_by_id("20260504"), None)
    assert timeline.find_after(parse_instant("2026-05-04")).id == "2026050401"


def test_an_instance_kept_before_it_was_due_does_not_delay_the_new_schedule():
    daily = build_timeline("0 23 * * *")
    timeline = daily.with_schedule(
        make_schedule("0 * * * *", None, "UTC"), daily.find_by_id("20260504"), parse_instant("2026-05-04T10:30")
    )
    assert timeline.find_after(
        timeline.find_last_fired(parse_instant("2026-05-04T10:30")).boundary
    ).fires_at == parse_instant("2026-05-04T11:00")
    assert timeline.find_last_fired(parse_instant("2026-05-04T11:00")).id == "2026050411"


def test_a_move_west_omits_only_the_ids_that_are_used():
    timeline = edit_schedule(build_timeline("0 9,12 * * *"), "0 * * * *", "2026-05-04T12:30", "America/Los_Angeles")
    upcoming = timeline.list_limited(parse_instant("2026-05-04T12:30"), parse_instant("2026-05-06"), 6)
    assert list_ids(upcoming) == [f"20260504{hour:02}" for hour in (6, 7, 8, 10, 11, 13)]


def test_a_reverted_edit_restores_the_original_timeline():
    hourly = build_timeline("0 * * * *")
    assert edit_schedule(hourly, "0 * * * *", "2026-05-04T01:30") is hourly
    assert (
        edit_schedule(edit_schedule(hourly, "0 0 * * *", "2026-05-04T01:30"), "0 * * * *", "2026-05-04T01:40") is hourly
    )


def test_an_edit_that_is_reverted_late_does_not_fire_the_hours_between():
    timeline = edit_schedule(
        edit_schedule(build_timeline("0 * * * *"), "0 0 * * *", "2026-05-04T01:30"), "0 * * * *", "2026-05-04T05:30"
    )
    assert timeline.find_after(parse_instant("2026-05-04T01:00")).id == "2026050406"
    assert {version.schedule.cron for version in timeline.versions} == {"0 * * * *"}


@pytest.mark.parametrize("seed", range(60))
def test_random_edits_never_lose_or_duplicate_a_window_or_an_id(seed):
    random = Random(seed)
    crons = ["*/20 * * * *", "0,30 9-17 * * *", "5 * * * *", "50 * * * *", "30 1,9,17 * * *", "0 2 * * *", "0 22 * * *"]
    schedule_options = [*((cron, None) for cron in crons), ("0 6 * * 1", None), ("0 3 2 * *", "month"), (None, "day")]
    zones = random.sample(["UTC", "America/New_York", "Pacific/Kiritimati", "Pacific/Pago_Pago", "Asia/Kathmandu"], 2)

    def generate_schedule():
        return make_schedule(*random.choice(schedule_options), random.choice(zones))

    now = parse_instant("2026-10-30")
    start = now - 3 * DAY
    timeline = Timeline.from_schedule(generate_schedule())
    kept = timeline.find_last_fired(now)
    for _ in range(8):
        now += random.choice([1, 600, 5 * HOUR, DAY + HOUR])
        recorded = timeline.find_at_or_before(now) if random.random() < 0.2 else kept
        kept = max(kept, recorded, timeline.find_last_fired(now))
        schedule, served = generate_schedule(), random.random() < 0.9
        old_timeline, timeline = timeline, timeline.with_schedule(schedule, kept, now if served else None)
        if schedule == old_timeline.schedule:
            continue
        timeline = Timeline(
            msgspec.json.decode(msgspec.json.encode(timeline.versions), type=tuple[ScheduleVersion, ...])
        )
        assert timeline.schedule == schedule
        assert_consistent(timeline, start, now + 4 * DAY, random)

        before, after = (item.list_between(start - 70 * DAY, kept.boundary) for item in (old_timeline, timeline))
        assert [instance._replace(fires_at=0) for instance in before] == [
            instance._replace(fires_at=0) for instance in after
        ]
        future_range = kept.boundary + 1, now + 4 * DAY
        used_ids = set(list_ids(before))
        expected = [
            instance.id
            for instance in Timeline.from_schedule(schedule).list_between(*future_range)
            if instance.id not in used_ids
            and (not served or instance.fires_at > now or old_timeline.find_by_id(instance.id))
        ]
        assert list_ids(timeline.list_between(*future_range)) == expected
        assert not served or timeline.find_after(kept.boundary).fires_at >= now
