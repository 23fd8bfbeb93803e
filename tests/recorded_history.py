"""Gives real executions chosen times, so that tests of history need neither sleeps nor tolerances."""

from datetime import datetime

from sqlalchemy import update

from tidegate.scheduler.store.tables import attempts, executions

NIGHT = "2026-03-02"
DAY_ID = "20260302"
DAILY = {"cron": "0 1 * * *", "run": "true"}
FAILS_ONCE = 'echo "attempt $TG_ATTEMPT"; test "$TG_ATTEMPT" -gt 1'


def to_timestamp(time, day=NIGHT):
    return datetime.fromisoformat(f"{day}T{time}Z").timestamp()


def set_times(project, job, *spans, day=NIGHT, number=-1, requested="01:00"):
    """Set the times of an execution of the daily `job`. Each of `spans` is the "START-END" of one attempt."""
    times = [[to_timestamp(time, day) for time in span.split("-")] for span in spans]
    boundary = int(to_timestamp("00:00", day))
    with project.open_api() as api, api.project.get_store().driver.open_transaction(writing=True) as connection:

        def build_update(table):
            return update(table).where(table.c.job_id == job, table.c.boundary == boundary, table.c.number == selected)

        query = executions.select().where(executions.c.job_id == job, executions.c.boundary == boundary)
        selected = sorted(row.number for row in connection.execute(query))[number]
        connection.execute(
            build_update(executions).values(
                requested_at=to_timestamp(requested, day), started_at=times[0][0], ended_at=times[-1][1]
            )
        )
        for position, (start, end) in enumerate(times, 1):
            statement = build_update(attempts).where(attempts.c.position == position)
            assert connection.execute(statement.values(started_at=start, ended_at=end)).rowcount == 1


def record_slow_night(project):
    """Record a night in which `sales.report` is late: its upstream queued for a pool, was retried, and ran long."""
    sales = {
        "quick": {},
        "load": {"pool": "db", "retries": 1, "run": FAILS_ONCE + ' && echo rows=7 >> "$TG_OUTPUT"'},
        "report": {"depends_on": ["quick", "load"], "deadline": "1h"},
    }
    groups = {"sales": {**DAILY, "owner": "growth", "tags": ["tier1"], "jobs": sales}}
    project.write({"backup": {**DAILY, "pool": "db"}}, groups=groups, pools={"db": 1}, slots=4)
    project.serve_once("2026-02-28 00:59:00")
    for day in ("2026-02-28", "2026-03-01", NIGHT):
        project.serve_once(f"{day} 01:00:01")
        if day != NIGHT:
            set_times(project, "sales.load", "01:00-01:01", "01:01-01:06", day=day)
            set_times(project, "sales.quick", "01:00-01:02", day=day)
            set_times(project, "sales.report", "01:06-01:16", day=day)
            set_times(project, "backup", "01:06-01:26", day=day)
    set_times(project, "backup", "01:00-01:20")
    set_times(project, "sales.quick", "01:00-01:02")
    set_times(project, "sales.load", "01:20-01:25", "01:30-02:30")
    set_times(project, "sales.report", "02:30-02:40")
