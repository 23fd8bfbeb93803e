"""A project that the first release stored reads the same, and its work ends as it did under that release."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
import yaml
from freezegun import freeze_time

from tests.fixtures.format_0001.comparison import assert_subset
from tests.fixtures.format_0001.stored_project import (
    ACTOR,
    UPGRADE_TIME,
    finish_work,
    open_project,
    read_fixture,
    read_lines,
    read_state,
    restore_project,
)
from tidegate import InputError
from tidegate.scheduler.store.locator import create_postgres_database
from tidegate.scheduler.store.sqlite.leader_election import FileLeadership

pytestmark = pytest.mark.both_stores

STORED_STATE = read_fixture("history/stored_state.json")
# The release did not name the user of an execution that was still part of a claim.
for claimed_instance in ("cleanup 20250202", "cleanup 20250203"):
    STORED_STATE["show"][claimed_instance]["executions"][0]["requested_by"] = ACTOR
FINISHED_STATE = read_fixture("history/finished_state.json")
# `why` composes these sentences when it is asked, so a later version may reword them.
WHY_TEXT_KEYS = {"reason", "detail"}
# In work that ran after the upgrade, these depend on the clock or on the order of dispatch.
TIMING_KEYS = {"at", "requested_at", "started_at", "ended_at", "seconds", "compete_priority", "reason"}


@pytest.fixture
def directory(store, tmp_path, monkeypatch):
    directory = tmp_path.resolve()
    restore_project("history", directory)
    monkeypatch.chdir(directory)
    return directory


def get_attempt_keys(lines, job):
    """Return the step and idempotency key of each of `job`'s lines from record.sh."""
    return [(fields[2], fields[4]) for fields in map(str.split, lines) if fields[0] == job]


@freeze_time(UPGRADE_TIME, tick=True)
def test_stored_state_reads_the_same(directory):
    state = read_state(directory)

    assert list(state["status"]) == list(STORED_STATE["status"])
    for section in ("status", "show", "schedule", "audit"):
        assert_subset({section: STORED_STATE[section]}, state)
    assert_subset(STORED_STATE["why"], state["why"], WHY_TEXT_KEYS)
    assert state["logs"] == STORED_STATE["logs"]
    assert state["ledger"] == state["alerts"] == []


@pytest.mark.parametrize("is_leader", [True, False])
def test_the_store_is_not_upgraded_under_a_scheduler_of_the_release(directory, is_leader):
    with ExitStack() as cleanup:
        if url := os.environ.get("TIDEGATE_DATABASE"):
            leadership = cleanup.enter_context(closing(create_postgres_database(url))).create_leadership()
        else:
            leadership = FileLeadership(directory / ".tidegate" / "tidegate.db")
        cleanup.callback(leadership.close)
        if is_leader:
            assert leadership.acquire(lambda: None)
        else:
            leadership.register_service()
        with pytest.raises(InputError, match="a scheduler of an older release"), open_project(directory) as project:
            project.status()

    with open_project(directory) as project:
        assert project.status()


def test_command_line_reads_the_stored_statuses(directory):
    output = subprocess.check_output([sys.executable, "-P", "-m", "tidegate", "status", "--json"])

    assert_subset(list(STORED_STATE["status"].values()), json.loads(output))


