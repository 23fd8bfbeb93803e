"""What Tidegate costs as jobs, history and requests grow tenfold.

Commands are timed whole, with the interpreter's start. A limit holds up to the size that it is stated for.
"""

import os
import time
from collections import defaultdict
from datetime import timedelta
from statistics import median

from benchmarks import harness, projects
from benchmarks.harness import (
    INSTANCES_PER_DAY,
    SLOTS,
    assert_equal,
    compute_scaled_size,
    enter_temporary_directory,
    format_number,
    time_call,
    wait_until,
)
from benchmarks.history import fill_history
from benchmarks.processes import run_command, run_command_on_terminal, run_service
from benchmarks.projects import (
    END,
    HOURLY,
    NOOP_CALL,
    TIMESTAMP_CALL,
    open_project,
    query_scalar,
    select_last_periods,
    time_rerun,
)
from benchmarks.steps import read_timestamps
from tidegate.scheduler.project.selection import MAX_INSTANCES

ROUNDS = 3


def measure_median_seconds(function, *arguments, **options):
    return median(time_call(function, *arguments, **options) for _ in range(ROUNDS))


def build_idle_jobs(count):
    """Return daily jobs in chains of ten, none of which fires within the next hours."""
    hour = time.gmtime().tm_hour + 6
    return {
        f"job{n}": {"cron": f"{n % 60} {(hour + n % 12) % 24} * * *", "run": f"true {n}"}
        | ({"depends_on": [f"job{n - 1}"]} if n % 10 else {})
        for n in range(count)
    }


def measure_served_handoff_ms(other_jobs, count):
    with (
        enter_temporary_directory(),
        open_project(projects.build_self_dependent_job(TIMESTAMP_CALL) | other_jobs) as tidegate,
        run_service(),
    ):
        time_rerun(tidegate, "total", select_last_periods(count, "hours"), count)
        return harness.compute_median_gap_ms(count)


def measure_jobs(count, scale):
    projects.write_project(build_idle_jobs(count))
    yield "`--help`", measure_median_seconds(run_command, "--help") * 1000, "ms", 100
    yield "`check`", measure_median_seconds(run_command, "check"), "s", 2
    handoff_count = compute_scaled_size(2000, scale, minimum=100)
    baseline_ms, loaded_ms = (
        measure_served_handoff_ms(other_jobs, handoff_count) for other_jobs in ({}, build_idle_jobs(count - 1))
    )
    yield "a handoff, over one with no other jobs", loaded_ms / baseline_ms, "x", 1.2


