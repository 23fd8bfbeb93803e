"""Tidegate projects in the current directory."""

import os
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import yaml
from sqlalchemy import text

from benchmarks import steps
from benchmarks.harness import Stopwatch, assert_equal
from tidegate import Tidegate

NOOP_CALL = {"call": "steps:noop"}
TIMESTAMP_CALL = {"call": "steps:record_timestamps"}
REUSE_PROCESS = {"reuse_process": True}
HOURLY = {"cron": "0 * * * *", "parallel": True}
DAILY = {"cron": "0 0 * * *", "parallel": True}
MINUTELY = {"cron": "* * * * *", "parallel": True}
END = datetime(2026, 1, 1)  # of every range that is run


def write_project(jobs, **settings):
    for name in ("TIDEGATE_CONFIG", "TIDEGATE_DATABASE", "TIDEGATE_BROKER", "TIDEGATE_URL", "TIDEGATE_STATE_DIRECTORY"):
        os.environ.pop(name, None)  # they would point the benchmark at a real project
    shutil.copy2(steps.__file__, "steps.py")
    # The plain dumper would write a repeated object as an alias.
    dumper = type("Dumper", (yaml.CSafeDumper,), {"ignore_aliases": lambda *_: True})
    Path("tidegate.yaml").write_text(yaml.dump({**settings, "jobs": jobs}, Dumper=dumper, sort_keys=False))


def open_project(jobs, **settings):
    """Write the jobs file, and return a `Tidegate` with its definitions loaded and its empty store created."""
    write_project(jobs, **settings)
    tidegate = Tidegate(Path("tidegate.yaml").resolve())
    assert_equal(
        "errors in the jobs file", [str(problem) for problem in tidegate.check() if problem.severity == "error"], []
    )
    tidegate.project.get_store(create=True)
    return tidegate


def select_last_periods(count, unit, end=END):
    """Return the `start` and `end` options that select the last `count` minutes, hours or days up to `end`."""
    return {"start": (end - timedelta(**{unit: count - 1})).isoformat(), "end": end.isoformat()}


def build_pipeline(step=NOOP_CALL):
    return {
        "raw": HOURLY | step,
        "clean": HOURLY | step | {"depends_on": ["raw"]},
        "daily": DAILY | step | {"depends_on": ["clean"]},
    }


def build_step_chain(length, step=NOOP_CALL):
    chained_steps = [{"name": f"s{n}", **step, **({"after": [f"s{n - 1}"]} if n else {})} for n in range(length)]
    return {"chain": DAILY | {"steps": chained_steps}}


def build_self_dependent_job(step=NOOP_CALL):
    return {"total": HOURLY | step | {"depends_on": [{"job": "total", "over": "previous"}]}}


def query_scalar(tidegate, query):
    with tidegate.project.get_store().driver.open_transaction() as connection:
        return connection.scalar(text(query))


def count_ok(tidegate, table):
    return query_scalar(tidegate, f"SELECT count(*) FROM {table} WHERE state = 'ok'")


def time_rerun(tidegate, job, time_range, instances, attempts=None, stopwatch=None):
    """Return the seconds that `rerun --upstream` takes, after verifying in the store that it did all the work."""
    with stopwatch or Stopwatch() as timer:
        report = tidegate.rerun(job, **time_range, upstream=True)
    assert_equal("instances OK, and the exit code", (report.ok, report.exit_code), (instances, 0))
    query = f"""SELECT count(*) FROM executions JOIN attempts USING (job_id, boundary, number)
                WHERE request = {report.request} AND executions.state = 'ok' AND attempts.state = 'ok'"""
    assert_equal("attempts recorded", query_scalar(tidegate, query), attempts or instances)
    return timer.seconds
