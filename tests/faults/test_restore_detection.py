"""A file copy of the store has no restore marker, and shows an attempt as unclaimed that has since run."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

DAY = "20260301"


def copy_database(source_path, target_path):
    with closing(sqlite3.connect(source_path)) as source, closing(sqlite3.connect(target_path)) as target:
        source.backup(target)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("deleted_directory", ["workers", "runners"])
def test_either_scheduler_or_worker_prevents_a_second_delivery(project, redis_url, deleted_directory):
    state_directory, backup_path = project.directory / ".tidegate", project.directory / "backup"
    jobs = {"job": {"period": "day", "run": BLOCKING_STEP}, "other": {"period": "day", "run": RECORDING_STEP}}
    project.write(jobs, broker=redis_url)
    service = project.start_service()
    project.run("run", "job", DAY, "--no-wait")
    wait_until(lambda: project.run_json("why", "job", DAY)["causes"][0]["cause"] == "no worker")
    copy_database(state_directory / "tidegate.db", backup_path)
    worker = project.spawn_command("worker")
    project.wait_for_blocking_step()
    wait_until(lambda: (state_directory / "runners/claim-counter").read_text() == read_worker_counter(state_directory))
    project.create_file("go")
    wait_until(lambda: project.get_states("job") == {DAY: "ok"})
    for process in (service, worker):
        process.terminate()
        process.wait()

    copy_database(backup_path, state_directory / "tidegate.db")
    shutil.rmtree(state_directory / deleted_directory)
    project.start_service()
    project.spawn_command("worker")
    wait_until(lambda: project.get_states("job")[DAY] != "running")
    assert [attempt["state"] for attempt in project.get_executions("job", DAY)[0]["steps"][0]["history"]] == ["lost"]
    project.run("run", "other", DAY)
    assert project.read_start_log() == [f"job {DAY} main", f"other {DAY} main"]


def read_worker_counter(state_directory):
    (path,) = state_directory.glob("workers/*/claim-counter")
    return path.read_text()
