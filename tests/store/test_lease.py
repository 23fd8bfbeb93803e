"""Leadership on PostgreSQL must survive freezes, broken connections and restarts."""

import signal
import subprocess
import sys
import threading
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import select

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP
from tests.store.drivers import open_driver
from tidegate.scheduler.model.changes import ChangeSet
from tidegate.scheduler.model.records import SchedulerMetadata
from tidegate.scheduler.store import LeadershipLost, StoreError
from tidegate.scheduler.store.tables import counters
from tidegate.scheduler.store.writer import Writer

pytestmark = pytest.mark.sqlite_only  # each test names its database itself

LEADER_PID_QUERY = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'"

# It stops itself with the row locked and the pipeline open, where the server does not count it as idle.
FREEZE_IN_COMMIT_SCRIPT = """
import os, signal, sys, psycopg
from tidegate.scheduler.store import LeadershipLost
from tidegate.scheduler.store.locator import create_postgres_database
database = create_postgres_database(sys.argv[1])
leadership = database.create_leadership()
leadership.register_service()
assert leadership.acquire(lambda: None)
cursor = database.connect().cursor()
leadership.begin_commit(cursor)
try:
    with database.open_pipeline(cursor):
        cursor.execute("UPDATE counters SET number = 1 RETURNING number").fetchall()
        print("locked", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        cursor.execute("COMMIT")
except psycopg.Error:
    print("not committed")
try:
    leadership.begin_commit(database.connect().cursor())
except LeadershipLost:
    print("deposed")
"""


class Candidate:
    def __init__(self, url, directory, resources):
        self.database = resources.enter_context(closing(open_driver(url, directory)))
        self.leadership = resources.enter_context(closing(self.database.create_leadership()))
        self.connection = resources.enter_context(self.database.engine.connect())
        self.wake_event = threading.Event()
        self._writer = Writer(self.database, self.connection, self.leadership)

    def acquire_leadership(self):
        return self.leadership.acquire(self.wake_event.set)

    def write_counter(self, number):
        changes = ChangeSet()
        changes.metadata = SchedulerMetadata(number)
        self._writer.commit(changes)

    def read_counter(self):
        with self.database.open_transaction() as connection:
            return connection.scalar(select(counters.c.number))


@pytest.fixture
def create_candidate(postgres_url, tmp_path, resources):
    return lambda: Candidate(postgres_url, tmp_path, resources)


def terminate_session(url, pid_query):
    with psycopg.connect(url) as connection:
        result = connection.execute(f"SELECT pg_terminate_backend(pid, 10000) FROM ({pid_query}) AS sessions")
        assert result.fetchall() == [(True,)]


