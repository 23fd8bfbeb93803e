"""pgqueuer with asyncpg on uvloop, and its `durable` tables. Its handlers run in the worker's own event loop.

Timed: one batched enqueue, and the worker's run until the queue is drained and every result is stored.
"""

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from benchmarks.harness import SLOTS, assert_equal


def measure_workers(count, stopwatch, databases, broker, claim_limit=SLOTS):
    """At most `claim_limit` jobs are claimed at once. After a crash it runs them again, whether or not they started."""

    async def run_jobs(url):
        connection = await asyncpg.connect(url)
        queries = Queries(AsyncpgDriver(connection))
        await queries.install()
        manager = QueueManager(queries)

        @manager.entrypoint("noop")
        async def run_noop(job):
            pass

        with stopwatch:
            await queries.enqueue(["noop"] * count, [None] * count, [0] * count)
            batch_size = claim_limit // 2  # the largest that it accepts
            await manager.run(batch_size=batch_size, max_concurrent_tasks=claim_limit, mode=QueueExecutionMode.drain)
        query = "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'"
        assert_equal("jobs recorded", await connection.fetchval(query), count)
        await connection.close()

    uvloop.run(run_jobs(databases.pop()))
    return count / stopwatch.seconds
