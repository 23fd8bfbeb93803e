"""Recorded windows keep their IDs and ends under any change of zone rules."""

import random
from itertools import pairwise

import pytest

from tidegate.signals.schedule.instance import Schedule
from tidegate.signals.schedule.offset_pinning import compute_pinned_offsets, infer_zone_offsets
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.signal import Signal
from tidegate.signals.time.wall_time import DAY, to_day_number
from tidegate.signals.time.zone_names import load_zone
from tidegate.signals.time.zone_offsets import get_zone_offsets

SCHEDULES = [("5 * * * *", "hour"), ("0 2 * * *", "day"), ("0 0 * * 1", "day"), ("*/30 * * * *", "minute")]
START = to_day_number(2025, 1, 1) * DAY


@pytest.mark.parametrize("is_inferred", [False, True])
@pytest.mark.parametrize(
    "zones",
    [
        ("America/Los_Angeles", "America/Phoenix"),
        ("America/Havana", "America/New_York"),
        ("Europe/London", "Etc/GMT-1"),
        ("Australia/Lord_Howe", "Australia/Sydney"),
        ("Asia/Kathmandu", "Asia/Kolkata"),
    ],
)
def test_recorded_instances_keep_their_boundaries(zones, is_inferred):
    rng = random.Random(0)
    for _ in range(12):
        old_zone, new_zone = rng.sample(zones, 2)
        old_offsets, new_offsets = (get_zone_offsets(load_zone(zone)) for zone in (old_zone, new_zone))
        instants = [
            transition.at
            for offsets in (old_offsets, new_offsets)
            for transition in offsets.list_transitions(START, START + 365 * DAY)
        ]
        center = rng.choice(instants or [START])
        recorded = {}
        for schedule in rng.sample(SCHEDULES, 2):
            first = center + rng.randrange(-6 * DAY, 3 * DAY)
            old = Timeline.from_schedule(Schedule(*schedule, old_zone))
            recorded[schedule] = old.list_between(first, first + rng.randrange(5 * DAY))
        instances = [instance for group in recorded.values() for instance in group]
        if is_inferred:
            signals = [Signal("job", item.id, "", "", "OK", item.boundary, item.window_start) for item in instances]
            old_offsets = infer_zone_offsets(new_zone, signals)
        pins = compute_pinned_offsets(
            old_offsets, new_offsets, [(item.window_start, item.boundary) for item in instances]
        )

        for schedule, group in recorded.items():
            timeline = Timeline.from_schedule(Schedule(*schedule, new_zone, pins))
            assert [timeline.find_by_id(item.id).boundary for item in group] == [item.boundary for item in group]
            if not is_inferred:
                assert [timeline.get_instance(item.boundary)[:2] for item in group] == [item[:2] for item in group]
            nearby = timeline.list_between(center - 20 * DAY, center + 20 * DAY)
            assert len({item.id for item in nearby}) == len(nearby)
            assert all(earlier.boundary == later.window_start for earlier, later in pairwise(nearby))
            for distant in (center - 30 * DAY, center + 30 * DAY, center + 200 * DAY):
                assert timeline.get_offsets_at(distant).get_offset(distant) == new_offsets.get_offset(distant)
