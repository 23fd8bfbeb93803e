"""DBOS on SQLite, in WAL mode with a full sync. Workflows are called directly, with no queue, in this process.

An instance is a workflow that does the work in its own body: a step inside it would cost DBOS a third commit.
Timed: the workflow calls, which return once their results are committed. `DBOS.launch` creates the store, so it is out.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from dbos import DBOS, SetWorkflowID

from benchmarks import steps as work
from benchmarks.harness import INSTANCES_PER_DAY, assert_equal, compute_median_gap_ms, create_durable_url

_no_op_step = DBOS.step()(work.noop)
_no_op, _run_shell_true, _record_timestamps = (
    DBOS.workflow()(function) for function in (work.noop, work.run_shell_true, work.record_timestamps)
)


@DBOS.workflow()
def _run_chain(steps):
    for _ in range(steps):
        _no_op_step()


@contextmanager
def _launch_dbos(workflows):
    DBOS(config={"name": "bench", "system_database_url": create_durable_url("dbos.db"), "log_level": "WARNING"})
    DBOS.launch()
    try:
        yield
        assert_equal("workflows recorded", len(DBOS.list_workflows(status="SUCCESS")), workflows)
    finally:
        DBOS.destroy()


def measure_chain(steps, stopwatch):
    with _launch_dbos(workflows=1):
        with stopwatch, SetWorkflowID("chain"):
            _run_chain(steps)
        assert_equal("steps recorded", len(DBOS.list_workflow_steps("chain")), steps)
    return steps / stopwatch.seconds


def measure_backfill(days, stopwatch, workers=1, workflow=_no_op):
    """Each thread takes a day at a time and calls its instances in order, so no dependency is ever looked up."""

    def run_day(day):
        for name in (*(f"{job}-{hour}" for hour in range(24) for job in ("raw", "clean")), "daily"):
            with SetWorkflowID(f"{day}-{name}"):
                workflow()

    with _launch_dbos(days * INSTANCES_PER_DAY), stopwatch, ThreadPoolExecutor(workers) as pool:
        list(pool.map(run_day, range(days)))
    return days * INSTANCES_PER_DAY / stopwatch.seconds


def measure_shell(days, stopwatch, workers=1):
    return measure_backfill(days, stopwatch, workers, _run_shell_true)


def measure_handoff(count, stopwatch):
    with _launch_dbos(count), stopwatch:
        for index in range(count):
            with SetWorkflowID(f"total-{index}"):
                _record_timestamps()
    return compute_median_gap_ms(count)
