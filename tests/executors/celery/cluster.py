"""A project with a broker and real workers."""

import redis
from sqlalchemy import select

from tests.polling import wait_until

DAY = "20260301"
# Records its attempt and its worker in the start log, and blocks until the file `go` exists.
BLOCKING_WORKER_STEP = 'echo "$TG_INSTANCE $TG_ATTEMPT $$ $WORKER" >> ledger; until [ -e go ]; do sleep 0.05; done'


def build_daily_job(run, **keys):
    return {"period": "day", "parallel": True, "run": run, **keys}


class Cluster:
    def __init__(self, project, redis_url):
        self.project = project
        self.redis = redis.Redis.from_url(redis_url)

    def start_workers(self, *names, options=()):
        """Start a worker for each of `names`, which its steps read from $WORKER, and return the processes."""
        processes = [self.project.spawn_command("worker", *options, env={"WORKER": name}) for name in names]
        for process in processes:
            wait_until(lambda process=process: "at once" in process.log.read_text() or process.poll() is not None)
            assert process.poll() is None, process.log.read_text()
        return processes

    def start_worker(self, *options, name="one"):
        return self.start_workers(name, options=options)[0]

    def read_rows(self, table):
        with self.project.open_api() as api, api.project.get_store().driver.open_transaction() as connection:
            return connection.execute(select(table)).all()

    def read_messages(self):
        return [message for key in self.redis.keys("tidegate.*") for message in self.redis.lrange(key, 0, -1)]

    def wait_for_starts(self, count):
        """Wait for `count` starts of `BLOCKING_WORKER_STEP`, and return their instance, attempt, PID and worker."""
        wait_until(lambda: len(self.project.read_start_log()) >= count)
        return [
            (day, int(attempt), int(pid), *worker)
            for day, attempt, pid, *worker in map(str.split, self.project.read_start_log())
        ]

    def wait_for_state(self, state, job="job"):
        wait_until(lambda: set(self.project.get_states(job).values()) == {state})
