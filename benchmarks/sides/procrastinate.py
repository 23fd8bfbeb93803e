"""procrastinate with its psycopg connector. Its tasks are coroutines, which run in the worker's own event loop.

Timed: one batched defer, and the worker's run until the queue is drained.
"""

import uvloop
from procrastinate import App, PsycopgConnector

from benchmarks.harness import SLOTS, assert_equal


def measure_workers(count, stopwatch, databases, broker, concurrency=SLOTS):
    app = App(connector=PsycopgConnector(conninfo=databases.pop()))

    @app.task(name="noop")
    async def run_noop():
        pass

    async def run_jobs():
        async with app.open_async():
            await app.schema_manager.apply_schema_async()
            with stopwatch:
                await run_noop.batch_defer_async(*[{}] * count)
                await app.run_worker_async(concurrency=concurrency, wait=False, install_signal_handlers=False)
            assert_equal("jobs recorded", len(list(await app.job_manager.list_jobs_async(status="succeeded"))), count)

    uvloop.run(run_jobs())
    return count / stopwatch.seconds


def measure_worker_series(count, stopwatch, databases, broker):
    return measure_workers(count, stopwatch, databases, broker, concurrency=1)
