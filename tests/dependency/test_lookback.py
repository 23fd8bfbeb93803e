import msgspec
import pytest

from tests.dependency.job_factories import (
    DAILY,
    DAY,
    HOURLY,
    TIMESTAMPS,
    ZONES,
    build_graph,
    build_node,
    build_rule,
    get_instance,
    list_ids,
    parse_utc,
)
from tidegate.dependency.rule import DependencyRule
from tidegate.dependency.rule_syntax import format_over, parse_over
from tidegate.dependency.validation import check_graph
from tidegate.signals.errors import InputError
from tidegate.signals.time.calendar_units import subtract_units
from tidegate.signals.time.zone_names import load_zone

NEW_YORK = "America/New_York"


@pytest.mark.parametrize(
    ("over", "zone", "upstream_cron", "upstream_zone", "instance_id", "expected"),
    [
        ("last 7d", "UTC", DAILY, "UTC", "20260310", ("20260304", "20260310", 7)),
        ("last 7d", "UTC", HOURLY, "UTC", "20260310", ("2026030301", "2026031000", 168)),
        ("last 7d", "UTC", DAILY, "Asia/Tokyo", "20260310", ("20260304", "20260311", 8)),
        ("last 7d", "UTC", "0 4 * * mon", "UTC", "20260310", ("20260309", "20260316", 2)),
        ("last 7d", NEW_YORK, HOURLY, NEW_YORK, "20260310", ("2026030301", "2026031000", 167)),
        ("last 168h", NEW_YORK, HOURLY, NEW_YORK, "20260310", ("2026030300", "2026031000", 168)),
        ("last 1d", "America/Santiago", HOURLY, "UTC", "20260906", ("2026090505", "2026090604", 24)),
        ("last 90m", "UTC", HOURLY, "UTC", "20260310", ("2026030923", "2026031000", 2)),
        ("last 1mo", "UTC", DAILY, "UTC", "20260301", ("20260202", "20260301", 28)),
        ("last 1mo", "UTC", DAILY, "UTC", "20260331", ("20260302", "20260331", 30)),
    ],
)
def test_lookback_selects_the_covering_instances(over, zone, upstream_cron, upstream_zone, instance_id, expected):
    graph = build_graph(
        up=build_node(upstream_cron, timezone=upstream_zone),
        down=build_node(DAILY, build_rule("up", over), timezone=zone),
    )
    ids = list_ids(graph.get_upstream_instances("down", get_instance(graph, "down", instance_id))["up"])
    assert (ids[0], ids[-1], len(ids)) == expected


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("unit", ["d", "mo"])
def test_lookback_start_is_monotonic(zone, unit):
    for timestamp in TIMESTAMPS:
        instants = range(timestamp - DAY, timestamp + 3 * DAY, 1800)
        starts = [subtract_units(load_zone(zone), instant, 1, unit) for instant in instants]
        assert starts == sorted(starts)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Last 7 days", "7d"), ("last 2w", "2w"), ("last 1d12h", "36h"), ("last 1h30m", "90m"), ("last 3 months", "3mo")],
)
def test_lookback_is_normalized_and_stored(text, expected):
    assert format_over(parse_over(text)) == f"last {expected}"
    rule = build_rule("up", text)
    assert msgspec.json.decode(msgspec.json.encode(rule), type=DependencyRule) == rule


@pytest.mark.parametrize("text", ["last", "last 7", "last 0d", "last -7d", "last 30s", "last 9000d", "last 0mo"])
def test_invalid_lookback_is_refused(text):
    with pytest.raises(InputError):
        parse_over(text)


def test_check_refuses_a_lookback_on_itself_and_one_that_is_too_wide():
    graph = build_graph(
        own=build_node(DAILY, build_rule("own", "last 7d")),
        minutely=build_node("* * * * *"),
        wide=build_node(DAILY, build_rule("minutely", "last 200d")),
    )
    messages = {problem.job: problem.message for problem in check_graph(graph, parse_utc("2026-03-01"))}
    assert "wait for itself" in messages["own"]
    assert "288,000 instances" in messages["wide"]
