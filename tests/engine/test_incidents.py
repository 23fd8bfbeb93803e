"""One cause sends one alert: the first, then a count each hour at most, then `recovered`."""

from collections import defaultdict

import pytest
from sqlalchemy import select

from tests.engine.events.runtime import EndProcess, Restart, Tick
from tests.engine.job_factories import START
from tests.engine.model_harness import ModelHarness, open_store
from tidegate.scheduler.loader.project_loader import load_definitions
from tidegate.scheduler.store import tables
from tidegate.scheduler.store.repositories.alerts import AlertRepository

ENTRIES = """
defaults: {run: work}
slots: 8
notify:
  - {command: oncall}
  - {command: growth, select: "owner:growth"}
  - {command: pager, events: [failed]}
  - {command: relief, events: recovered}
jobs:
"""
FEED = "  feed: {cron: '*/10 * * * *', owner: data}\n"
DEPENDANTS = """
  a: {cron: '*/10 * * * *', owner: growth, deadline: 15m, depends_on: feed}
  b: {cron: '*/10 * * * *', owner: growth, deadline: 15m, depends_on: a}
  c: {cron: '*/10 * * * *', owner: finance, deadline: 15m, depends_on: b}
"""


class Night:
    """Runs a jobs file on the engine, and reads the outbox."""

    def __init__(self, store, path, restarts):
        definitions = load_definitions(path, START)
        assert not definitions.errors
        self.harness, self.restarts = ModelHarness(store, definitions=definitions), restarts
        self.harness.run_iteration()

    def run_minutes(self, minutes, failing=(), hung=(), step_minutes=10):
        harness = self.harness
        for _ in range(minutes // step_minutes):
            tick_at = harness.now + step_minutes * 60
            harness.apply_events(Tick(tick_at - harness.now))
            while starts := [start for start in harness.processes.values() if start.attempt.job_id not in hung]:
                EndProcess(starts[0].key, "failed" if starts[0].attempt.job_id in failing else "ok").apply(harness)
                harness.now = tick_at
                harness.run_iteration()
            if self.restarts:
                harness.apply_events(Restart())

    def read_alerts(self, command):
        """Return the events for `command` in order, each with the `minute` of the night in which it was raised."""
        with self.harness.store.database.open_transaction() as connection:
            alerts = AlertRepository(self.harness.store.database, connection)
            by_command = defaultdict(list)
            while due_alerts := alerts.list_due_alerts(0, 1000):
                for alert in due_alerts:
                    alerts.record_send_attempt(alert, None, None)
                    by_command[alert.target.command].append(alert)
            connection.rollback()
        ordered = sorted(by_command[command], key=lambda alert: (alert.raised_at, alert.key.startswith("recovered")))
        return [self.harness.alerts[alert.key] | {"minute": int(alert.raised_at - START) // 60} for alert in ordered]

    def list_events(self, command):
        return [alert["event"] for alert in self.read_alerts(command)]


@pytest.fixture(params=[False, True], ids=["one leader", "restarts"])
def start_night(request, database, tmp_path):
    with open_store(database) as store:

        def build_night(jobs):
            (path := tmp_path / "tidegate.yaml").write_text(ENTRIES + jobs)
            return Night(store, path, request.param)

        yield build_night


def test_repeated_failures_send_the_first_then_hourly_counts_then_recovered(start_night):
    night = start_night(FEED)
    night.run_minutes(150, failing={"feed"})
    night.run_minutes(70)
    alerts = night.read_alerts("oncall")
    assert [(alert["event"], alert["minute"], alert.get("count")) for alert in alerts] == [
        ("failed", 10, None),
        ("failed", 70, 5),
        ("failed", 130, 6),
        ("recovered", 160, None),
    ]
    assert alerts[1]["message"].endswith("Since the last alert: 5 failures (6 in all)")
    assert alerts[-1].items() >= {"owner": "data", "failures": 15, "unresolved": 15, "counts": {"failed": 3}}.items()
    assert sum(alert.get("count", 1) for alert in night.read_alerts("pager")) == 15
    assert night.list_events("relief") == ["recovered"]
    assert night.list_events("growth") == []


def test_last_count_is_sent_without_another_failure(start_night):
    night = start_night("  feed: {cron: '10,20,30 22 * * *'}\n")
    night.run_minutes(180, failing={"feed"})
    assert [(alert["minute"], alert.get("count")) for alert in night.read_alerts("oncall")] == [(10, None), (70, 2)]


def test_dependants_of_a_failure_share_its_alerts_and_their_owner_is_notified(start_night):
    night = start_night(FEED + DEPENDANTS)
    night.run_minutes(10, failing={"feed"})
    night.run_minutes(180)
    assert night.list_events("oncall")[:2] == ["failed", "recovered"]
    blocked, missed = night.read_alerts("growth")
    assert (blocked["event"], blocked["owner"], blocked["jobs"]) == ("blocked", "growth", ["a", "b"])
    assert blocked["cause"] == {"job": "feed", "instance": "202610312210", "owner": "data"}
    assert (missed["event"], missed["count"]) == ("deadline_missed", 2)


def test_long_failure_does_not_repeat_the_alerts_of_its_dependants(start_night):
    night = start_night(FEED + DEPENDANTS)
    night.run_minutes(150, failing={"feed"})
    assert night.list_events("growth") == ["blocked", "deadline_missed"]
    assert night.list_events("oncall") == ["failed", "deadline_missed", "failed", "failed"]


def test_deadlines_that_passed_during_downtime_share_one_alert(start_night):
    night = start_night((FEED + DEPENDANTS).replace("*/10 *", "10 22"))
    night.run_minutes(10, failing={"feed"})
    night.harness.now += 3600
    night.harness.apply_events(Restart())
    (alert,) = night.read_alerts("growth")
    assert (alert["event"], alert["jobs"], alert["cause"]["job"]) == ("deadline_missed", ["a", "b"], "feed")


def test_expired_waits_for_a_failure_share_its_alerts(start_night):
    dependants = "".join(
        f"  {name}: {{cron: '10 22 * * *', depends_on: {{job: {upstream}, max_wait: {minutes}m}}}}\n"
        for name, upstream, minutes in [("a", "feed", 15), ("b", "feed", 25), ("c", "a", 15)]
    )
    night = start_night("  feed: {cron: '10 22 * * *'}\n" + dependants)
    night.run_minutes(90, failing={"feed"})
    _, count = night.read_alerts("pager")
    assert (sorted(count["jobs"]), count["cause"]["job"]) == (["a", "b", "c"], "feed")


def test_dependants_of_a_hung_job_share_one_alert(start_night):
    night = start_night("  feed: {cron: '*/10 * * * *'}\n" + DEPENDANTS.replace("deadline: 15m, ", ""))
    night.run_minutes(150, hung={"feed"})
    assert night.list_events("growth") == ["blocked"]


def test_flapping_job_is_limited_and_ends_as_recovered(start_night):
    night = start_night("  feed: {cron: '*/2 * * * *'}\n")
    for _ in range(10):
        night.run_minutes(2, failing={"feed"}, step_minutes=2)
        night.run_minutes(2, step_minutes=2)
    night.run_minutes(26, step_minutes=26)
    alerts = night.read_alerts("oncall")
    assert [alert["event"] for alert in alerts] == ["failed", "recovered"] * 3
    assert [alert["failures"] for alert in alerts[1::2]] == [1, 1, 8]


def test_repeated_warnings_are_counted(start_night):
    night = start_night("  feed: {cron: '*/10 * * * *', steps: [{name: check, run: work, allow_failure: true}]}\n")
    night.run_minutes(40, failing={"feed"})
    night.run_minutes(50)
    assert [(alert["event"], alert.get("count")) for alert in night.read_alerts("oncall")] == [
        ("warning", None),
        ("warning", 3),
    ]


def test_ended_incident_is_deleted(start_night):
    night = start_night("  feed: {cron: '10,20 22 * * *'}\n")
    night.run_minutes(10, failing={"feed"})
    night.run_minutes(10)
    night.run_minutes(21 * 60, step_minutes=21 * 60)
    assert night.harness.store.connection.execute(select(tables.alert_states)).all() == []
