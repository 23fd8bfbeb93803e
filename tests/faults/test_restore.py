"""A backup that was taken during an attempt is restored after the attempt has ended."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

DAY = "20260301"


@pytest.fixture
def create_backup(project, store, request):
    """Return a function that creates a backup without Tidegate, and returns the function that restores it."""
    backup_path, database_path = project.directory / "backup", project.directory / ".tidegate/tidegate.db"

    def create_sqlite_backup():
        with closing(sqlite3.connect(database_path)) as source, closing(sqlite3.connect(backup_path)) as target:
            source.backup(target)
        return restore_sqlite_backup

    def restore_sqlite_backup():
        for path in database_path.parent.glob("tidegate.db-*"):
            path.unlink()
        shutil.copyfile(backup_path, database_path)

    def run_postgres_tool(name, *arguments):
        program = request.getfixturevalue("postgres_server").programs / name
        subprocess.run([program, f"--dbname={os.environ['TIDEGATE_DATABASE']}", *arguments], check=True)

    def create_postgres_dump():
        run_postgres_tool("pg_dump", "--format=custom", f"--file={backup_path}")
        return lambda: run_postgres_tool("pg_restore", "--clean", backup_path)

    return create_sqlite_backup if store == "sqlite" else create_postgres_dump


def finish_step_and_stop_processes(project, processes):
    project.create_file("go")
    wait_until(lambda: project.get_states("job") == {DAY: "ok"})
    project.run("run", "other", DAY)  # reuses the runner, whose record then no longer has the first result
    for process in processes:
        process.terminate()
        process.wait()


def assert_lost_and_not_restarted(project):
    project.start_service()
    wait_until(lambda: project.get_states("job")[DAY] != "running")
    assert project.read_start_log().count(f"job {DAY} main") == 1
    assert [attempt["state"] for attempt in project.get_executions("job", DAY)[0]["steps"][0]["history"]] == ["lost"]


def write_jobs(project, **settings):
    project.write(
        {"job": {"period": "day", "run": BLOCKING_STEP}, "other": {"period": "day", "run": RECORDING_STEP}}, **settings
    )


@pytest.mark.both_stores
@pytest.mark.parametrize("uses_worker", [False, True])
def test_running_attempt_is_lost(project, create_backup, redis_url, uses_worker):
    write_jobs(project, **({"broker": redis_url} if uses_worker else {}))
    processes = [project.start_service(), *([project.spawn_command("worker")] if uses_worker else [])]
    project.run("run", "job", DAY, "--no-wait")
    project.wait_for_blocking_step()
    restore_backup = create_backup()
    finish_step_and_stop_processes(project, processes)
    restore_backup()
    if uses_worker:
        project.spawn_command("worker")
    assert_lost_and_not_restarted(project)


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
@pytest.mark.sqlite_only  # no second parametrization under --postgres
def test_attempt_that_waited_for_a_worker_is_lost(project, create_backup, redis_url):
    write_jobs(project, broker=redis_url)
    service = project.start_service()
    project.run("run", "job", DAY, "--no-wait")
    wait_until(lambda: project.run_json("why", "job", DAY)["causes"][0]["cause"] == "no worker")
    restore_backup = create_backup()
    finish_step_and_stop_processes(project, [service, project.spawn_command("worker")])
    restore_backup()
    project.spawn_command("worker")
    assert_lost_and_not_restarted(project)
