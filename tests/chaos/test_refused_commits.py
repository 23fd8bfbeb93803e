"""A crash in the middle of a commit, which a chaos run would hit only by chance."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from tests.executors.local.project import is_running
from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

pytestmark = pytest.mark.sqlite_only


def crash_service(service, after_kill=lambda: None):
    """Kill `service`, call `after_kill`, and return once the service's runners have exited."""
    runners = psutil.Process(service.pid).children()
    service.kill()
    service.wait()
    after_kill()
    wait_until(lambda: not any(is_running(runner.pid) for runner in runners))


def serve_and_crash_at(project, write):
    with closing(sqlite3.connect(project.directory / ".tidegate/tidegate.db", isolation_level=None)) as database:
        database.execute(f"CREATE TRIGGER fault BEFORE {write} BEGIN SELECT RAISE(ABORT, 'disk full'); END")
        service = project.spawn_command("serve", "--no-web")
        wait_until(lambda: "Nothing starts until" in service.log.read_text())
        crash_service(service)
        database.execute("DROP TRIGGER fault")


@pytest.mark.parametrize("write", ["INSERT ON signals", "INSERT ON attempts", "UPDATE OF cursor ON jobs"])
def test_an_iteration_that_is_not_committed_starts_nothing_and_loses_no_window(project, write):
    now = datetime.now(UTC)
    project.write({"job": {"cron": f"0 {(now.hour + 12) % 24} * * *", "run": RECORDING_STEP}})
    project.serve_once(now - timedelta(days=3))
    serve_and_crash_at(project, write)
    assert project.read_start_log() == []
    project.serve_once(now)
    assert list(project.get_states("job").values()) == ["ok"] * 3
    assert len(project.read_start_log()) == 3


def test_a_result_that_is_not_committed_is_kept(project):
    service = project.write({"job": {"period": "day", "run": BLOCKING_STEP}}).start_service()
    project.run("run", "job", "20260301", "--no-wait")
    project.wait_for_blocking_step()
    crash_service(service, after_kill=lambda: project.create_file("go"))
    serve_and_crash_at(project, "UPDATE ON attempts")
    project.run("serve", "--once")
    assert project.get_states("job") == {"20260301": "ok"}
    assert len(project.read_start_log()) == 1