def test_a_leader_frozen_in_a_commit_is_replaced_and_then_writes_nothing(create_candidate, postgres_url):
    standby = create_candidate()
    command = [sys.executable, "-P", "-c", FREEZE_IN_COMMIT_SCRIPT, postgres_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as frozen:
        try:
            assert frozen.stdout.readline() == "locked\n"
            assert standby.leadership.is_service_running()
            wait_until(standby.acquire_leadership)
            standby.write_counter(2)
            wait_until(lambda: not standby.leadership.is_service_running())
            frozen.send_signal(signal.SIGCONT)
            assert frozen.communicate(timeout=30)[0] == "not committed\ndeposed\n"
        finally:
            frozen.kill()
    assert standby.read_counter() == 2


def test_a_stalled_commit_ends_the_lease_even_if_the_process_lives(create_candidate):
    stalled, standby = create_candidate(), create_candidate()
    assert stalled.acquire_leadership()
    cursor = stalled.connection.connection.cursor()
    stalled.leadership.begin_commit(cursor)
    cursor.execute("UPDATE counters SET number = 1")
    wait_until(standby.acquire_leadership)
    standby.write_counter(2)
    with pytest.raises(psycopg.OperationalError):
        cursor.execute("COMMIT")
    assert standby.read_counter() == 2


def test_the_term_stops_a_leader_whose_lease_appears_valid(create_candidate, postgres_url, monkeypatch):
    old, new = create_candidate(), create_candidate()
    assert old.acquire_leadership()
    monkeypatch.setattr(old.leadership, "confirm_held", lambda: None)
    terminate_session(postgres_url, LEADER_PID_QUERY)
    assert new.acquire_leadership()
    with pytest.raises(LeadershipLost, match="another has taken over"):
        old.write_counter(1)
    new.write_counter(2)
    assert new.read_counter() == 2


def test_a_leader_is_notified_that_its_lease_has_ended(create_candidate, postgres_url):
    leader = create_candidate()
    assert leader.acquire_leadership()
    terminate_session(postgres_url, LEADER_PID_QUERY)
    assert leader.wake_event.wait(30)
    with pytest.raises(LeadershipLost, match="lease has ended"):
        leader.leadership.confirm_held()


def test_a_commit_is_never_repeated_after_its_connection_broke(create_candidate, postgres_url):
    leader = create_candidate()
    assert leader.acquire_leadership()
    terminate_session(
        postgres_url, f"SELECT {leader.connection.exec_driver_sql('SELECT pg_backend_pid()').scalar()} AS pid"
    )
    with pytest.raises(StoreError):
        leader.write_counter(1)
    with pytest.raises(LeadershipLost, match="connection broke"):
        leader.write_counter(1)
    leader.connection.close()
    assert leader.read_counter() == 0


def test_a_refused_commit_can_be_retried(create_candidate):
    leader = create_candidate()
    assert leader.acquire_leadership()
    with pytest.raises(StoreError, match="out of range"):
        leader.write_counter(2**70)
    leader.write_counter(3)
    assert leader.read_counter() == 3


@pytest.mark.parametrize(
    "stop_signal", [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP], ids=lambda number: number.name
)
def test_a_standby_takes_over_the_running_step(project, postgres_url, stop_signal):
    project.write({"a": {"cron": "0 0 1 1 *", "run": BLOCKING_STEP}}, database=postgres_url)
    leader, standby = project.start_service(), project.start_service()
    project.run("run", "a", "20260101", "--no-wait")
    wait_until(project.read_start_log)
    leader.send_signal(stop_signal)
    wait_until(lambda: "scheduling" in standby.log.read_text())
    project.create_file("go")
    wait_until(lambda: project.get_states("a") == {"20260101": "ok"})
    if stop_signal == signal.SIGSTOP:
        leader.send_signal(signal.SIGCONT)
        wait_until(lambda: "standing by" in leader.log.read_text())
    project.run("run", "a", "20250101")
    assert len(project.read_start_log()) == 2


@pytest.mark.parametrize("crash", [False, True])
def test_serve_survives_a_restart_of_the_server(project, postgres_url, postgres_server, create_candidate, crash):
    jobs = {
        "blocking": {"cron": "0 0 1 1 *", "run": BLOCKING_STEP},
        "quick": {"cron": "0 0 1 1 *", "run": RECORDING_STEP},
    }
    service = project.write(jobs, database=postgres_url).start_service()
    project.run("run", "blocking", "20260101", "--no-wait")
    wait_until(project.read_start_log)
    postgres_server.stop(crash)
    project.create_file("go")
    wait_until(lambda: "check that the server is running" in service.log.read_text())
    postgres_server.start()
    wait_until(lambda: project.get_states("blocking") == {"20260101": "ok"})
    wait_until(create_candidate().leadership.is_service_running)
    project.run("run", "quick")
    assert [line.split()[0] for line in project.read_start_log()] == ["blocking", "quick"]
    assert service.poll() is None
    assert "Traceback" not in (log := service.log.read_text())
    assert postgres_server.password not in log


def test_a_foreground_command_reports_a_lost_server(project, postgres_url, postgres_server):
    project.write({"a": {"cron": "0 0 1 1 *", "run": BLOCKING_STEP}}, database=postgres_url)
    command = project.spawn_command("run", "a", "20260101")
    wait_until(project.read_start_log)
    postgres_server.stop()
    assert command.wait(30) == 1
    assert "error: cannot use the database" in (log := command.log.read_text())
    assert "Traceback" not in log
