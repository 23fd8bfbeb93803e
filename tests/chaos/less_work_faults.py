"""Crashes in the middle of batches, splits, repairs and re-checks, while the other faults and requests continue.

The steps compute real values, so each fault can compare the results with a rebuild from the input files.
"""

import itertools
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta

from tests.chaos.checks import find_duplicate_starts, find_overlaps, parse_entry
from tests.chaos.history_faults import ScenarioFaults

STEPS = """
import os, time
from pathlib import Path

def log_event(ctx, event, ids):
    fields = f"{ctx.kind} {ctx.step} {ctx.attempt} {os.getpid()} 0"
    run = f"{ctx.execute_id}/{ctx.idempotency_key}"  # the parts of a split may share an execute_id
    with open("batch-ledger", "a") as ledger:
        ledger.write("".join(f"{event} {ctx.job} {id} {run}/{id} {fields}\\n" for id in ids))

def compute(ctx):
    ids = [member.instance for member in ctx.instances]
    log_event(ctx, "start", ids)
    while Path(f"block-{ctx.job}").exists():
        time.sleep(0.05)
        log_event(ctx, "alive", ids)
    time.sleep(0.05)
    for id in ids:
        value = int(Path("values", f"{os.environ['UPSTREAM']}-{id}").read_text()) // int(os.environ["DIVISOR"])
        Path("values", f"{ctx.job}-{id}").write_text(str(value))
        ctx.set_output("digest", str(value), instance=id)
    log_event(ctx, "end", ids)
"""
CHAIN = ("loaded", "rounded", "published")
DAY_COUNT = 8
_RECHECK_DELAY_SECONDS = 3


def _build_job(upstream, divisor=1, **keys):
    """Return a batched job that divides its upstream's value. It has no retries, so that a failure splits at once."""
    return {
        "period": "day",
        "priority": 1,
        "batch": True,
        "retries": 0,
        "call": "compute_values:compute",
        "env": {"UPSTREAM": upstream, "DIVISOR": str(divisor)},
        "depends_on": [] if upstream == "input" else [upstream],
    } | keys


