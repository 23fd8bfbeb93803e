import json
from pathlib import Path

import pytest

from tidegate.signals.schedule.time_parsing import parse_range
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.schedule.validation import make_schedule

CASES = json.loads((Path(__file__).parents[1] / "cases" / "windows.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["about"])
def test_windows(case):
    job = case["job"]
    timeline = Timeline.from_schedule(make_schedule(job["cron"], job.get("period"), job["timezone"]))
    first, last = parse_range(case["from"], timeline.zone, 0)[0], parse_range(case["to"], timeline.zone, 0)[1]
    assert [
        {
            "instance": instance.id,
            "fires_at": timeline.format_iso(instance.fires_at),
            "window_start": timeline.format_iso(instance.window_start),
            "window_end": timeline.format_iso(instance.boundary),
        }
        for instance in timeline.list_between(first, last)
    ] == case["expect"]
