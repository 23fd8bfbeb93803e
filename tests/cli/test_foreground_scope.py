"""With no service up, a command starts only its own request and the executions that this releases."""

import sys

import pytest

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

DAY = "20260303"


def build_job(run=RECORDING_STEP, **keys):
    return {"cron": "0 2 * * *", "run": run, **keys}


def get_started_jobs(project):
    return [line.split()[0] for line in project.read_start_log()]


@pytest.mark.both_stores
def test_unrelated_work_stays_queued_and_never_sees_the_commands_environment(project, monkeypatch):
    job = build_job('echo "$TG_JOB ${FULL_REFRESH:-unset}" >> ledger')
    project.write({"a": job, "other": job})
    project.run("rerun", "other", DAY, "--no-wait")
    monkeypatch.setenv("FULL_REFRESH", "1")
    project.run("rerun", "a", DAY)
    assert project.get_states("other") == {DAY: "queued"}
    monkeypatch.delenv("FULL_REFRESH")
    project.serve_once("2026-03-03 12:00")
    assert project.read_start_log() == ["a 1", "other unset"]


def test_released_work_runs_transitively_also_through_a_job_without_steps(project):
    gate = {"cron": "0 2 * * *", "depends_on": ["b"]}
    jobs = {"a": build_job(), "b": build_job(depends_on=["a"]), "gate": gate, "c": build_job(depends_on=["gate"])}
    project.write(jobs | {"other": build_job()})
    project.run("rerun", "b", "gate", "c", "other", DAY, "--no-wait")
    project.run("rerun", "a", DAY)
    assert get_started_jobs(project) == ["a", "b", "c"]


@pytest.mark.both_stores
def test_a_request_blocked_by_queued_work_exits_with_3_and_names_serve_once(project):
    project.write({"a": build_job(), "b": build_job(depends_on=["a"])})
    project.run("rerun", "a", DAY, "--no-wait")
    assert "tidegate serve --once" in project.run("rerun", "b", DAY, code=3).stdout
    assert project.read_start_log() == []
    project.serve_once("2026-03-03 12:00")
    assert get_started_jobs(project) == ["a", "b"]


def test_an_adopted_execution_starts_no_further_step(project):
    steps = [{"name": "first", "run": BLOCKING_STEP}, {"name": "second", "run": RECORDING_STEP, "after": ["first"]}]
    project.write({"a": {"cron": "0 2 * * *", "steps": steps}, "b": build_job(), "c": build_job(depends_on=["a"])})
    killed = project.spawn_command("rerun", "a", DAY)
    project.wait_for_blocking_step()
    killed.kill()
    killed.wait()
    project.run("rerun", "b", DAY)  # does not wait for the unrelated attempt
    project.create_file("go")
    assert "serve --once" in project.run("rerun", "c", DAY, code=3).stdout
    assert "serve --once" in project.run("rerun", "a", "20260304", code=3).stdout  # `parallel` is 1
    assert project.read_start_log() == [f"a {DAY} first", f"b {DAY} main"]


def test_a_command_waits_for_its_own_retry_while_other_work_is_queued(project):
    project.write({"a": build_job('test "$TG_ATTEMPT" = 2', retries=1, retry_delay="0.2s"), "other": build_job()})
    project.run("rerun", "other", DAY, "--no-wait")
    project.run("rerun", "a", DAY)
    assert project.read_start_log() == []


def test_concurrent_commands_each_run_their_own_request(project):
    project.write({"a": build_job(BLOCKING_STEP), "b": build_job('echo "b ${FULL_REFRESH:-unset}" >> ledger')})
    first = project.spawn_command("rerun", "a", DAY, env={"FULL_REFRESH": "1"})
    wait_until(project.read_start_log)
    project.run("rerun", "b", DAY)
    project.create_file("go")
    assert first.wait() == 0
    assert project.read_start_log() == [f"a {DAY} main", "b unset"]


def test_a_step_that_waits_for_its_own_request_does_not_deadlock(project):
    project.write(
        {"outer": build_job([sys.executable, "-P", "-m", "tidegate", "run", "inner", DAY]), "inner": build_job()}
    )
    project.run("run", "outer", DAY)
    assert get_started_jobs(project) == ["inner"]
