"""A command about recent instances does as much work in SQLite after years of history as after days."""

from datetime import datetime

import pytest
from sqlalchemy import Engine, event

from benchmarks.history import fill_history

JOBS = {
    "hourly": {"period": "hour", "run": "true", "parallel": True},
    "daily": {"period": "day", "run": "true", "depends_on": ["hourly"]},
}
COMMANDS = [
    "status --grid",
    "status hourly --from 2026030200 --to 2026030300",
    "show hourly 2026030300",
    "why daily 20260304",
    "logs hourly 2026030301",
    "audit",
    "repair --dry-run",
    "rerun daily 20260303 --upstream --dry-run",
    "rerun hourly 2026030301",
    "resume hourly",
    "cancel hourly",
    "simulate --from 2026-03-03 --to 2026-03-04",
]


@pytest.fixture
def instructions():
    """Return a list that gets one item for every 100 SQLite instructions."""
    progress_calls = []

    def count_instructions(connection, _):
        connection.set_progress_handler(lambda: progress_calls.append(None), 100)

    event.listen(Engine, "connect", count_instructions)
    yield progress_calls
    event.remove(Engine, "connect", count_instructions)


@pytest.mark.sqlite_only
def test_no_command_scans_the_history(project, instructions):
    project.write(JOBS).run("run", "hourly", "2026030301")

    def measure_work_after_adding(hours, end):
        with project.open_api() as api:
            fill_history(api, ["hourly"], hours, end)
        instruction_counts = {}
        for line in COMMANDS:
            instructions.clear()
            project.run(*line.split())
            instruction_counts[line] = len(instructions)
        return instruction_counts

    short_history_counts = measure_work_after_adding(400, datetime(2026, 3, 3))
    long_history_counts = measure_work_after_adding(30_000, datetime(2026, 2, 1))
    assert short_history_counts["status --grid"] > 0
    assert [line for line in COMMANDS if long_history_counts[line] > short_history_counts[line] + 100] == []
