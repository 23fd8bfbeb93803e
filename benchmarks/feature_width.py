"""Groups, matrices, batches, repairs, secrets and calendars on every interface, at a usual and a tenfold size.

Each combination gets a fresh project with a service up, and runs each operation of its workload once. Steps run on
this machine on both back ends. CPU time is that of the caller, the service and the steps, without PostgreSQL's server.
Growth is the ratio of the two sizes' CPU times: up to 10 is linear, and 100 is quadratic.
"""

import os
from collections import defaultdict
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from itertools import product
from pathlib import Path

from benchmarks.feature_workloads import WORKLOADS
from benchmarks.harness import (
    SLOTS,
    Stopwatch,
    assert_equal,
    compute_scaled_size,
    enter_temporary_directory,
    format_number,
    print_progress,
    print_table,
)
from benchmarks.interfaces import INTERFACES, UnsupportedOperation
from benchmarks.processes import run_service
from benchmarks.projects import END, open_project, query_scalar
from benchmarks.width import enforce_timeout, open_sqlite

SIZE_FACTORS = {"usual": 1, "tenfold": 10}
_OPERATION_TIMEOUT_SECONDS = 900
_ATTEMPT_COUNT_QUERY = "SELECT count(*) FROM attempts"


@contextmanager
def open_postgres():
    """Start the server, and yield a function that returns the settings for a new project."""
    from tests.servers import PostgresServer

    with PostgresServer() as postgres:
        yield lambda: {"database": postgres.create_database()}


BACKENDS = {"sqlite": open_sqlite, "postgres": open_postgres}


def open_workload(workload, settings):
    """Write the files of `workload`, and return its project. No job fires, since each has an `end` in the past."""
    for name, content in workload.files.items():
        Path(name).write_text(content)
    defaults = workload.document.get("defaults", {}) | {"end": END.date() + timedelta(2)}
    return open_project(**{"jobs": {}, "slots": SLOTS} | workload.document | {"defaults": defaults} | settings)


def time_operations(workload, interface, settings):
    """Yield the label, wall seconds and CPU seconds of each operation of `workload` that `interface` offers."""
    with enter_temporary_directory(), open_workload(workload, settings) as tidegate, run_service() as service:

        def measure_cpu_seconds():
            return sum(os.times()[:4]) + service.measure_tree_cpu_seconds()

        if interface in ("remote", "http"):
            service.fetch_path("/api/check")  # starts the web process
        for label, arguments, options, expected_attempt_count, fails in workload.operations:
            attempt_count, cpu_seconds = query_scalar(tidegate, _ATTEMPT_COUNT_QUERY), measure_cpu_seconds()
            try:
                allow_failure = suppress(AssertionError) if fails else nullcontext()
                with enforce_timeout(_OPERATION_TIMEOUT_SECONDS), Stopwatch() as timer, allow_failure:
                    INTERFACES[interface](service, label.split()[0], arguments, options)
            except UnsupportedOperation:
                continue
            seconds, cpu_seconds = timer.seconds, max(0, measure_cpu_seconds() - cpu_seconds)
            attempt_count = query_scalar(tidegate, _ATTEMPT_COUNT_QUERY) - attempt_count
            if expected_attempt_count is not None:
                assert_equal(f"the attempts of {label}", attempt_count, expected_attempt_count)
            print_progress(f"  {label}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU, {attempt_count:,} attempts")
            yield label, seconds, cpu_seconds
        print_progress(f"  the scheduler's peak memory: {service.measure_peak_megabytes():.0f} MB")


def format_cells(times_by_size):
    """Return the wall and CPU milliseconds of each size, and the growth of the CPU time."""
    cells = [
        format_number(times_by_size[size][index] * 1000) if size in times_by_size else ""
        for index, size in product(range(2), SIZE_FACTORS)
    ]
    usual_cpu_seconds, tenfold_cpu_seconds = (times_by_size.get(size, (0, 0))[1] for size in SIZE_FACTORS)
    has_growth = usual_cpu_seconds and tenfold_cpu_seconds
    return [*cells, f"{format_number(tenfold_cpu_seconds / usual_cpu_seconds)}x" if has_growth else ""]


def main(only, scale, graph, backends, interfaces, sizes):
    if only and "real_project" in only and not graph:
        raise SystemExit("real_project needs --graph FILE")
    names = only or [name for name in WORKLOADS if graph or name != "real_project"]
    results, failure_count = defaultdict(dict), 0
    for backend in backends or BACKENDS:
        with BACKENDS[backend]() as create_settings:
            for name, interface, size in product(names, interfaces or INTERFACES, sizes or SIZE_FACTORS):
                build, usual_size = WORKLOADS[name]
                count = compute_scaled_size(usual_size, scale) * SIZE_FACTORS[size]
                workload = build(count, graph) if name == "real_project" else build(count)
                print_progress(f"{backend}, {interface}, {name}({count:,})")
                try:
                    for label, *times in time_operations(workload, interface, create_settings()):
                        results[name, label, interface, backend][size] = times
                except Exception as error:
                    print_progress(f"  FAILED: {error!r:.1000}")
                    failure_count += 1
    header = ["workload", "operation", "interface", "back end"]
    print_table(
        [*header, "usual, ms", "tenfold, ms", "usual, CPU ms", "tenfold, CPU ms", "growth"],
        [[*key, *format_cells(times_by_size)] for key, times_by_size in results.items()],
    )
    if failure_count:
        raise SystemExit(f"{failure_count} workloads failed; their errors are above the table")
