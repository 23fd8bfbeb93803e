import random

import pytest

from tidegate.signals.priority import format_compete_priority, format_fire_priority, get_priority_kind
from tidegate.signals.signal import Signal, can_acquire_signal, set_signal_result

EARLY, LATE = 1_700_000_000_000_000, 1_800_000_000_000_001


def build_owned_signal(priority, status="INITED"):
    return Signal("job", "20260303", "job-20260303-1", priority, status, boundary=1, window_start=0)


def test_priorities_order_by_kind_then_time():
    ordered = [
        format_compete_priority(kind, time) for kind in ("single", "schedule", "rerun") for time in (0, EARLY, LATE)
    ]
    assert ordered == sorted(ordered)
    assert {len(priority) for priority in ordered} == {21}
    assert [priority[0] for priority in ordered[::3]] == ["A", "C", "X"]
    assert get_priority_kind(format_fire_priority(1_772_503_200)) == "schedule"
    assert format_fire_priority(1_772_503_200) == "C20260303020000000000"


@pytest.mark.parametrize(
    ("status", "owner", "candidate", "expected"),
    [
        ("INITED", ("schedule", EARLY), ("rerun", EARLY), True),
        ("INITED", ("schedule", EARLY), ("schedule", EARLY), False),
        ("INITED", ("schedule", EARLY), ("single", LATE), False),
        ("INITED", ("rerun", LATE), ("rerun", EARLY), False),
        ("INITED", ("single", EARLY), ("single", LATE), True),
        ("OK", ("rerun", LATE), ("single", EARLY), True),
        ("OK", ("single", LATE), ("schedule", EARLY), True),
        ("OK", ("schedule", EARLY), ("schedule", EARLY), False),
        ("FAILED", ("rerun", EARLY), ("schedule", LATE), False),
    ],
)
def test_signal_acquisition_depends_on_priority_and_status(status, owner, candidate, expected):
    assert (
        can_acquire_signal(
            build_owned_signal(format_compete_priority(*owner), status), format_compete_priority(*candidate)
        )
        is expected
    )


@pytest.mark.parametrize("seed", range(20))
def test_no_order_of_writes_lets_a_superseded_execution_change_a_signal(seed):
    rng = random.Random(seed)
    priorities = [
        format_compete_priority(rng.choice(["rerun", "schedule", "single"]), EARLY + time) for time in range(6)
    ]
    signal = None
    for priority in rng.sample(priorities, 6):
        signal = build_owned_signal(priority) if can_acquire_signal(signal, priority) else signal
    results = {priority: "failed" if priority == max(priorities) else "ok" for priority in priorities}
    accepted = [
        priority
        for priority in rng.sample(priorities * 2, 12)
        if set_signal_result(signal, priority, results[priority])
    ]
    assert accepted == [max(priorities)]
    assert (signal.status, signal.state) == ("FAILED", "failed")
