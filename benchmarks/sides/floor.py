"""A bare commit and pipe: what is left with no scheduler at all.

One synced commit holds the results that have arrived and the starts that follow; then a byte down a pipe starts each
step in a forked worker. Timed: that loop. Forking the workers is out.
"""

import os
import time

from benchmarks import steps as work
from benchmarks.harness import (
    INSTANCES_PER_DAY,
    SLOTS,
    assert_equal,
    compute_last_start_ms,
    compute_median_gap_ms,
    open_durable_sqlite,
)


def _fork_worker(slot, step, results):
    command_reader, command_writer = os.pipe()
    if pid := os.fork():
        return pid, command_writer
    try:
        while os.read(command_reader, 1) == b"+":
            step()
            os.write(results, bytes([slot]))
    finally:
        os._exit(0)


def _run_loop(count, slots, step, stopwatch):
    """Run `count` steps on `slots` workers, and return the loop's start time."""
    results, report = os.pipe()
    workers = [_fork_worker(slot, step, report) for slot in range(slots)]
    store = open_durable_sqlite("floor.db")
    store.execute("CREATE TABLE attempts (id INTEGER PRIMARY KEY, done)")
    free, running, started = range(slots), {}, 0
    with stopwatch:
        start_time = time.time()
        while True:
            ended = [(running.pop(slot), True) for slot in free if slot in running]
            starts = dict(zip(free, range(started, count), strict=False))
            store.execute("BEGIN IMMEDIATE")
            store.executemany("REPLACE INTO attempts VALUES (?, ?)", ended + [(id, False) for id in starts.values()])
            store.execute("COMMIT")
            for slot in starts:
                os.write(workers[slot][1], b"+")
            running |= starts
            started += len(starts)
            if not running:
                break
            free = os.read(results, slots)
    for pid, command_writer in workers:
        os.write(command_writer, b".")
        os.waitpid(pid, 0)
    assert_equal("attempts recorded", store.execute("SELECT sum(done) FROM attempts").fetchone(), (count,))
    return start_time


def measure_chain(steps, stopwatch):
    _run_loop(steps, 1, work.noop, stopwatch)
    return steps / stopwatch.seconds


def measure_backfill(days, stopwatch, step=work.noop):
    _run_loop(days * INSTANCES_PER_DAY, SLOTS, step, stopwatch)
    return days * INSTANCES_PER_DAY / stopwatch.seconds


def measure_shell(days, stopwatch):
    return measure_backfill(days, stopwatch, work.run_shell_true)


def measure_handoff(count, stopwatch):
    _run_loop(count, 1, work.record_timestamps, stopwatch)
    return compute_median_gap_ms(count)


def measure_fires(jobs, stopwatch):
    return compute_last_start_ms(_run_loop(jobs, SLOTS, work.record_timestamps, stopwatch), jobs)
