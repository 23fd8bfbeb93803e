"""Every operation, through every interface, on both back ends, over small and large projects of several shapes.

Each combination gets a fresh project with a service up, and runs each operation once, in an order that gives each
something to do. Each is timed until its work is done: a command with its interpreter's start, Python with opening
the project. The gap is the time divided by a budget: half a second, plus 200 microseconds for each attempt in the
project if the operation covers all of it.
"""

import math
import signal
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from itertools import product
from typing import NamedTuple

from benchmarks.harness import (
    SLOTS,
    assert_equal,
    compute_scaled_size,
    enter_temporary_directory,
    format_number,
    print_progress,
    print_table,
    time_call,
)
from benchmarks.interfaces import INTERFACES, UnsupportedOperation
from benchmarks.processes import run_in_background, run_service
from benchmarks.projects import END, open_project, query_scalar, select_last_periods
from benchmarks.shapes import SHAPES

_FIXED_BUDGET_SECONDS = 0.5
_ATTEMPT_BUDGET_SECONDS = 200e-6
_MAX_GAP = 100


class Feature(NamedTuple):
    label: str  # begins with the operation's name
    arguments: dict = {}  # noqa: RUF012
    options: dict = {}  # noqa: RUF012
    covers_project: bool = False
    leaves_all_ok: bool = False


def list_features(days):
    source, report, time_range = {"job": "source"}, {"job": "report"}, select_last_periods(days, "days")
    one = report | {"instance": f"{END:%Y%m%d}"}
    sources, reports = {"jobs": "source"}, {"jobs": "report"}
    first_date = str(END.date() - timedelta(days))
    first_day = {"start": first_date, "end": first_date, "data": True}
    both_ways = {"downstream": True, "upstream": True}  # a dependant may also need what has never run
    return [
        Feature("check as the first operation"),  # over HTTP, this starts the web process
        Feature("check"),
        Feature("schedule", source, time_range, covers_project=True),
        Feature("deps", one),
        Feature("why with nothing run", one),
        Feature("rerun --dry-run", reports, time_range | {"upstream": True, "dry_run": True}),
        Feature("rerun --upstream", reports, time_range | {"upstream": True}, covers_project=True, leaves_all_ok=True),
        Feature("status", covers_project=True),
        Feature("show", one),
        Feature("logs", one),
        Feature("audit"),
        Feature("simulate", {}, time_range | {"assume_history": True}, covers_project=True),
        Feature("run", one, covers_project=True, leaves_all_ok=True),
        Feature("rerun of the first day", sources, first_day, leaves_all_ok=True),
        Feature("status when stale", report),
        Feature("why when stale", one),
        Feature("repair --dry-run", {}, {"dry_run": True}),
        Feature("repair", covers_project=True, leaves_all_ok=True),
        Feature("rerun --downstream", sources, first_day | both_ways, covers_project=True, leaves_all_ok=True),
        Feature("mark failed", {"result": "failed"} | sources, first_day),
        Feature("rerun --no-wait", reports, time_range | {"wait": False}),
        Feature("cancel", report),
        Feature("resume", source, first_day, covers_project=True),
        Feature("mark ok", {"result": "ok"} | reports, time_range, leaves_all_ok=True),
        Feature("pause", source),
        Feature("unpause", source),
        Feature("backup", {"target": "copy.db"}, covers_project=True),
        Feature("prune", {}, {"before": str(date.today() + timedelta(2))}, covers_project=True),
        Feature("forget", source, {"force": True}, covers_project=True),
    ]


@contextmanager
def open_sqlite():
    yield dict


@contextmanager
def open_postgres_with_celery():
    """Start the servers, and yield a function that returns the settings for a new project."""
    from tests.servers import PostgresServer, RedisServer

    with PostgresServer() as postgres, RedisServer() as redis:

        def create_settings():
            redis.clear()
            return {"database": postgres.create_database(), "broker": redis.url}

        yield create_settings


BACKENDS = {"sqlite": open_sqlite, "postgres": open_postgres_with_celery}


@contextmanager
def enforce_timeout(seconds):
    def raise_timeout(*_):
        raise TimeoutError(f"not done after {seconds:.0f} s")

    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(math.ceil(seconds))
    try:
        yield
    finally:
        signal.alarm(0)


def time_features(shape, interface, settings):
    """Yield each feature's label, seconds and budget. A failed feature has infinite seconds and ends the sequence."""
    ended = {"end": END.date() + timedelta(2)}  # so that nothing fires meanwhile
    with ExitStack() as stack:
        stack.enter_context(enter_temporary_directory())
        tidegate = stack.enter_context(open_project(shape.jobs, slots=SLOTS, defaults=ended, **settings))
        service = stack.enter_context(run_service())
        if settings:
            stack.enter_context(run_in_background("worker", "--concurrency", str(SLOTS), ready_text="at once from"))
        for label, arguments, options, covers_project, leaves_all_ok in list_features(shape.days):
            if label == "backup" and settings:
                continue
            budget_seconds = _FIXED_BUDGET_SECONDS + covers_project * shape.attempt_count * _ATTEMPT_BUDGET_SECONDS
            try:
                with enforce_timeout(budget_seconds * _MAX_GAP):
                    seconds = time_call(INTERFACES[interface], service, label.split()[0], arguments, options)
                if leaves_all_ok:
                    assert_equal(
                        "signals not OK", query_scalar(tidegate, "SELECT count(*) FROM signals WHERE status != 'OK'"), 0
                    )
            except UnsupportedOperation:
                continue
            except Exception as error:
                print_progress(f"  {label} FAILED: {error!r}")
                yield label, math.inf, budget_seconds
                return
            yield label, seconds, budget_seconds


def main(only, scale, backends, interfaces, top):
    results = defaultdict(dict)
    for backend in backends or BACKENDS:
        with BACKENDS[backend]() as make_settings:
            for name, interface, size in product(only or SHAPES, interfaces or INTERFACES, ("small", "large")):
                build, small, large = SHAPES[name]
                count = compute_scaled_size(small if size == "small" else large, scale)
                print_progress(f"{backend}, {interface}, {name}({count:,})")
                for label, seconds, budget_seconds in time_features(build(count), interface, make_settings()):
                    results[label, name, interface, backend][size] = seconds, seconds / budget_seconds

    def compute_gap(key):
        return max(gap for _, gap in results[key].values())

    def format_cell(key, size):
        seconds, _ = results[key].get(size, (None, None))
        return "" if seconds is None else "FAILED" if seconds == math.inf else format_number(seconds * 1000)

    print_table(
        ["operation", "shape", "interface", "back end", "small, ms", "large, ms", "gap"],
        [
            [*key, format_cell(key, "small"), format_cell(key, "large"), f"{format_number(compute_gap(key))}x"]
            for key in sorted(results, key=compute_gap, reverse=True)[:top]
        ],
    )
    if math.inf in map(compute_gap, results):
        raise SystemExit("some operations failed; their errors are above the table")
