"""The `blocked` alert for executions behind a hung step. A process runs until an event ends it."""

import pytest

from tests.engine.events.runtime import EndProcess, Restart, Tick
from tests.engine.job_factories import build_job
from tidegate.scheduler.model.definitions import NotificationTarget, StepDefinition

MINUTELY = "* * * * *"
DAILY_AT_START = "1 22 * * *"  # in the first minute of the simulation
POOLED_STEPS = (StepDefinition("main", run="pooled", pool="warehouse"),)


def collect_blocked_messages(harness, events):
    """Apply `events` without draining, and return the messages of all `blocked` alerts so far."""
    harness.apply_events(*events)
    return [event["message"] for event in harness.alerts.values() if event["event"] == "blocked"]


def test_windows_behind_a_hung_step_send_one_alert_also_after_a_restart(create_harness):
    harness = create_harness(build_job("poll", cron=MINUTELY))
    assert collect_blocked_messages(harness, [Tick(60), Tick(60), Tick(59)]) == []
    assert collect_blocked_messages(harness, [Tick(1), *[Tick(60)] * 10, Restart(), Tick(60)]) == [
        "poll 202610312202 has been blocked for longer than its window: poll runs one instance at a time; "
        "step main of poll 202610312201 has been running for 2m"
    ]


def test_next_hang_sends_another_alert(create_harness):
    harness = create_harness(build_job("poll", cron=MINUTELY))
    assert len(collect_blocked_messages(harness, [Tick(60)] * 4)) == 1
    harness.run_until_drained()
    assert len(collect_blocked_messages(harness, [Tick(60)] * 4)) == 2


@pytest.mark.parametrize(
    ("fields", "settings", "expected_limit"),
    [
        ({}, {"slots": 1}, "the only slot is busy"),
        ({"steps": POOLED_STEPS}, {"slots": 8, "pools": {"warehouse": 1}}, "pool warehouse is full"),
        ({"tenant": "sales"}, {"slots": 2, "tenants": {"sales": 0.5}}, "tenant sales holds its share"),
    ],
)
def test_jobs_behind_one_limit_share_one_alert(create_harness, fields, settings, expected_limit):
    waiting = [build_job(f"poll{index}", cron=MINUTELY, **fields) for index in range(3)]
    harness = create_harness(build_job("hung", cron=DAILY_AT_START, priority=9, **fields), *waiting, **settings)
    (message,) = collect_blocked_messages(harness, [Tick(60)] * 10)
    assert expected_limit in message
    assert "step main of hung" in message


def test_target_of_each_waiting_job_is_alerted(create_harness):
    waiting = [build_job(name, cron=MINUTELY, notify=(NotificationTarget(name),)) for name in ("sales", "growth")]
    harness = create_harness(build_job("hung", cron=DAILY_AT_START, priority=9), *waiting, slots=1)
    assert len(collect_blocked_messages(harness, [Tick(60)] * 5)) == 3  # the project's target, and one of each job


def test_wait_for_a_pool_between_two_steps_is_reported(create_harness):
    steps = (
        StepDefinition("extract", run="extract"),
        StepDefinition("load", run="load", after=("extract",), pool="warehouse"),
    )
    harness = create_harness(
        build_job("hung", cron=DAILY_AT_START, steps=POOLED_STEPS),
        build_job("poll", cron=MINUTELY, steps=steps),
        pools={"warehouse": 1},
    )
    (message,) = collect_blocked_messages(harness, [Tick(60), EndProcess("poll-202610312201-1.1"), *[Tick(60)] * 6])
    assert "pool warehouse is full" in message


def test_dependant_of_a_hung_job_sends_one_alert(create_harness):
    harness = create_harness(build_job("poll", cron=MINUTELY), build_job("report", "poll", cron=MINUTELY))
    assert sorted(message.split()[0] for message in collect_blocked_messages(harness, [Tick(60)] * 10)) == [
        "poll",
        "report",
    ]


def test_backlog_that_makes_progress_sends_one_alert(create_harness):
    harness = create_harness(build_job("poll", cron=MINUTELY))
    for _ in range(6):
        collect_blocked_messages(harness, [Tick(60), Tick(60)])
        messages = collect_blocked_messages(harness, [EndProcess(next(iter(harness.processes)))])
    assert len(messages) == 1


def test_long_step_that_delays_nothing_sends_no_alert(create_harness):
    harness = create_harness(build_job("poll", cron=MINUTELY, parallel=None), slots=10)
    assert collect_blocked_messages(harness, [Tick(60)] * 5) == []
