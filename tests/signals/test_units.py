from zoneinfo import ZoneInfo

import pytest

from tests.signals.timelines import parse_instant
from tidegate.signals.errors import InputError
from tidegate.signals.time.calendar_units import compute_unit_range


@pytest.mark.parametrize(
    ("zone", "boundary", "count", "unit", "start", "end"),
    [
        ("UTC", "2026-03-03T10:20", -30, "m", "2026-03-03T09:50", "2026-03-03T09:51"),
        ("Asia/Kathmandu", "2026-03-03T10:20+05:45", 0, "h", "2026-03-03T10:00+05:45", "2026-03-03T11:00+05:45"),
        ("America/New_York", "2026-11-01T02:00-05:00", -2, "h", "2026-11-01T01:00-04:00", "2026-11-01T01:00-05:00"),
        ("America/New_York", "2026-11-02T00:00-05:00", -1, "d", "2026-11-01T00:00-04:00", "2026-11-02T00:00-05:00"),
        ("America/Havana", "2026-03-08T12:00-04:00", 0, "d", "2026-03-08T01:00-04:00", "2026-03-09T00:00-04:00"),
        ("America/Havana", "2026-11-01T00:30-05:00", 0, "d", "2026-11-01T00:00-04:00", "2026-11-02T00:00-05:00"),
        ("America/St_Johns", "2006-10-28T23:30-03:30", 0, "d", "2006-10-29T00:00-02:30", "2006-10-30T00:00-03:30"),
        ("Pacific/Apia", "2011-12-31T00:00+14:00", -1, "d", "2011-12-31T00:00+14:00", "2011-12-31T00:00+14:00"),
        ("UTC", "2026-03-08T23:00", 0, "w", "2026-03-02", "2026-03-09"),
        ("UTC", "2026-03-09", -1, "w", "2026-03-02", "2026-03-09"),
        ("UTC", "2026-03-31", -1, "mo", "2026-02-01", "2026-03-01"),
        ("UTC", "2026-01-01", -13, "mo", "2024-12-01", "2025-01-01"),
    ],
)
def test_unit_range(zone, boundary, count, unit, start, end):
    assert compute_unit_range(ZoneInfo(zone), parse_instant(boundary), count, unit) == (
        parse_instant(start),
        parse_instant(end),
    )


@pytest.mark.parametrize("unit", ["d", "w", "mo"])
def test_a_unit_beyond_the_supported_years_is_rejected(unit):
    with pytest.raises(InputError, match="out of range"):
        compute_unit_range(ZoneInfo("UTC"), 0, -(10**20), unit)
