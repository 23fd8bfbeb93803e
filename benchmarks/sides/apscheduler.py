"""APScheduler with its SQLAlchemy store on SQLite, in WAL mode with a full sync, and its default pool of threads.

Jobs fire once a minute, at a second chosen so that there is little to wait. Adding them and starting it are out.
It records only each job's next fire time, and does so after it has handed the job to a thread.
"""

import time
from datetime import UTC, datetime

from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler

from benchmarks import steps
from benchmarks.harness import assert_equal, compute_last_start_ms, create_durable_url, wait_for_fires, wait_until


def measure_fires(jobs, stopwatch):
    store = SQLAlchemyJobStore(create_durable_url("jobs.db"))
    scheduler = BackgroundScheduler(
        jobstores={"default": store}, job_defaults={"misfire_grace_time": None}, timezone=UTC
    )
    due = int(time.time() + 3 + jobs / 200)
    first = datetime.fromtimestamp(due, UTC)
    for _ in range(jobs):
        scheduler.add_job(steps.record_timestamps, "cron", second=first.second, start_date=first)
    scheduler.start()
    assert_equal("ready before the due instant", time.time() < due - 0.5, True)
    with stopwatch:
        wait_for_fires(due, jobs)
    wait_until(lambda: store.get_next_run_time() > first, timeout=5)
    scheduler.shutdown()
    return compute_last_start_ms(due, jobs)
