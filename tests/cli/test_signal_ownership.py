"""Ownership of a signal and leadership of the scheduler, with real processes."""

import signal

import pytest
from freezegun import freeze_time

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

DAY = "20260303"
THREE_DAYS = ("--from", "20260301", "--to", "20260303")


def list_execution_states(project):
    return [(execution["kind"], execution["state"]) for execution in project.get_executions("job", DAY)]


def wait_for_starts(project, count):
    wait_until(lambda: len(project.read_start_log()) >= count)


@pytest.fixture
def blocking_project(project):
    return project.write({"job": {"period": "day", "run": BLOCKING_STEP}})


def test_a_rerun_starts_only_when_the_superseded_processes_have_exited(project):
    slow_to_stop = "trap 'sleep 0.2; echo stopped >> ledger; exit 0' TERM; echo single >> ledger; sleep 600 & wait"
    run = f'if [ "$TG_KIND" = single ]; then {slow_to_stop}; else echo rerun >> ledger; false; fi'
    project.write({"job": {"period": "day", "run": run}})
    single_run = project.spawn_command("run", "job", DAY)
    wait_for_starts(project, 1)
    project.run("rerun", "job", DAY, code=1)
    assert single_run.wait(30) == 3
    assert project.read_start_log() == ["single", "stopped", "rerun"]
    assert list_execution_states(project) == [("single", "superseded"), ("rerun", "failed")]
    first, second = project.get_executions("job", DAY)
    assert first["beaten_by"] == second["execute_id"]
    assert second["execute_id"] in single_run.log.read_text()
    assert project.run_json("show", "job", DAY)["status"] == "FAILED"


def test_a_single_run_is_discarded_while_a_rerun_holds_the_signal(blocking_project):
    rerun = blocking_project.spawn_command("rerun", "job", DAY)
    wait_for_starts(blocking_project, 1)
    assert "discarded" in blocking_project.run("run", "job", DAY, code=3).stdout
    blocking_project.create_file("go")
    assert rerun.wait(30) == 0
    assert list_execution_states(blocking_project) == [("rerun", "ok"), ("single", "discarded")]
    blocking_project.run("run", "job", DAY)
    assert list_execution_states(blocking_project)[-1] == ("single", "ok")


def test_the_later_of_two_reruns_wins_even_with_the_clock_set_back(project):
    project.write({"job": {"period": "day", "run": RECORDING_STEP}})
    project.run("rerun", "job", DAY, "--no-wait")
    with freeze_time("2026-03-04", tick=True):
        project.run("rerun", "job", DAY)
    assert list_execution_states(project) == [("rerun", "superseded"), ("rerun", "ok")]
    assert len(project.read_start_log()) == 1


def test_a_late_fire_is_discarded_after_a_rerun(project):
    project.write({"job": {"cron": "0 2 * * *", "run": RECORDING_STEP}})
    project.serve_once("2026-03-03 01:00")
    with freeze_time("2026-03-03 02:01", tick=True):
        project.run("rerun", "job", DAY)
    project.serve_once("2026-03-03 02:02", code=None)
    assert list_execution_states(project) == [("rerun", "ok"), ("schedule", "discarded")]
    assert len(project.read_start_log()) == 1


def test_a_fire_supersedes_a_single_run_that_has_not_finished(project):
    project.write({"job": {"cron": "0 2 * * *", "run": RECORDING_STEP}})
    project.serve_once("2026-03-03 01:00")
    with freeze_time("2026-03-03 01:30", tick=True):
        project.run("run", "job", "--no-wait")
    project.serve_once("2026-03-03 02:00", code=None)
    assert list_execution_states(project) == [("single", "superseded"), ("schedule", "ok")]


def test_ctrl_c_cancels_the_request_and_restores_the_signals_of_unstarted_instances(blocking_project):
    blocking_project.run("mark", "ok", "job", "20260302")
    command = blocking_project.spawn_command("rerun", "job", *THREE_DAYS)
    step = blocking_project.wait_for_blocking_step()
    command.send_signal(signal.SIGINT)
    assert command.wait(30) == 130
    assert blocking_project.get_states("job") == {"20260301": "cancelled", "20260302": "ok", "20260303": "cancelled"}
    assert not step.is_running()
    assert "Traceback" not in command.log.read_text()


def test_ctrl_c_under_a_service_only_stops_following(blocking_project):
    blocking_project.start_service()
    command = blocking_project.spawn_command("run", "job", DAY)
    wait_for_starts(blocking_project, 1)
    command.send_signal(signal.SIGINT)
    assert command.wait(30) == 130
    blocking_project.create_file("go")
    wait_until(lambda: blocking_project.get_states("job") == {DAY: "ok"})


def test_serve_takes_over_and_the_command_keeps_following(blocking_project):
    command = blocking_project.spawn_command("rerun", "job", *THREE_DAYS)
    wait_for_starts(blocking_project, 1)
    service = blocking_project.start_service()
    wait_until(lambda: "scheduling" in service.log.read_text())
    assert command.poll() is None
    blocking_project.create_file("go")
    assert command.wait(30) == 0
    assert blocking_project.read_start_log() == [f"job 2026030{day} main" for day in "123"]


def test_a_following_command_takes_over_when_the_service_dies(blocking_project):
    service = blocking_project.start_service()
    command = blocking_project.spawn_command("rerun", "job", *THREE_DAYS)
    wait_for_starts(blocking_project, 1)
    service.kill()
    blocking_project.create_file("go")
    assert command.wait(30) == 0
    assert len(blocking_project.read_start_log()) == 3