class LessWorkFaults(ScenarioFaults):
    def __init__(self, project, api, jobs_file, faults, random):
        super().__init__(project, api, jobs_file, faults, random)
        self._days = (f"{date(2010, 1, 1) + timedelta(index):%Y%m%d}" for index in itertools.count())
        self._version = 1
        self._recheck_numbers = itertools.count(1)
        self._values_directory = project.directory / "values"
        self._values_directory.mkdir()
        (project.directory / "compute_values.py").write_text(STEPS)
        jobs_file.set_extra_jobs(
            loaded=_build_job("input"), rounded=_build_job("loaded", 10), published=_build_job("rounded")
        )
        self.fault_methods = [
            self.crash_during_split,
            self.supersede_batch_member,
            self.crash_during_repair,
            self.change_version,
            self.recheck_late_data,
        ]

    def crash_during_split(self):
        """One bad input fails only its own instance, although a process dies after the batch's first failure."""
        days = self._create_inputs()
        bad_day = self._random.choice(days)
        self._write_input(bad_day, "n/a")
        self._submit_request("rerun", "published", days, upstream=True)
        self._wait_until(lambda: self._count_starts(days)["loaded", bad_day] >= 2 or self._is_finished("loaded", days))
        self._kill_random_process()
        self._resume_until_ok("loaded", days, expected_failures={bad_day})
        self._write_input(bad_day, 7)
        self._verify_chain(days)
        return True

    def supersede_batch_member(self):
        """The run stops, and the other members run again without overlapping it."""
        days = self._create_inputs()
        with self._block_job("loaded"):
            self._submit_request("rerun", "published", days, upstream=True)
            self._wait_for_start("loaded", days, Counter())
            self._write_input(day := self._random.choice(days), 1000)
            self._submit_request("rerun", "loaded", [day])
            self._kill_random_process()
        self._verify_chain(days)
        return True

    def crash_during_repair(self):
        """Of two corrections, one is lost in the rounding. No instance runs whose input is unchanged."""
        days = self._build_chain()
        rounded_day, changed_day = self._random.sample(days, 2)
        self._write_input(rounded_day, self._read_value("input", rounded_day) ^ 1)
        self._write_input(changed_day, 1000)
        self._submit_request("rerun", "loaded", days)
        had_losses = self._resume_until_ok("loaded", days)
        old_counts = self._count_starts(days)
        with self._block_job("rounded"):
            self._call_api("repair", CHAIN, wait=False)
            self._wait_for_start("rounded", [rounded_day, changed_day], old_counts)
            self._kill_random_process()
        had_losses |= self._verify_chain(days)
        started = set(self._count_starts(days) - old_counts)
        expected = {("rounded", rounded_day), ("rounded", changed_day), ("published", changed_day)}
        # A lost run counts as a change.
        assert started >= expected if had_losses else started == expected, f"started {started}, not {expected}"
        return True

    def change_version(self):
        """New code makes the instances from `version_since` on stale, and a repair rebuilds exactly those."""
        days = self._build_chain()
        new_days, self._version = days[self._random.randrange(1, DAY_COUNT) :], self._version + 1
        since = f"{date.fromisoformat(new_days[0])}"
        self._edit_jobs(published=_build_job("rounded", 2, version=self._version, version_since=since))
        self._faults.kill_scheduler()
        stale_days = [day for day, status in self._read_statuses("published").items() if status.stale and day in days]
        assert stale_days == new_days, f"{stale_days} are stale, not {new_days}"
        self._call_api("repair", "published", wait=False)
        self._kill_random_process()
        self._resume_until_ok("published", days)
        for day in days:
            expected = self._read_value("rounded", day) // (2 if day in new_days else 1)
            assert self._read_value("published", day) == expected, f"published {day} is not {expected}"
        self._edit_jobs(published=_build_job("rounded", version=self._version, version_since=since))
        return True

    def recheck_late_data(self):
        """A re-check that becomes due around a crash finds late data, and `auto_repair` carries it downstream."""
        upstream, dependent = (f"{name}{next(self._recheck_numbers)}" for name in ("rechecked", "repaired"))
        fires_at = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=12)
        day = f"{fires_at:%Y%m%d}"
        schedule = {"cron": f"0 {fires_at.hour} * * *", "retries": 100}
        jobs = {
            upstream: _build_job("input", **schedule),
            dependent: _build_job(upstream, auto_repair="3d", **schedule),
        }
        self._write_input(day, 1)
        self._edit_jobs(**jobs)
        self._submit_request("rerun", dependent, [day], upstream=True)
        self._resume_until_ok(dependent, [day])
        self._write_input(day, 2)
        offset_seconds = int(time.time() - fires_at.timestamp()) + _RECHECK_DELAY_SECONDS
        self._edit_jobs(**{upstream: jobs[upstream] | {"recheck": [f"{offset_seconds}s"]}})
        self._faults.kill_scheduler()
        self._wait_until(lambda: (self._values_directory / f"{dependent}-{day}").read_text() == "2")
        self._resume_until_ok(dependent, [day])
        for job in jobs:
            executions = self._call_api("show", job, day).executions
            assert len(executions) == 2, f"{job} {day} has {len(executions)} executions, not 2"
        self._edit_jobs(**dict.fromkeys(jobs))  # so that they do not fire under a wrong clock
        return True

    def find_violations(self):
        """Return a message for each overlap and each second start in the log of the batched steps."""
        entries = self._read_entries()
        return [*find_overlaps(entries), *find_duplicate_starts(entries)]

    def _kill_random_process(self):
        fault_methods = [self._faults.kill_scheduler, self._faults.kill_scheduler, self._faults.kill_runner]
        self._random.choice(fault_methods + [self._faults.kill_worker] * bool(self._faults.workers))()

    @contextmanager
    def _block_job(self, job):
        self._project.create_file(f"block-{job}")
        try:
            yield
        finally:
            (self._project.directory / f"block-{job}").unlink()

    def _edit_jobs(self, **jobs):
        old_digests = self._wait_until(self._read_stored_digests)
        self._jobs_file.set_extra_jobs(**jobs)

        def are_stored():
            digests = self._read_stored_digests()
            return all(digests.get(job) != old_digests.get(job) for job in jobs)

        self._wait_until(are_stored)

    def _create_inputs(self):
        days = list(itertools.islice(self._days, DAY_COUNT))
        for day in days:
            self._write_input(day, self._random.randrange(100, 900))
        return days

    def _write_input(self, day, value):
        (self._values_directory / f"input-{day}").write_text(str(value))

    def _read_value(self, job, day):
        return int((self._values_directory / f"{job}-{day}").read_text())

    def _build_chain(self):
        days = self._create_inputs()
        self._submit_request("rerun", "published", days, upstream=True)
        self._verify_chain(days)
        return days

    def _verify_chain(self, days):
        """Assert that every result equals a rebuild and that none is stale. Return whether anything was resumed."""
        had_losses = sum(self._resume_until_ok(job, days) for job in CHAIN) > 0
        for job, divisor in zip(CHAIN, (1, 10, 10), strict=True):
            statuses = self._read_statuses(job)
            for day in days:
                expected = self._read_value("input", day) // divisor
                assert self._read_value(job, day) == expected, f"{job} {day} is not {expected}"
                assert not statuses[day].stale, f"{job} {day} is stale"
        return had_losses

    def _submit_request(self, action, job, days, **options):
        self._call_api(action, job, start=days[0], end=days[-1], wait=False, **options)

    def _is_finished(self, job, days):
        statuses = self._read_statuses(job)
        return all(day in statuses and statuses[day].status != "INITED" for day in days)

    def _resume_until_ok(self, job, days, expected_failures=frozenset()):
        """Resume lost runs until only `expected_failures` are not OK. Return whether there were any."""
        for resume_count in range(10):
            self._wait_until(lambda: self._is_finished(job, days))
            statuses = self._read_statuses(job)
            failed_days = {day for day in days if statuses[day].state != "ok"}
            if failed_days == expected_failures:
                return resume_count > 0
            assert failed_days > expected_failures, f"{job} {expected_failures} is OK, but its input is invalid"
            for day in failed_days - expected_failures if expected_failures else ():
                reason = self._call_api("show", job, day).executions[-1].reason
                assert "result unknown" in reason, f"the split of {job} has left {day} failed: {reason}"
            self._submit_request("resume", job, days)
        raise AssertionError(f"{job} {sorted(failed_days)} is not OK after 10 resumes")

    def _wait_for_start(self, job, days, old_counts):
        self._wait_until(
            lambda: any(key[0] == job for key in self._count_starts(days) - old_counts) or self._is_finished(job, days)
        )

    def _count_starts(self, days):
        entries = self._read_entries()
        return Counter(
            (entry.job, entry.instance) for entry in entries if entry.event == "start" and entry.instance in days
        )

    def _read_entries(self):
        path = self._project.directory / "batch-ledger"
        return [parse_entry(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
