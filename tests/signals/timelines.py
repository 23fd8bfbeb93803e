"""Helpers that build and check timelines."""

from datetime import datetime
from itertools import pairwise

from msgspec.structs import replace

from tidegate.signals.schedule.business_calendar import BusinessCalendar
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.schedule.validation import make_schedule, parse_interval
from tidegate.signals.time.wall_time import DAY


def build_timeline(cron, zone="UTC", period=None):
    return Timeline.from_schedule(make_schedule(cron, period, zone))


def generate_random_extended_schedule(random, timestamp, zone, intervals):
    """Return a schedule with one of `intervals`, or with a calendar that has exceptions near `timestamp`, or both."""
    days = random.sample(range(timestamp // DAY - 4, timestamp // DAY + 5), 4)
    calendar = BusinessCalendar("office", None, random.choice([(5, 6), (4,), ()]), tuple(days[:2]), tuple(days[2:]))
    if random.random() < 0.35:
        cron, period = random.choice([("5 * * * *", None), ("30 2 * * *", None), (None, "day"), (None, "hour")])
        return make_schedule(cron, period, zone, calendar=calendar)
    every = parse_interval(random.choice(intervals))
    every = replace(every, phase=random.randrange(0, every.seconds, 1800))
    has_calendar = random.random() < 0.4 and every.seconds < 3 * DAY
    return make_schedule(None, None, zone, every, calendar if has_calendar else None)


def parse_instant(text):
    """Return the epoch seconds of an ISO date or date-time, which is in UTC unless it has an offset."""
    parsed = datetime.fromisoformat(text)
    return int((parsed if parsed.tzinfo else datetime.fromisoformat(parsed.isoformat() + "Z")).timestamp())


def list_ids(instances):
    return [instance.id for instance in instances]


def assert_consistent(timeline, first, last, random):
    """Assert that windows tile, IDs are unique and all lookups agree. Return the instances in [first, last]."""
    instances = timeline.list_between(first, last)
    assert timeline.count_between(first, last) == len(instances) == len(set(list_ids(instances)))
    assert timeline.list_limited(first, last, 37) == instances[:37]
    assert timeline.list_limited(first, last, 37, reverse=True) == instances[::-1][:37]
    pairs = list(pairwise([timeline.find_before(first), *instances, timeline.find_after(last)]))
    for earlier, later in pairs:
        assert earlier.boundary == later.window_start < later.boundary <= later.fires_at
        assert earlier.fires_at <= later.fires_at
    for earlier, later in random.sample(pairs, min(len(pairs), 40)):
        inside = random.randrange(earlier.boundary, later.boundary)
        assert (
            timeline.find_at_or_before(inside)
            == timeline.find_before(later.boundary)
            == timeline.get_instance(earlier.boundary)
            == earlier
        )
        assert (
            timeline.find_after(inside)
            == timeline.find_at_or_after(later.boundary)
            == timeline.find_by_id(later.id)
            == later
        )
        assert timeline.list_overlapping(inside, later.boundary) == [later]
        if earlier.fires_at < later.fires_at:
            assert (
                timeline.find_last_fired(earlier.fires_at) == timeline.find_last_fired(later.fires_at - 0.5) == earlier
            )
    return instances
