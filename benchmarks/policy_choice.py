"""The cost of one dispatch decision with 100 ready instances and with 100,000.

Run with `python -m benchmarks.policy_choice`. A cycle is one dequeue, release, finish and enqueue.
"""

import time

from tidegate.scheduler.dispatch.dispatcher import Dispatcher
from tidegate.scheduler.dispatch.queue_entry import QueueEntry

SIZES = (100, 100_000)
CYCLES = 1000
ROUNDS = 25


def enqueue_backfill(dispatcher, size, jobs=3):
    for index in range(size):
        dispatcher.enqueue_entry(QueueEntry(None, f"job{index % jobs}", "rerun", 1, index, 0), None, 0.0)


def enqueue_one_job(dispatcher, size):
    enqueue_backfill(dispatcher, size, jobs=1)


def enqueue_serial_backfill(dispatcher, size):
    for job in range(3):
        dispatcher.configure_job(f"job{job}", 1, None)
    enqueue_backfill(dispatcher, size)


def enqueue_many_jobs(dispatcher, size):
    """Enqueue ten instances for each job, which is 10,000 jobs at the larger size, with ten priorities."""
    jobs = size // 10
    for index in range(size):
        dispatcher.enqueue_entry(QueueEntry(None, f"job{index % jobs}", "schedule", 0, index, index % 10), None, 0.0)


def enqueue_behind_full_pool(dispatcher, size):
    dispatcher.reserve_slot(QueueEntry(None, "holder", "schedule", 0, 0, 0), "warehouse")
    for index in range(size):
        dispatcher.enqueue_entry(QueueEntry(None, f"blocked{index // 10}", "schedule", 0, index, 9), "warehouse", 0.0)
    enqueue_backfill(dispatcher, 100)


def enqueue_behind_serial_job(dispatcher, size):
    dispatcher.configure_job("serial", 1, None)
    dispatcher.reserve_slot(QueueEntry(None, "serial", "schedule", 0, 0, 0), None)
    for index in range(size):
        dispatcher.enqueue_entry(QueueEntry(None, "serial", "schedule", 0, index, 9), None, 0.0)
    enqueue_backfill(dispatcher, 100)


def measure_cycle_microseconds(enqueue_scenario, size):
    """Return the best of `ROUNDS` timings, since other load on the machine only adds time."""
    dispatcher = Dispatcher()
    dispatcher.configure_limits(8, {"warehouse": 1}, {}, keep_one_free=True, quantum=60)
    enqueue_scenario(dispatcher, size)
    best = float("inf")
    for _ in range(ROUNDS):
        start = time.process_time()
        for _ in range(CYCLES):
            entry = dispatcher.dequeue_next_entry(1.0)
            dispatcher.release_slot(entry, None, 0.001)
            dispatcher.finish_entry(entry)
            entry.order += size
            dispatcher.enqueue_entry(entry, None, 1.0)
        best = min(best, time.process_time() - start)
    return round(best / CYCLES * 1e6, 1)


def run_benchmark() -> dict:
    """Return microseconds per cycle, by scenario and then by the number of ready instances."""
    scenarios = (
        enqueue_backfill,
        enqueue_one_job,
        enqueue_serial_backfill,
        enqueue_many_jobs,
        enqueue_behind_full_pool,
        enqueue_behind_serial_job,
    )
    return {
        enqueue_scenario.__name__.removeprefix("enqueue_"): {
            size: measure_cycle_microseconds(enqueue_scenario, size) for size in SIZES
        }
        for enqueue_scenario in scenarios
    }


if __name__ == "__main__":
    print(f"{'microseconds a cycle':<22}" + "".join(f"{size:>10,}" for size in SIZES))
    for name, costs in run_benchmark().items():
        print(f"{name:<22}" + "".join(f"{cost:>10}" for cost in costs.values()))
