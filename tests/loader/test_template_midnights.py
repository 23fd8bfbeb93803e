"""Template arithmetic on days whose midnight is skipped or repeated."""

import pytest

from tidegate.scheduler.templates.rendering import render_instance_template
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.schedule.validation import make_schedule


def evaluate_expression(expression, timeline, instance):
    return render_instance_template(f"{{{{ {expression}.isoformat() }}}}", "job", instance, timeline)


@pytest.mark.parametrize(
    ("instance_id", "expression", "expected"),
    [
        ("20260425", "window.start.start_of('day')", "2026-04-24T01:00:00+03:00"),
        ("20260425", "window.start.at(0)", "2026-04-24T01:00:00+03:00"),
        ("20260425", "window.start.set(hour=0, minute=30)", "2026-04-24T01:30:00+03:00"),
        ("20260425", "window.start.first_of('month')", "2026-04-01T00:00:00+02:00"),
        ("20260425", "window.start.last_of('quarter')", "2026-06-30T00:00:00+03:00"),
        ("20260425", "window.start.start_of('week')", "2026-04-20T00:00:00+02:00"),
        ("20260425", "window.start.subtract(hours=1)", "2026-04-23T23:00:00+02:00"),
        ("20260425", "fires_at.on(2026, 4, 24)", "2026-04-24T02:00:00+03:00"),
        ("20260402", "window.start.set(day=24)", "2026-04-24T01:00:00+03:00"),
        ("20260402", "window.start.last_of('month', 4)", "2026-04-24T01:00:00+03:00"),
        ("20260424", "fires_at.in_timezone('UTC').in_tz('Africa/Cairo').start_of('day')", "2026-04-24T01:00:00+03:00"),
        ("20261030", "window.start.end_of('day')", "2026-10-29T23:59:59.999999+02:00"),
    ],
)
def test_date_arithmetic_in_cairo(instance_id, expression, expected):
    timeline = Timeline.from_schedule(make_schedule("0 2 * * *", None, "Africa/Cairo"))
    assert evaluate_expression(expression, timeline, timeline.find_by_id(instance_id)) == expected


@pytest.mark.parametrize("zone", ["Africa/Cairo", "America/Havana", "America/Santiago", "America/Nuuk", "Asia/Beirut"])
def test_day_arithmetic_agrees_with_window_boundaries(zone):
    timeline = Timeline.from_schedule(make_schedule("0 12 * * *", None, zone))
    offsets = timeline.get_offsets_at(0)
    transitions = offsets.list_transitions(
        timeline.find_by_id("20250101").boundary, timeline.find_by_id("20260101").boundary
    )
    assert len(transitions) == 2
    for transition in transitions:
        for instance in timeline.list_between(transition.at - 2 * 86400, transition.at + 3 * 86400):
            start, end = timeline.format_window(instance.window_start, instance.boundary)
            expected_by_expression = {
                "window.start.start_of('day')": start,
                "window.end.subtract(days=1)": start,
                "window.end.subtract(seconds=1).start_of('day')": start,
                "window.start.add(days=1)": end,
                "window.start.end_of('day').add(microseconds=1)": end,
                "fires_at.start_of('day')": end,
            }
            actual = {
                expression: evaluate_expression(expression, timeline, instance) for expression in expected_by_expression
            }
            assert actual == expected_by_expression
