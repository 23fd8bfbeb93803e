"""Operating mistakes and edits that could corrupt the history, made while the other faults and requests continue.

Each fault runs to its end before the next one starts, and asserts the result that is particular to it.
"""

import itertools
import shutil
import sqlite3
import subprocess
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from datetime import date, timedelta
from pathlib import Path

import tzdata
from sqlalchemy import select

from tests.chaos import job_factories
from tests.chaos.checks import parse_entry
from tests.polling import wait_until
from tests.project_fixture import ProjectFixture
from tidegate import TidegateError
from tidegate.scheduler.store import tables
from tidegate.signals.signal import format_execute_id

_TIMEOUT_SECONDS = 90
# Their offsets differ from those of `job_factories.ZONE` and from each other all year.
_REPLACEMENT_ZONES = ("America/Anchorage", "Asia/Kathmandu", "America/Sao_Paulo")
_SITECUSTOMIZE = """
import os, time
if offset_seconds := int(os.environ.get("CLOCK_OFFSET_SECONDS", 0)):
    time.time = lambda read_clock=time.time: read_clock() + offset_seconds
"""


class ScenarioFaults:
    """The base of faults that take several steps, each of which must tolerate an outage."""

    def __init__(self, project, api, jobs_file, faults, random):
        self._project, self._api, self._jobs_file, self._faults = project, api, jobs_file, faults
        self._random = random

    def _wait_until(self, condition):
        """Earlier faults are repaired meanwhile. A database outage makes `condition` false."""

        def evaluate_condition():
            self._faults.revert_faults()
            with suppress(TidegateError):
                return condition()

        evaluate_condition.__qualname__ = condition.__qualname__  # for the timeout's message
        return wait_until(evaluate_condition, _TIMEOUT_SECONDS)

    def _call_api(self, method_name, *arguments, **options):
        (result,) = self._wait_until(lambda: [getattr(self._api, method_name)(*arguments, **options)])
        return result

    def _read_statuses(self, job):
        statuses = self._call_api("status", job)
        by_instance = {status.instance: status for status in statuses}
        assert len(by_instance) == len(statuses), f"an instance of {job} has two signals"
        return by_instance

    def _read_rows(self, statement):
        with self._api.project.get_store().driver.open_transaction() as connection:
            return connection.execute(statement).all()

    def _read_stored_digests(self):
        jobs = tables.jobs.c
        return dict(self._read_rows(select(jobs.job_id, jobs.digest).where(~jobs.removed)))