@freeze_time(UPGRADE_TIME, tick=True)
def test_unfinished_work_ends_as_it_did_under_the_release(directory):
    finish_work(directory)

    state = read_state(directory)
    assert state["ledger"] == FINISHED_STATE["ledger"]
    assert state["logs"] == FINISHED_STATE["logs"]
    assert list(state["status"]) == list(FINISHED_STATE["status"])
    for section in ("status", "show", "schedule"):
        assert_subset({section: FINISHED_STATE[section]}, state, TIMING_KEYS)
    assert_subset(FINISHED_STATE["why"], state["why"], WHY_TEXT_KEYS)
    released_alerts = [alert for alert in state["alerts"] if alert["event"] != "recovered"]  # 0.1.0 had no such event
    assert_subset(FINISHED_STATE["alerts"], released_alerts, {"at", "message"})

    stored_count = len(STORED_STATE["audit"])
    assert_subset(STORED_STATE["audit"], state["audit"][:stored_count])
    # The scheduler may add entries of its own, such as `edited` when the loader has a new default.
    expected_entries, entries = (
        [entry for entry in audit[stored_count:] if entry["actor"] != "scheduler"]
        for audit in (FINISHED_STATE["audit"], state["audit"])
    )
    assert_subset(expected_entries, entries, {"at", "detail"})


@freeze_time(UPGRADE_TIME, tick=True)
def test_resume_skips_checkpointed_steps_and_keeps_the_idempotency_key(directory):
    stored_keys = dict(get_attempt_keys(STORED_STATE["logs"]["pipeline 20250305"].values(), "pipeline"))
    expected_keys = dict(get_attempt_keys(FINISHED_STATE["ledger"], "pipeline"))

    with open_project(directory) as project:
        assert project.resume("pipeline").ok == 1

    assert get_attempt_keys(read_lines(directory / "ledger"), "pipeline") == [
        ("publish", stored_keys["publish"]),
        ("announce", expected_keys["announce"]),
    ]


@freeze_time(UPGRADE_TIME, tick=True)
def test_started_execution_keeps_its_shell_options(directory):
    with open_project(directory) as project:
        project.serve(once=True)
        assert project.show("started", "20250306").state == "ok"

    lines = [line.split() for line in read_lines(directory / "ledger")]
    shells = {fields[2]: fields[-1] for fields in lines if fields[2].startswith("no_errexit")}
    assert shells == {"no_errexit": "/bin/sh", "no_errexit_bash": "/bin/bash"}


@freeze_time(UPGRADE_TIME, tick=True)
def test_started_execution_keeps_its_env_unexpanded(directory):
    with open_project(directory) as project:
        project.serve(once=True)

    assert read_lines(directory / "literal-env") == ["~/${HOME}/$$"]


@freeze_time(UPGRADE_TIME, tick=True)
def test_only_the_unsent_alert_is_delivered_and_only_once(directory):
    with open_project(directory) as project:
        project.serve(once=True)
        project.serve(once=True)

    alerts = [json.loads(line) for line in read_lines(directory / "alerts.jsonl")]
    expected_alerts = [alert for alert in FINISHED_STATE["alerts"] if alert["id"] == "failed ingest-2025030600-13 0"]
    assert len(expected_alerts) == 1
    assert_subset(expected_alerts, [alert for alert in alerts if alert["at"] < UPGRADE_TIME])


@freeze_time(UPGRADE_TIME, tick=True)
def test_repair_reruns_the_stale_instance(directory):
    with open_project(directory) as project:
        report = project.repair("report")

        assert (report.plan.total, report.ok) == (1, 1)
        assert [row.instance for row in project.status("report") if row.stale] == []


@freeze_time(UPGRADE_TIME, tick=True)
def test_stored_definitions_keep_their_dependencies(directory):
    """With every job in the file invalid, the scheduler has only the stored definitions."""
    jobs_file = directory / "tidegate.yaml"
    document = yaml.safe_load(jobs_file.read_text())
    document["jobs"] = {name: {"unknown_key": True} for name in document["jobs"]}
    jobs_file.write_text(yaml.safe_dump(document))

    with open_project(directory) as project:
        project.serve(once=True)
        waiting_instances = {f"{row.job} {row.instance}" for row in project.status() if row.state == "waiting"}

    assert waiting_instances == {
        "report 20250306",
        "digest 20250305",
        "archive 20250301",
        *(f"backfill 2025030{day}" for day in (1, 2, 3)),
        *(f"cleanup 2025020{day}" for day in (1, 2, 3)),
    }