def measure_history(signals, scale):
    """Yield the costs of a large history. It belongs to 100 or more hourly jobs, including the backfilled ones."""
    count, days = max(100, signals // 100_000), compute_scaled_size(90, scale)
    hourly = ["raw", "clean", *(f"job{n}" for n in range(count - 2))]
    jobs = dict.fromkeys(hourly, HOURLY | NOOP_CALL) | projects.build_pipeline()
    history_end = END - timedelta(days * (ROUNDS + 1))
    old, missing = f"{history_end:%Y%m%d%H}", f"{END + timedelta(1):%Y%m%d}"

    def time_backfill(tidegate, round_index):
        time_range = select_last_periods(days, "days", END - timedelta(days * round_index))
        return time_rerun(tidegate, "daily", time_range, days * INSTANCES_PER_DAY)

    def time_why(tidegate):
        return time_call(run_command, "-c", tidegate.project.directory / "tidegate.yaml", "why", "daily", missing)

    with (
        open_project(jobs, slots=SLOTS) as empty,
        enter_temporary_directory(),
        open_project(jobs, slots=SLOTS) as full,
    ):
        for tidegate in (empty, full):
            time_backfill(tidegate, ROUNDS)
        fill_history(full, hourly, compute_scaled_size(signals, 1 / count), history_end)
        ratios = [
            time_backfill(full, round_index) / time_backfill(empty, round_index)
            for round_index in reversed(range(ROUNDS))
        ]
        yield "a backfill, over one in an empty store", median(ratios), "x", 1.2
        yield "`status` on a terminal", measure_median_seconds(run_command_on_terminal, "status"), "s", 0.5
        yield (
            "`status` of a month",
            measure_median_seconds(run_command, "status", "raw", **select_last_periods(30, "days", history_end)),
            "s",
            0.5,
        )
        yield "`why`", measure_median_seconds(run_command, "why", "daily", missing), "s", 0.5
        yield "`show`", measure_median_seconds(run_command, "show", "clean", old), "s", 0.5
        # Most of a command is Python starting, which varies with the machine's load. Alternating cancels that.
        ratios = [time_why(full) / time_why(empty) for _ in range(3 * ROUNDS)]
        yield "`why`, over one in an empty store", median(ratios), "x", None


def measure_request(instances, scale):
    """Yield the costs of a request made just before a fire. One over `MAX_INSTANCES` is split into several."""
    parts = -(-instances // MAX_INSTANCES)
    instances_per_part = instances // parts
    bulk = {f"bulk{n}": {"period": "minute", "parallel": True} | NOOP_CALL for n in range(parts)}

    def count_finished():
        assert_equal("instances not OK", query_scalar(tidegate, "SELECT sum(failed + lost) FROM requests"), 0)
        return query_scalar(tidegate, "SELECT sum(ok) FROM requests")

    with (
        open_project(bulk | {"live": projects.MINUTELY | TIMESTAMP_CALL}, slots=SLOTS) as tidegate,
        run_service() as service,
    ):
        due = harness.get_next_minute(margin_seconds=1)
        harness.sleep_until(due - 0.5)
        requested_at = time.time()
        recorded = [
            time_call(run_command, "rerun", job, **select_last_periods(instances_per_part, "minutes"), no_wait=True)
            for job in bulk
        ]
        yield "`rerun --no-wait`", max(recorded), "s", 2

        wait_until(lambda: count_finished() >= instances / 5, timeout=3600, poll_seconds=0.2)
        early = service.measure_tree_megabytes()
        wait_until(lambda: count_finished() == instances_per_part * parts, timeout=7200, poll_seconds=0.2)
        seconds, growth = time.time() - requested_at, service.measure_tree_megabytes() - early
        assert_equal("attempts recorded", projects.count_ok(tidegate, "attempts") >= instances_per_part * parts, True)
        first_start = query_scalar(tidegate, "SELECT min(started_at) FROM attempts WHERE job_id = 'bulk0'")
        fires = int(time.time() - due) // 60 + 1
        wait_until(lambda: harness.count_timestamps() >= fires)
        starts = [start_time for start_time, _ in read_timestamps() if start_time >= due]

        yield "the first start, after that", max(0.0, first_start - requested_at - recorded[0]), "s", 1
        yield "the latest live fire", max(start_time - due - 60 * n for n, start_time in enumerate(starts)), "s", 1
        yield "the scheduler's peak memory", service.measure_peak_megabytes(), "MB", 300
        yield "all processes' growth after the first fifth", growth, "MB", 2
        yield "the whole request", seconds, "s", None


def measure_idle(count, scale):
    seconds = compute_scaled_size(30, min(scale, 1), minimum=2)
    projects.write_project(build_idle_jobs(count))
    with run_service() as service:
        for when in ("before", "after"):
            if when == "after":
                service.fetch_path("/")
            time.sleep(2)  # for the work of starting to end
            before = service.measure_tree_cpu_seconds()
            time.sleep(seconds)
            yield f"CPU, {when} a page", (service.measure_tree_cpu_seconds() - before) / seconds * 100, "% of a core", 1
            yield f"all processes' memory, {when} a page", service.measure_tree_megabytes(), "MB", 100


def measure_served_queries(count, scale):
    """Yield the CPU time of a query, in the command and in the service together, over that of `--help`."""
    projects.write_project(build_idle_jobs(count))
    day = time.strftime("%Y%m%d", time.gmtime(time.time() - 2 * 86400))
    with run_service() as service:
        run_command("mark", "ok", day, all=True, exclude="job?")

        def measure_cpu_seconds(*arguments):
            before = sum(os.times()[2:4]) + service.measure_tree_cpu_seconds()
            for _ in range(3 * ROUNDS):
                run_command(*arguments)
            return sum(os.times()[2:4]) + service.measure_tree_cpu_seconds() - before

        for line in ("status --grid", "status --list", f"why job9 {day}", f"show job19 {day}"):
            ratio = measure_cpu_seconds(*line.split()) / measure_cpu_seconds("--help")
            yield f"`{line.replace(day, 'ID')}`, CPU over `--help`", ratio, "x", 2


# Each case, its smaller size, and the size that its limits are stated for.
CASES = {
    "jobs": (measure_jobs, 10_000, 10_000),
    "history": (measure_history, 1_000_000, 10_000_000),
    "request": (measure_request, 100_000, 1_000_000),
    "served": (measure_served_queries, 1000, 1000),
    "idle": (measure_idle, 1000, 1000),
}


def build_rows(name, scale):
    case, smaller, stated = CASES[name]
    sizes = [compute_scaled_size(smaller, scale) * factor for factor in (1, 10)]
    results = defaultdict(list)
    for size in sizes:
        with enter_temporary_directory():
            for label, value, unit, limit in case(size, scale):
                harness.print_progress(f"{name}, {size:,}: {label}: {format_number(value)} {unit}")
                results[label, unit, limit].append(value)
    for (label, unit, limit), values in results.items():
        limited_values = [value for size, value in zip(sizes, values, strict=True) if size <= stated]
        verdict = "" if not (limit and limited_values) else "met" if max(limited_values) <= limit else "MISSED"
        yield [
            f"{name}, {sizes[0]:,} and {sizes[1]:,}",
            f"{label} ({unit})",
            *map(format_number, values),
            f"{format_number(values[1] / values[0])}x" if min(values) > 0 else "",
            f"{limit} at {stated:,}" if limit else "",
            verdict,
        ]


def main(only, scale):
    rows = [row for name in only or CASES for row in build_rows(name, scale)]
    harness.print_table(["case", "measure", "1x", "10x", "growth", "limit", ""], rows)