class HistoryFaults(ScenarioFaults):
    def __init__(self, project, api, jobs_file, faults, random, postgres):
        super().__init__(project, api, jobs_file, faults, random)
        self._postgres = postgres
        self._days = (f"{date(2021, 1, 1) + timedelta(index):%Y%m%d}" for index in itertools.count())
        self._replacement_zones = itertools.cycle(_REPLACEMENT_ZONES)
        self._site_directory = project.directory / "site-packages"  # on the schedulers' path from their next start
        self._site_directory.mkdir()
        (self._site_directory / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        for service in faults.schedulers:
            service.environment["PYTHONPATH"] = str(self._site_directory)
        self.request_lock = threading.Lock()  # a fault holds it to suspend the requests
        self.forgotten_line_indexes = set()  # in the start log, of work that the store is expected not to know
        self.fault_methods = [
            self.rename_job,
            self.edit_dependency,
            self.change_zone_rules,
            self.set_clock_ahead,
            self.restore_backup,
            self.run_second_project,
        ]

    def rename_job(self):
        """The job keeps its signals. The final checks cover its unfinished work and its dependants."""
        job = self._random.choice(["up", "down", "once", "long", "tick", "tock"])
        with self.request_lock:
            old_instances = self._read_statuses(self._jobs_file.names[job]).keys()
            self._jobs_file.rename_job(job)
            self._wait_until(lambda: self._jobs_file.names[job] in self._read_stored_digests())
        assert old_instances <= self._read_statuses(self._jobs_file.names[job]).keys(), f"{job} has lost signals"
        return True

    def edit_dependency(self):
        """An upstream that is re-run while the dependency is removed makes its dependant stale afterwards."""
        day = next(self._days)
        self._rerun_and_wait("report", day, upstream=True)
        self._set_report_dependency(False)
        self._rerun_and_wait("source", day)
        self._faults.kill_scheduler()
        self._set_report_dependency(True)
        assert self._read_statuses("report")[day].stale, f"report {day} is not stale"
        return True

    def change_zone_rules(self):
        """Upgrade tzdata between two overlapping backfills: each ID keeps one signal, and its recorded window."""
        days = list(itertools.islice(self._days, 3))
        self._run_command("rerun", "zoned", "--from", days[0], "--to", days[1])
        old_statuses = self._read_statuses("zoned")
        with self._stop_schedulers():
            shutil.copytree(Path(tzdata.__file__).parent, self._site_directory / "tzdata", dirs_exist_ok=True)
            zone_directory = self._site_directory / "tzdata/zoneinfo"
            shutil.copy(zone_directory / next(self._replacement_zones), zone_directory / job_factories.ZONE)
        self._run_command("rerun", "zoned", "--from", days[1], "--to", days[2])
        statuses = self._read_statuses("zoned")
        assert statuses.keys() == old_statuses.keys() | {days[2]}
        for day, old in old_statuses.items():
            assert (statuses[day].window_start, statuses[day].window_end) == (old.window_start, old.window_end), day
        assert statuses[days[1]].window_end == statuses[days[2]].window_start, "the windows do not tile"
        return True

    def set_clock_ahead(self):
        """The schedulers run days ahead for a while. Under the right clock they report it, and `rewind` undoes it."""
        day_count = self._random.randint(2, 4)
        minutely_jobs = [self._jobs_file.names[job] for job in ("tick", "tock")]  # would fire thousands of windows
        for job in minutely_jobs:
            self._call_api("pause", job)
        self._restart_with_clock_offset(day_count * 86400)
        self._wait_until(
            lambda: [status.state for status in self._read_statuses("nightly").values()] == ["ok"] * day_count
        )
        self._restart_with_clock_offset(0)
        self._wait_until(
            lambda: any("rewind" in scheduler.process.log.read_text() for scheduler in self._faults.schedulers)
        )
        self._call_api("rewind")
        assert not self._read_statuses("nightly"), "future windows are still recorded"
        self._forget_lines(lambda entry: entry.job == "nightly")
        for job in minutely_jobs:
            self._call_api("unpause", job)
        return True

    def restore_backup(self):
        """Go back to a backup that was taken during attempts. The final checks show that none of those starts again."""
        with self.request_lock, tempfile.TemporaryDirectory() as directory:
            backup_file = Path(directory, "backup")
            self._call_api("rerun", self._jobs_file.names["once"], next(self._days), wait=False)
            self._wait_until(lambda: self._read_attempt_keys(tables.attempts.c.state == "running"))
            self._wait_until(lambda: self._write_backup(backup_file))
            with self._finish_steps_early():
                self._rerun_and_wait("source", day := next(self._days))
                with self._stop_schedulers():
                    self._wait_until(lambda: not self._faults.has_unfinished_steps())
                    self._load_backup(backup_file)
                    recorded = self._wait_until(self._read_attempt_keys)
                    self._forget_lines(lambda entry: (entry.execution, entry.step, entry.attempt) not in recorded)
        assert day not in self._read_statuses("source"), "the store has not gone back to the backup"
        return True

    def run_second_project(self):
        """With no scheduler up, neither an edited copy nor another project may use the store."""
        foreign_job = {"period": "day", "run": f"touch {self._project.directory}/intruded"}
        edited_jobs = dict.fromkeys(self._jobs_file.names.values(), foreign_job)
        attempts = [
            (edited_jobs, ("run", "source", "20200101")),
            (
                {"other": foreign_job},
                self._random.choice([("run", "other", "20200101"), ("serve", "--once", "--no-web")]),
            ),
        ]
        # A request would lead from this process, whose zone rules may differ from the stored ones.
        with self.request_lock, self._stop_schedulers(), tempfile.TemporaryDirectory() as directory:
            digests = self._wait_until(self._read_stored_digests)
            for index, (jobs, arguments) in enumerate(attempts):
                Path(directory, str(index)).mkdir()
                with closing(ProjectFixture(Path(directory, str(index)))) as second_project:
                    second_project.write(jobs, **self._jobs_file.settings)
                    # A SQLite store is in the state directory, which a second jobs file then shares.
                    state = (
                        {} if self._postgres else {"TIDEGATE_STATE_DIRECTORY": f"{self._project.directory}/.tidegate"}
                    )
                    process = second_project.spawn_command(*arguments, env=state)
                    assert process.wait(_TIMEOUT_SECONDS) == 2, f"{arguments}: {process.log.read_text()}"
            changed_jobs = {job for job, _ in self._wait_until(self._read_stored_digests).items() ^ digests.items()}
            assert not changed_jobs, f"the stored definitions of {changed_jobs} have changed"
        assert not (self._project.directory / "intruded").exists(), "a step of the second project has run"
        return True

    @contextmanager
    def _stop_schedulers(self):
        self._faults.revert_faults(include_pending=True)
        for service in self._faults.schedulers:
            service.kill()
        try:
            yield
        finally:
            for service in self._faults.schedulers:
                service.start()
        self._wait_until(self._faults.has_leader)

    def _restart_with_clock_offset(self, offset_seconds):
        with self._stop_schedulers():
            for service in self._faults.schedulers:
                service.environment["CLOCK_OFFSET_SECONDS"] = str(offset_seconds)

    @contextmanager
    def _finish_steps_early(self):
        self._project.create_file("finish-early")
        try:
            yield
        finally:
            (self._project.directory / "finish-early").unlink()

    def _forget_lines(self, is_forgotten):
        entries = map(parse_entry, self._project.read_start_log())
        self.forgotten_line_indexes |= {index for index, entry in enumerate(entries) if is_forgotten(entry)}

    def _run_command(self, *arguments):
        """Run `tidegate` with the schedulers' zone rules, until it succeeds."""

        def run_once():
            process = self._project.spawn_command(*arguments, env=self._faults.schedulers[0].environment)
            self._wait_until(lambda: process.poll() is not None)
            assert process.returncode in (0, 1), f"{arguments}: {process.log.read_text()}"
            return process.returncode == 0

        self._wait_until(self._faults.has_leader)
        self._wait_until(run_once)

    def _rerun_and_wait(self, job, day, **options):
        def read_status():
            return self._read_statuses(job).get(day)

        old_status = read_status()
        self._call_api("rerun", job, day, wait=False, **options)
        old_id = old_status and old_status.execute_id
        self._wait_until(lambda: (status := read_status()) and status.state == "ok" and status.execute_id != old_id)

    def _set_report_dependency(self, is_present):
        old_digest = self._wait_until(self._read_stored_digests)["report"]
        self._jobs_file.set_dependencies("report", ["source"] if is_present else [])
        self._wait_until(lambda: self._read_stored_digests()["report"] != old_digest)

    def _read_attempt_keys(self, *conditions):
        """Return the execution, step and attempt number of each stored attempt, as a start log entry has them."""
        attempts, executions = tables.attempts.c, tables.executions.c
        same_execution = (attempts[name] == executions[name] for name in ("job_id", "boundary", "number"))
        rows = self._read_rows(select(tables.attempts, executions.instance_id).where(*same_execution, *conditions))
        return {
            (
                job_factories.strip_renames(format_execute_id(row.job_id, row.instance_id, row.number)),
                row.step,
                str(row.attempt),
            )
            for row in rows
        }

    def _write_backup(self, backup_file):
        if self._postgres:
            return self._run_postgres_tool("pg_dump", "--format=custom", f"--file={backup_file}")
        self._api.backup(backup_file)
        return True

    def _load_backup(self, backup_file):
        if self._postgres:
            self._wait_until(
                lambda: self._run_postgres_tool("pg_restore", "--clean", "--single-transaction", backup_file)
            )
            return
        store_file = self._project.directory / ".tidegate/tidegate.db"
        with closing(sqlite3.connect(backup_file)) as backup, closing(sqlite3.connect(store_file)) as store:
            backup.backup(store)

    def _run_postgres_tool(self, name, *arguments):
        command = [self._postgres.programs / name, f"--dbname={self._jobs_file.settings['database']}", *arguments]
        return subprocess.run(command).returncode == 0
