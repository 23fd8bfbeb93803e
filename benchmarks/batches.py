"""The scheduler's own cost for batches: their bookkeeping rate, and one batched request of a million instances."""

import time
from statistics import median

from benchmarks import harness, projects
from benchmarks.harness import SLOTS, Stopwatch, assert_equal, enter_temporary_directory, format_number, wait_until
from benchmarks.processes import run_command, run_service
from benchmarks.projects import NOOP_CALL, TIMESTAMP_CALL, open_project, query_scalar, select_last_periods
from benchmarks.steps import read_timestamps

GOAL_INSTANCES_PER_SECOND, GOAL_MEGABYTES, GOAL_LATENESS_SECONDS = 50_000, 300, 1
MIN_FIRE_DELAY_SECONDS, MAX_FIRE_DELAY_SECONDS = 3, 20  # from the request to the first live fire
PROBE_INTERVAL_SECONDS = 0.5


def build_batched_job(batch, step=NOOP_CALL):
    return {"period": "minute", "batch": int(batch) if batch.isdigit() else batch == "true" or batch} | step


def time_batched_rerun(tidegate, instance_count):
    with Stopwatch() as timer:
        report = tidegate.rerun("bulk", **select_last_periods(instance_count, "minutes"))
    assert_equal("instances OK, and the exit code", (report.ok, report.exit_code), (instance_count, 0))
    return timer.seconds


def measure_rate(instances, batch, rounds):
    """Print the instances a second of a first build and of a re-run, with and without a digest for each instance."""
    rows = []
    for label, step in {"no digests": NOOP_CALL, "digests": {"call": "steps:set_digests"}}.items():
        rates = {"first build": [], "re-run": []}
        for _ in range(rounds):
            with enter_temporary_directory(), open_project({"bulk": build_batched_job(batch, step)}) as tidegate:
                for workload_rates in rates.values():
                    workload_rates.append(instances / time_batched_rerun(tidegate, instances))
        for workload, values in rates.items():
            verdict = "met" if median(values) >= GOAL_INSTANCES_PER_SECOND else "MISSED"
            rate = f"{format_number(median(values))} ({format_number(min(values))} to {format_number(max(values))})"
            rows.append([f"{workload}, {label}", rate, f"{GOAL_INSTANCES_PER_SECOND:,}, {verdict}"])
    harness.print_table([f"{instances:,} instances, `batch: {batch}`", "instances/s", "goal"], rows)


def measure_request(instances, batch):
    """Print the costs of one batched request to a running service.

    A cron fires only once a minute, which could miss the scheduler's longest iteration. So a single run of another job
    is also requested twice a second, and timed from its submission to its step.
    """
    jobs = {
        "bulk": build_batched_job(batch),
        "live": projects.MINUTELY | TIMESTAMP_CALL,
        "probe": {"period": "minute"} | NOOP_CALL,
    }
    with enter_temporary_directory(), open_project(jobs, slots=SLOTS) as tidegate, run_service() as service:
        due = harness.get_next_minute(margin_seconds=MIN_FIRE_DELAY_SECONDS)
        harness.sleep_until(due - MAX_FIRE_DELAY_SECONDS)
        requested_at = time.time()
        run_command("rerun", "bulk", **select_last_periods(instances, "minutes"), no_wait=True)
        request = query_scalar(tidegate, "SELECT max(id) FROM requests")
        probe_delays = []

        def probe_until_finished():
            submitted_at = time.time()
            assert_equal("the probe's exit code", tidegate.run("probe", "202501010000").exit_code, 0)
            started_at = query_scalar(tidegate, "SELECT max(started_at) FROM attempts WHERE job_id = 'probe'")
            probe_delays.append(started_at - submitted_at)
            assert_equal("instances not OK", query_scalar(tidegate, "SELECT sum(failed + lost) FROM requests"), 0)
            return query_scalar(tidegate, f"SELECT ok FROM requests WHERE id = {request}") == instances

        wait_until(probe_until_finished, poll_seconds=PROBE_INTERVAL_SECONDS)
        seconds = time.time() - requested_at
        last_due = max(due, time.time() // 60 * 60)
        wait_until(lambda: harness.count_timestamps() and read_timestamps()[-1][0] >= last_due, timeout=60)
        starts = [start_time for start_time, _ in read_timestamps() if start_time >= due]
        lateness = max(start_time - due - 60 * index for index, start_time in enumerate(starts))
        measures = [
            ("the whole request (s)", seconds, None),
            ("the scheduler's peak memory (MB)", service.measure_peak_megabytes(), GOAL_MEGABYTES),
            (f"the latest of {len(starts)} live fires (s)", lateness, GOAL_LATENESS_SECONDS),
            (f"the latest of {len(probe_delays)} single runs (s)", max(probe_delays), GOAL_LATENESS_SECONDS),
        ]
    rows = [
        [label, format_number(value), f"{limit}, {'met' if value <= limit else 'MISSED'}" if limit else ""]
        for label, value, limit in measures
    ]
    harness.print_table([f"a request of {instances:,}, `batch: {batch}`", "value", "limit"], rows)
