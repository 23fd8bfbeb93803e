"""Faults on a single machine, with real processes."""

import os
import resource
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing
from datetime import UTC, datetime

import psutil
import pytest

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

DAY = "20260301"
SHIFTED_CLOCK = """
import pathlib, time
real_time, offset = time.time, pathlib.Path(__file__).with_name("offset")
time.time = lambda: real_time() + float(offset.read_text())
"""


def start_blocking_step(project, start_service=None, **step):
    project.write({"job": {"period": "day", "run": BLOCKING_STEP, **step}})
    service = (start_service or project.start_service)()
    project.run("rerun", "job", DAY, "--no-wait")
    file = wait_until(lambda: next((file for file in project.directory.glob("pid-*") if file.read_text()), None))
    return service, psutil.Process(int(file.read_text()))


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def list_attempt_states(project):
    (execution,) = project.run_json("show", "job", DAY)["executions"]
    return [attempt["state"] for step in execution["steps"] for attempt in step["history"]]


def wait_for_state(project, state):
    wait_until(lambda: project.get_states("job") == {DAY: state})


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("ends_before_adoption", [False, True])
def test_the_next_scheduler_adopts_a_running_step(project, signal_number, ends_before_adoption):
    service, step = start_blocking_step(project, retries=1)
    service.send_signal(signal_number)
    assert service.wait() == (0 if signal_number == signal.SIGTERM else -signal_number)
    assert not has_exited(step)
    if ends_before_adoption:
        project.create_file("go")
        wait_until(lambda: has_exited(step))
    project.start_service()
    project.create_file("go")
    wait_for_state(project, "ok")
    assert list_attempt_states(project) == ["ok"]
    assert len(project.read_start_log()) == 1


def test_a_timeout_is_enforced_while_there_is_no_scheduler(project):
    service, step = start_blocking_step(project, timeout="2s")
    service.kill()
    service.wait()
    wait_until(lambda: has_exited(step))
    project.run("serve", "--once", code=1)
    assert list_attempt_states(project) == ["timeout"]


def test_a_step_whose_result_is_unknown_is_not_started_again(project):
    service, step = start_blocking_step(project)
    for process in [psutil.Process(service.pid), *psutil.Process(service.pid).children(recursive=True)]:
        if not has_exited(process):
            process.kill()
    service.wait()
    wait_until(lambda: has_exited(step))
    project.run("serve", "--once", code=1)
    assert list_attempt_states(project) == ["lost"]
    assert len(project.read_start_log()) == 1


@pytest.mark.both_stores
def test_a_standby_takes_over(project):
    service, _ = start_blocking_step(project)
    standby = project.start_service()
    assert "standing by" in standby.log.read_text()
    service.kill()
    project.create_file("go")
    wait_for_state(project, "ok")
    assert "scheduling 1 job" in standby.log.read_text()
    assert len(project.read_start_log()) == 1


@pytest.mark.sqlite_only
def test_a_locked_database_is_reported_and_the_commit_is_retried(project):
    service, step = start_blocking_step(project)
    with closing(sqlite3.connect(project.directory / ".tidegate/tidegate.db", isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        project.create_file("go")
        wait_until(lambda: has_exited(step) and "database is locked" in service.log.read_text())
        assert project.get_states("job") == {DAY: "running"}
    wait_for_state(project, "ok")
    assert list_attempt_states(project) == ["ok"]


@pytest.mark.sqlite_only
def test_an_unwritable_disk_is_reported_and_loses_nothing(project):
    lines = []

    def start_service():
        # Through a pipe, since the limit below would also stop it from writing to a log file.
        service = project.spawn_command("serve", "--no-web", stderr=subprocess.PIPE, text=True)
        threading.Thread(target=lambda: lines.extend(service.stderr), daemon=True).start()
        wait_until(lambda: lines)
        return service

    service, _ = start_blocking_step(project, start_service)
    limits = resource.prlimit(service.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    project.create_file("go")
    wait_until(lambda: any("Nothing starts until it can be written" in line for line in lines))
    assert project.get_states("job") == {DAY: "running"}
    resource.prlimit(service.pid, resource.RLIMIT_FSIZE, limits)
    wait_for_state(project, "ok")
    assert len(project.read_start_log()) == 1


def test_clock_jumps_and_suspension_neither_skip_nor_repeat_a_window(project):
    def set_clock(hour, minute):
        offset = datetime(2026, 3, 1, hour, minute, tzinfo=UTC) - datetime.now(UTC)
        (project.directory / "next-offset").write_text(str(offset.total_seconds()))
        (project.directory / "next-offset").replace(project.directory / "clock/offset")

    (project.directory / "clock").mkdir()
    (project.directory / "clock/sitecustomize.py").write_text(SHIFTED_CLOCK)
    project.write({"job": {"cron": "0 * * * *", "run": RECORDING_STEP}})
    set_clock(0, 30)
    service = project.start_service(env={"PYTHONPATH": str(project.directory / "clock")})

    service.send_signal(signal.SIGSTOP)
    set_clock(3, 30)
    service.send_signal(signal.SIGCONT)
    wait_until(lambda: len(project.read_start_log()) == 3 and "machine slept" in service.log.read_text())
    set_clock(1, 30)
    wait_until(lambda: "back; no window fires twice" in service.log.read_text())
    set_clock(4, 30)
    wait_until(lambda: project.get_states("job").get("2026030104") == "ok")
    assert project.read_start_log() == [f"job 20260301{hour:02} main" for hour in (1, 2, 3, 4)]


def test_an_oversized_log_keeps_its_head_and_tail(project):
    project.write(
        {"job": {"period": "day", "log_limit": "100KB", "run": "echo head; head -c 20000000 /dev/zero; echo tail"}}
    )
    project.run("rerun", "job", DAY)
    log = project.run("logs", "job", DAY).stdout
    assert log.startswith("head\n") and log.endswith("tail\n") and len(log) < 101_000


def test_background_kill_terminates_the_background_processes_of_a_step(project):
    project.write({"job": {"period": "day", "background": "kill", "run": "sleep 600 & echo $! > child"}})
    project.run("rerun", "job", DAY)
    child = int((project.directory / "child").read_text())
    assert not psutil.pid_exists(child) or has_exited(psutil.Process(child))
    assert "tidegate" in project.run("logs", "job", DAY).stdout.lower()


def test_state_and_logs_are_private_whatever_the_umask(project):
    project.write({"job": {"period": "day", "run": "echo secret; touch result"}})
    assert project.spawn_command("rerun", "job", DAY, umask=0).wait() == 0
    state = project.directory / ".tidegate"
    exposed = [path for path in [state, *state.rglob("*")] if path.stat().st_mode & 0o077 and path.name != ".gitignore"]
    assert exposed == []
    assert os.stat(project.directory / "result").st_mode & 0o777 == 0o666
