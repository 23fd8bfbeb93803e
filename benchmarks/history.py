"""Fill a SQLite store with finished hourly instances, far faster than running them."""

import sqlite3
from contextlib import closing
from datetime import UTC

_HOURS = """
    CREATE TEMP TABLE hours AS
    WITH RECURSIVE series(at) AS (SELECT :first UNION ALL SELECT at + 3600 FROM series WHERE at < :last)
    SELECT at, strftime('%Y%m%d%H', at, 'unixepoch') AS id, strftime('C%Y%m%d%H%M%S000000', at, 'unixepoch') AS priority
    FROM series
"""
_INSERTS = (
    """INSERT INTO signals
           (job_id, instance_id, execute_id, compete_priority, status, boundary, window_start, state, outdated)
       SELECT :job, id, :job || '-' || id || '-1', priority, 'OK', at, at - 3600, 'ok', 0 FROM hours""",
    """INSERT INTO executions (job_id, boundary, number, instance_id, priority, requested_at, state, started_at,
                               ended_at, definition, displaced_schedule)
       SELECT :job, at, 1, id, priority, at, 'ok', at, at + 1, (SELECT digest FROM jobs WHERE job_id = :job), 0
       FROM hours""",
    """INSERT INTO attempts (job_id, boundary, number, position, step, attempt, reason, started_at, state, ended_at)
       SELECT :job, at, 1, 0, 'main', 1, 'scheduled', at, 'ok', at + 1 FROM hours""",
)


def fill_history(tidegate, jobs, hours, end):
    """Give each job a signal, an execution and an attempt for every hour. The store must already know the jobs."""
    last = int(end.replace(tzinfo=UTC).timestamp())
    with closing(sqlite3.connect(tidegate.project.get_store().driver.path)) as store:
        store.execute(_HOURS, {"first": last - (hours - 1) * 3600, "last": last})
        for job in sorted(jobs):
            with store:
                for insert in _INSERTS:
                    store.execute(insert, {"job": job})
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
