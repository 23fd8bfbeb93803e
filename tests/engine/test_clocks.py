"""A wrong clock and new zone rules, as explicit event lists. The clock starts at 2026-10-31 22:00 UTC."""

import pytest
from msgspec.structs import replace

from tests.engine.events.clocks import ChangeZoneRules, Rewind
from tests.engine.events.requests import CancelRange, Submit
from tests.engine.events.runtime import Drain, EndProcess, Restart, Tick
from tests.engine.job_factories import START, build_job
from tidegate.dependency.rule import DependencyRule, WaitTimeout
from tidegate.scheduler.engine import recovery
from tidegate.scheduler.model.definitions import ExternalCondition, StepDefinition
from tidegate.scheduler.project.selection import Selection
from tidegate.signals.schedule.validation import make_schedule

HOUR = 3600
MONTH = 30 * 24 * HOUR
YEARLY = "0 0 1 7 *"
PAST_INSTANCE = Selection("20260701")


@pytest.mark.parametrize("restart", [[], [Restart()]], ids=["running", "restarted"])
def test_a_retry_waits_only_its_delay_after_the_correction(create_harness, restart):
    harness = create_harness(
        build_job("load", cron=YEARLY, steps=(StepDefinition("main", run="x", retries=1, retry_delay=60.0),))
    )
    harness.apply_events(Tick(MONTH), Submit("run", "load", PAST_INSTANCE))
    harness.apply_events(EndProcess(*harness.processes, "failed"), Tick(-MONTH), *restart, Tick(59))
    assert not harness.processes
    harness.apply_events(Tick(2))
    assert harness.processes


@pytest.mark.parametrize("restart", [[], [Restart()]], ids=["running", "restarted"])
def test_max_wait_counts_from_the_correction(create_harness, restart):
    source = build_job("source", cron=YEARLY)
    harness = create_harness(
        source, build_job("load", DependencyRule("source", cutoff=WaitTimeout(600.0, "fail")), cron=YEARLY)
    )
    harness.apply_events(Tick(MONTH), Submit("run", "load", PAST_INSTANCE), Tick(-MONTH), *restart, Tick(599))
    assert harness.get_states("load") == {"20260701": "open"}
    harness.apply_events(Tick(2))
    assert harness.get_states("load") == {"20260701": "failed"}


def test_polling_continues_after_the_correction(create_harness):
    harness = create_harness(build_job("load", cron=YEARLY, waits=(ExternalCondition(file="ready", poll=30.0),)))
    harness.condition_success_rate = 0.0
    harness.apply_events(Tick(MONTH), Submit("run", "load", PAST_INSTANCE), Tick(1), Tick(-MONTH))
    harness.condition_success_rate = 1.0
    harness.apply_events(Tick(31), Tick(1))
    assert harness.processes


def test_rewind_stops_executions_and_cancels_claims_of_future_windows(create_harness):
    harness = create_harness(build_job("hourly"))
    harness.apply_events(Tick(0), Tick(24 * HOUR), Submit("rerun", "hourly", Selection(None, "2026110102")))
    assert harness.processes
    harness.apply_events(Tick(-24 * HOUR))
    assert harness.engine.clock_error
    harness.apply_events(Rewind())
    assert (harness.get_states("hourly"), harness.invariants.claims, harness.engine.clock_error) == ({}, [], None)
    assert harness.stop_requested >= harness.processes.keys()
    harness.run_events([Tick(HOUR)])
    assert harness.get_states("hourly") == {"2026103123": "ok"}


def test_a_rewind_during_a_catch_up_fires_due_windows_as_new_executions(create_harness):
    harness = create_harness(build_job("hourly", catchup="none"))
    harness.apply_events(Tick(0), Tick(24 * HOUR))
    harness.now -= 21.5 * HOUR
    harness.apply_events(Rewind())
    assert harness.get_states("hourly") == {"2026103123": "skipped", "2026110100": "skipped"}


def test_a_cancel_does_not_restore_a_signal_that_was_rewound(create_harness):
    harness = create_harness(build_job("source", cron=YEARLY), build_job("hourly", "source", catchup="none"))
    first = Selection("2026103123")
    harness.apply_events(Tick(0), Tick(3.5 * HOUR), Tick(-2 * HOUR), Submit("rerun", "hourly", first), Rewind())
    harness.apply_events(CancelRange("hourly", first))
    assert harness.get_states("hourly") == {"2026103123": "cancelled"}


def test_the_error_clears_when_the_clock_reaches_the_last_fire(create_harness):
    harness = create_harness(build_job("hourly"))
    harness.apply_events(Tick(0), Tick(HOUR), Drain(), Tick(-HOUR))
    assert harness.engine.clock_error
    harness.apply_events(Tick(START + HOUR - harness.now))
    assert harness.engine.clock_error is None


def run_rule_change(create_harness):
    job = replace(build_job("hourly"), schedule=make_schedule("5 * * * *", None, "America/New_York"))
    harness = create_harness(job)
    harness.run_events(
        [Tick(12 * HOUR), Drain(), ChangeZoneRules("America/New_York", "America/Chicago"), Tick(48 * HOUR)]
    )
    return harness


def test_every_hour_runs_once_through_a_change_of_rules(create_harness):
    assert list(run_rule_change(create_harness).get_states("hourly").values()) == ["ok"] * 60


def test_the_invariants_detect_rules_that_change_without_a_migration(create_harness, monkeypatch):
    monkeypatch.setattr(recovery, "migrate_zone_rules", lambda *_: {})
    with pytest.raises(AssertionError, match="an ID was used twice"):
        run_rule_change(create_harness)
