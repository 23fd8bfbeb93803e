"""Tidegate with 8 slots for backfills. Calls set `reuse_process`, as the peers share one, except in `isolated_*`.

Timed: one whole `Tidegate.rerun` call with no service up. That is planning, recording the request and the definitions,
becoming the scheduler, starting the runners (each a new interpreter), every commit, and the report.
"""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

from benchmarks import projects
from benchmarks.harness import (
    INSTANCES_PER_DAY,
    SLOTS,
    assert_equal,
    compute_last_start_ms,
    compute_median_gap_ms,
    get_next_minute,
    sleep_until,
    wait_for_fires,
    wait_until,
)
from benchmarks.processes import run_in_background
from benchmarks.projects import count_ok, open_project, select_last_periods, time_rerun
from tidegate.scheduler.cli.main import cli

_START_UP_SECONDS = 10


def measure_chain(steps, stopwatch, step=projects.NOOP_CALL | projects.REUSE_PROCESS):
    with open_project(projects.build_step_chain(steps, step)) as tidegate:
        return steps / time_rerun(tidegate, "chain", select_last_periods(1, "days"), 1, steps, stopwatch)


def measure_backfill(days, stopwatch, step=projects.NOOP_CALL | projects.REUSE_PROCESS):
    instances = days * INSTANCES_PER_DAY
    with open_project(projects.build_pipeline(step), slots=SLOTS) as tidegate:
        return instances / time_rerun(
            tidegate, "daily", select_last_periods(days, "days"), instances, stopwatch=stopwatch
        )


def measure_isolated_chain(steps, stopwatch):
    return measure_chain(steps, stopwatch, projects.NOOP_CALL)


def measure_isolated_backfill(days, stopwatch):
    return measure_backfill(days, stopwatch, projects.NOOP_CALL)


def measure_shell(days, stopwatch):
    return measure_backfill(days, stopwatch, {"run": "true", "shell": ["/bin/sh", "-c"]})


def measure_handoff(count, stopwatch):
    """Each instance of an hourly job depends on the one before."""
    with open_project(projects.build_self_dependent_job(projects.TIMESTAMP_CALL | projects.REUSE_PROCESS)) as tidegate:
        time_rerun(tidegate, "total", select_last_periods(count, "hours"), count, stopwatch=stopwatch)
    return compute_median_gap_ms(count)


def measure_workers(count, stopwatch, databases, broker, slots=SLOTS):
    """One worker, which is up before the stopwatch starts. It starts its runners on demand, so that is timed."""
    jobs = {"job": projects.HOURLY | projects.NOOP_CALL | projects.REUSE_PROCESS}
    with (
        open_project(jobs, slots=slots, database=databases.pop(), broker=broker) as tidegate,
        run_in_background("worker", "--concurrency", str(slots), ready_text="at once from"),
    ):
        return count / time_rerun(tidegate, "job", select_last_periods(count, "hours"), count, stopwatch=stopwatch)


def measure_worker_series(count, stopwatch, databases, broker):
    return measure_workers(count, stopwatch, databases, broker, slots=1)


def measure_fires(jobs, stopwatch):
    """`tidegate serve`, web page and all, up since before the minute. It starts its runners ahead of a fire."""

    def stop_when_done():
        try:
            wait_for_fires(due, jobs)
            wait_until(lambda: count_ok(tidegate, "attempts") == jobs, timeout=5)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    with open_project(
        {f"job{n}": projects.MINUTELY | projects.TIMESTAMP_CALL | projects.REUSE_PROCESS for n in range(jobs)}
    ) as tidegate:
        due = get_next_minute(_START_UP_SECONDS)
        sleep_until(due - _START_UP_SECONDS)
        with ThreadPoolExecutor() as pool, stopwatch:
            stopper = pool.submit(stop_when_done)
            cli(["serve", "--port", "0"], standalone_mode=False)  # in this process, for a profiler to see
        stopper.result()
        assert_equal("signals OK", count_ok(tidegate, "signals"), jobs)
    return compute_last_start_ms(due, jobs)
