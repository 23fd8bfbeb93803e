"""From a fire time to its step running, under a real `serve` whose slots are filled by a year's backfill.

Run with `python -m benchmarks.fire_latency [ROUNDS]`. A cron fires once a minute, so a round takes three minutes.
The time is the step's own reading of the clock, so it includes starting the shell and `date`. Early warning is on.
"""

import json
import sys
import time
from contextlib import closing

from benchmarks.harness import enter_temporary_directory, get_next_minute, sleep_until
from benchmarks.projects import write_project
from tests.polling import wait_until
from tests.project_fixture import ProjectFixture

SLOTS = 8
BACKFILL_LEAD_SECONDS = 4
RECORD_TIME_STEP = 'date +%s.%N > "fired-$TG_INSTANCE"'


def build_fired_job(backfill_step="true"):
    run = f'if [ "$TG_KIND" = schedule ]; then {RECORD_TIME_STEP}; else {backfill_step}; fi'
    return {"cron": "* * * * *", "run": run, "parallel": True, "deadline": "30s"}


# The job to backfill comes first. A year is 8,760 instances of `hourly`, and 525,600 of `fired`.
SCENARIOS = {
    "another_job": {"hourly": {"period": "hour", "run": "sleep 10", "parallel": True}, "fired": build_fired_job()},
    "same_job": {"fired": build_fired_job("sleep 10")},
    "same_job_instant_steps": {"fired": build_fired_job()},
}


def measure_one_fire(jobs):
    with enter_temporary_directory() as directory, closing(ProjectFixture(directory)) as project:
        write_project(jobs, slots=SLOTS, notify=[{"command": "true"}])
        project.start_service()
        fires_at = int(get_next_minute(BACKFILL_LEAD_SECONDS + 1))
        sleep_until(fires_at - BACKFILL_LEAD_SECONDS)
        backfilled = next(iter(jobs))
        with project.open_api() as api:
            api.rerun(backfilled, start="2025-01-01", end="2025-12-31", wait=False)
            sleep_until(fires_at + 1)  # polling meanwhile would add to the load
            timestamp_file = project.directory / time.strftime("fired-%Y%m%d%H%M", time.gmtime(fires_at))
            started_at = float(wait_until(lambda: timestamp_file.exists() and timestamp_file.read_text()))
            with api.project.open_snapshot() as snapshot:
                attempts = snapshot.reader.read_attempts(backfilled, 0, fires_at - 3600)
    held_slot_count = sum(attempt.started_at <= fires_at < (attempt.ended_at or started_at) for attempt in attempts)
    return {"milliseconds": round((started_at - fires_at) * 1000, 1), "slots_held_by_backfill": held_slot_count}


def run_benchmark(rounds: int = 1) -> dict:
    """Return, by scenario, each round's latency and the number of slots that the backfill held at the fire time."""
    return {name: [measure_one_fire(jobs) for _ in range(rounds)] for name, jobs in SCENARIOS.items()}


if __name__ == "__main__":
    print(json.dumps(run_benchmark(*map(int, sys.argv[1:])), indent=2))
