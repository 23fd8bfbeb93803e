"""How long `tidegate simulate` takes for a year, and how far its times are from those of a real run.

Run with `python -m benchmarks.simulate`. It takes about half a minute.
"""

import json
import subprocess
import time
from contextlib import closing
from statistics import median

from benchmarks.harness import enter_temporary_directory
from benchmarks.projects import write_project
from tests.project_fixture import ProjectFixture
from tidegate.scheduler.rendering.timeline_bars import parse_timestamp

ROUNDS = 3
YEAR = {
    "ingest": {"cron": "5 * * * *", "run": "true", "duration": "10m"},
    "clean": {"cron": "5 * * * *", "run": "true", "duration": "15m", "depends_on": ["ingest"]},
    "report": {"cron": "0 2 * * *", "run": "true", "duration": "30m", "depends_on": ["clean"], "deadline": "4h"},
}
SLEEP_SECONDS = {"ingest": 0.41, "clean": 0.29, "export": 0.67, "report": 1.03}
BACKFILL = {
    "ingest": {"period": "hour", "parallel": True},
    "clean": {"period": "hour", "depends_on": ["ingest"]},
    "export": {"period": "hour", "parallel": True, "pool": "warehouse", "depends_on": ["ingest"]},
    "report": {"period": "day", "depends_on": ["clean", "export"]},
}
FIRST, LAST = "2026-03-02T01:00", "2026-03-03T00:00"


def run_tidegate(project, *arguments):
    process = project.spawn_command(*arguments, stdout=subprocess.PIPE)
    output, _ = process.communicate()
    assert process.returncode == 0, process.log.read_text()
    return output


def measure_year(project):
    write_project(YEAR, slots=4)
    arguments = ("simulate", "--from", "2025-01-01", "--to", "2025-12-31", "--assume-history", "--json")
    timings = []
    for _ in range(ROUNDS):
        start_time = time.perf_counter()
        output = run_tidegate(project, *arguments)
        timings.append(time.perf_counter() - start_time)
    states = [row["state"] for row in json.loads(output)["instances"]]
    assert states == ["ok"] * 17_885
    return {"instances": len(states), "seconds": round(median(timings), 2)}


def measure_error(project):
    """Run a day's backfill for its history, simulate it, run it again, and return the differences."""
    jobs = {name: {**keys, "run": f"sleep {SLEEP_SECONDS[name]}"} for name, keys in BACKFILL.items()}
    write_project(jobs, slots=4, pools={"warehouse": 2})
    measure_real_finish_times(project)
    reruns = [argument for name in jobs for argument in ("--rerun", f"{name}:{FIRST}..{LAST}")]
    simulation = json.loads(run_tidegate(project, "simulate", "--from", "2026-03-04", *reruns, "--json"))
    start_time = parse_timestamp(simulation["start"])
    simulated = {
        (row["job"], row["instance"]): parse_timestamp(row["finished_at"]) - start_time
        for row in simulation["instances"]
    }
    real = measure_real_finish_times(project)
    errors = [abs(simulated[key] - real[key]) for key in real]
    real_seconds, simulated_seconds = max(real.values()), max(simulated.values())
    return {
        "instances": len(real),
        "real_seconds": round(real_seconds, 3),
        "simulated_seconds": round(simulated_seconds, 3),
        "error_percent": round(100 * (simulated_seconds - real_seconds) / real_seconds, 1),
        "median_finish_error_seconds": round(median(errors), 3),
        "worst_finish_error_seconds": round(max(errors), 3),
    }


def measure_real_finish_times(project):
    """Run the backfill, and return each instance's finish time in seconds from the first start."""
    with project.open_api() as api:
        for name in BACKFILL:
            api.rerun(name, start=FIRST, end=LAST, wait=False)
        run_tidegate(project, "serve", "--once", "--no-web")
        with api.project.open_snapshot() as snapshot:
            executions = (
                execution
                for name in BACKFILL
                for execution in snapshot.reader.read_executions(name, 0, int(snapshot.now))
            )
            latest = {(execution.job_id, execution.instance_id): execution for execution in executions}
    start_time = min(execution.started_at for execution in latest.values())
    return {key: execution.ended_at - start_time for key, execution in latest.items()}


def run_benchmark() -> dict:
    results = {}
    for scenario in (measure_year, measure_error):
        with enter_temporary_directory() as directory, closing(ProjectFixture(directory)) as project:
            results[scenario.__name__.removeprefix("measure_")] = scenario(project)
    return results


if __name__ == "__main__":
    print(json.dumps(run_benchmark(), indent=2))
