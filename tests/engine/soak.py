"""`python -m tests.engine.soak SEEDS [FIRST]`: many seeds of the simulation, on every core."""

import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.engine.events import generate_events
from tests.engine.model_harness import ModelHarness, open_store
from tidegate.scheduler.store.sqlite.database import SqliteDatabase

EVENT_COUNT = 50


def run_seeds(database, seeds):
    """Yield each seed, its commit count, and the traceback of its failure or None."""
    with open_store(database) as store:
        for seed in seeds:
            harness = ModelHarness(store, seed)
            try:
                harness.run_events(generate_events(harness, EVENT_COUNT))
            except Exception:
                yield seed, harness.invariants.commit_count, traceback.format_exc(limit=-3)
            else:
                yield seed, harness.invariants.commit_count, None


def _run_seeds_in_temporary_store(seeds):
    with tempfile.TemporaryDirectory() as directory:
        return list(run_seeds(SqliteDatabase(Path(directory, "soak.db"), create=True), seeds))


def main(seed_count, first_seed=0):
    started_at, core_count = time.monotonic(), os.cpu_count()
    with ProcessPoolExecutor(core_count) as pool:
        partitions = pool.map(
            _run_seeds_in_temporary_store,
            [range(first_seed + core, first_seed + seed_count, core_count) for core in range(core_count)],
        )
        results = sorted(result for partition in partitions for result in partition)
    failures = [(seed, error) for seed, _, error in results if error]
    for seed, error in failures[:5]:
        print(f"seed {seed}\n{error}")
    commit_count = sum(result[1] for result in results)
    failed_seeds, seconds = [seed for seed, _ in failures], time.monotonic() - started_at
    print(f"{seed_count} seeds, {commit_count} commits, {seconds:.0f} s; failed: {failed_seeds}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
