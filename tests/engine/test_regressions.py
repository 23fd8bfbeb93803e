"""Rare event orders that the seeded simulation has found. The clock starts at 2026-10-31 22:00 UTC."""

import pytest

from tests.engine.events.edits import Edit
from tests.engine.events.requests import CancelRange, Submit
from tests.engine.events.runtime import Drain, EndProcess, Tick
from tests.engine.job_factories import build_job
from tidegate.dependency.rule import DependencyRule, WaitTimeout
from tidegate.scheduler.model.definitions import ExternalCondition
from tidegate.scheduler.project.selection import Selection

HOURS_OF_DAY = Selection(None, "2026103001", "2026103100")
DAILY = "0 0 * * *"


def test_need_is_released_when_the_claims_of_its_own_request_become_blocked(create_harness):
    harness = create_harness(
        build_job("source"),
        build_job("hourly", "source"),
        build_job("daily", DependencyRule("hourly", need=1), cron=DAILY),
    )
    harness.run_events(
        [
            Submit("mark ok", "hourly", Selection("2026103001")),
            Submit("mark ok", "source", Selection("2026103001")),
            Drain(),
            Submit("rerun", "hourly", HOURS_OF_DAY, downstream=True),
        ]
    )
    assert harness.invariants.claims
    assert harness.get_states("daily") == {"20261031": "ok"}


def test_ready_claimed_instance_runs_behind_blocked_executions(create_harness):
    harness = create_harness(build_job("source"), build_job("hourly", "source"))
    harness.run_events([Submit("mark ok", "source", Selection("2026103023")), Submit("rerun", "hourly", HOURS_OF_DAY)])
    assert [instance for instance, state in harness.get_states("hourly").items() if state == "ok"] == ["2026103023"]


def test_cancelled_claim_is_recorded_behind_blocked_executions(create_harness):
    harness = create_harness(build_job("source"), build_job("hourly", "source"))
    harness.run_events(
        [Submit("rerun", "hourly", HOURS_OF_DAY), Drain(), CancelRange("hourly", Selection("2026103023"))]
    )
    assert harness.get_states("hourly")["2026103023"] == "cancelled"


def test_cancelled_fire_keeps_its_signal_after_the_clock_steps_back(create_harness):
    harness = create_harness(build_job("source"), build_job("hourly", "source"))
    harness.run_events([Tick(3600), Tick(-2000), CancelRange("hourly")])
    assert harness.get_states("hourly") == {"2026103123": "cancelled"}


def test_need_waits_for_the_max_wait_of_an_upstream_in_its_own_request(create_harness):
    harness = create_harness(
        build_job("source"),
        build_job("hourly", DependencyRule("source", cutoff=WaitTimeout(5000.0, "run"))),
        build_job("daily", DependencyRule("hourly", need=1), cron=DAILY),
    )
    harness.run_events(
        [Submit("mark ok", "source", Selection("2026103001")), Submit("rerun", "hourly", HOURS_OF_DAY, downstream=True)]
    )
    assert harness.get_states("hourly")["2026103001"] == "ok"
    assert harness.get_states("daily") == {"20261031": "open"}

    harness.run_events([Tick(5001)])
    assert harness.get_states("daily") == {"20261031": "ok"}


def test_need_waits_for_the_file_wait_of_an_upstream_in_its_own_request(create_harness):
    harness = create_harness(
        build_job("source"),
        build_job("hourly", "source", waits=(ExternalCondition(file="ready", poll=600.0),)),
        build_job("daily", DependencyRule("hourly", need=1), cron=DAILY),
    )
    harness.run_events([Submit("mark ok", "source", HOURS_OF_DAY), Submit("run", "hourly", Selection("2026103001"))])
    harness.condition_success_rate = 0.0
    all_but_first = Selection(None, "2026103002", "2026103100")
    harness.run_events([Submit("rerun", "hourly", all_but_first, downstream=True), *[None] * 20])
    assert harness.get_states("hourly")["2026103001"] == "ok"
    assert harness.get_states("daily") == {"20261031": "open"}

    harness.run_events([Tick(601)])
    assert harness.get_states("daily") == {"20261031": "ok"}


@pytest.mark.parametrize(
    ("rule", "ignore_deps"), [(DependencyRule("hourly", need=1), False), ("hourly", True)], ids=["need", "ignore_deps"]
)
def test_claimed_mark_is_applied_before_a_dependant_starts_without_it(create_harness, rule, ignore_deps):
    harness = create_harness(build_job("hourly"), build_job("daily", rule, cron=DAILY))
    harness.apply_events(
        Submit("mark ok", "hourly", HOURS_OF_DAY),
        Submit("run", "daily", Selection("20261031"), ignore_deps=ignore_deps),
    )
    states_at_start = list(harness.get_states("hourly").values())
    harness.run_events([EndProcess("daily-20261031-2.1")])
    assert states_at_start == ["ok"] * 24
    assert not harness.open_snapshot().stale.get("daily")


def test_edit_in_the_future_does_not_fire_a_window_again_after_the_clock_steps_back(create_harness):
    harness = create_harness(build_job("hourly"))
    harness.run_events([Tick(3600), Drain(), Submit("run", "hourly", Selection("2026103123"))])
    # The clock returns to within CLOCK_TOLERANCE of the fire, while the edit stays further ahead than that.
    harness.run_events([Tick(1000), Edit({"hourly": build_job("hourly", cron="5 * * * *")}), Tick(-1100), Tick(600)])
    assert [row["priority"][0] for row in harness.invariants.executions.values()] == ["C", "A"]
