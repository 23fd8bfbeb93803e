"""The processes of a chaos run, and the faults that are injected into them."""

import signal
import time
from contextlib import nullcontext, suppress
from functools import partial

import psutil
from kombu.exceptions import OperationalError

from tidegate.scheduler.executors.celery.celery_app import TASK, Broker, build_queue_name

WORKER_LEASE = "6s"
_LEASE_EXPIRY_SECONDS = 10.0  # longer than a worker's lease, and than a scheduler's on PostgreSQL


class Service:
    """A long-running `tidegate` command that is restarted after each exit."""

    def __init__(self, project, network, *arguments):
        self._project, self._arguments = project, arguments
        self.host = network and network.add_host()
        self.environment = {}
        self.faulted_until = 0.0
        self.start()

    def start(self):
        with self.host.enter_namespace() if self.host else nullcontext():
            self.process = self._project.spawn_command(*self._arguments, env=self.environment)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart_after_connection_failure(self):
        """Restart the command, as a supervisor would, if it exited because the database was unreachable."""
        if self.process.poll() == 1 and self.process.log.read_text().startswith("error: cannot use the database"):
            self.start()

    def is_healthy(self):
        return time.monotonic() > self.faulted_until and self.process.poll() is None


class FaultInjector:
    """Injects process, server and network faults. Each fault method returns whether it found a target."""

    def __init__(self, project, random, postgres, redis, network):
        self._project, self._random, self._postgres, self._redis = project, random, postgres, redis
        self._network = network
        self._repairs = []
        self.quiet_until = 0.0
        self.schedulers = [Service(project, network, "serve", "--no-web") for _ in range(2)]
        worker = ("worker", "--concurrency", 4, "--lease", WORKER_LEASE)
        self.workers = [Service(project, network, *worker) for _ in range(3 if redis else 0)]
        self.fault_methods = [self.kill_scheduler, self.freeze_scheduler, self.kill_runner, self.freeze_runner]
        self.fault_methods += [self.restart_postgres] if postgres else []
        self.fault_methods += (
            [self.kill_worker, self.freeze_worker, self.restart_redis, self.send_duplicate_messages] if redis else []
        )
        partitions = [self.partition_scheduler, self.partition_worker, self.partition_database, self.partition_broker]
        self.fault_methods += partitions if network else []

    def kill_scheduler(self):
        """Kill the leader, or sometimes both schedulers so that there is no standby."""
        targets = [self._find_leader()] if self._random.random() < 0.7 else self.schedulers
        results = [
            self._kill_service(target, self._random.uniform(0, 0.5)) for target in targets if target.is_healthy()
        ]
        return any(results)

    def freeze_scheduler(self):
        # On SQLite no standby may take over from a frozen leader, so a long freeze would show nothing more.
        return self._find_leader().is_healthy() and self._freeze_service(
            self._find_leader(), self._sample_pause(may_exceed_lease=bool(self._postgres))
        )

    def kill_worker(self):
        return bool(worker := self._select_healthy_worker()) and self._kill_service(worker, self._sample_worker_pause())

    def freeze_worker(self):
        return bool(worker := self._select_healthy_worker()) and self._freeze_service(
            worker, self._sample_worker_pause()
        )

    def kill_runner(self):
        return bool(self._send_runner_signal(signal.SIGKILL, 0))

    def freeze_runner(self):
        pause_seconds = self._sample_pause(may_exceed_lease=False)
        if runner := self._send_runner_signal(signal.SIGSTOP, pause_seconds):
            self._schedule_repair(pause_seconds, lambda: _send_signal(runner, signal.SIGCONT))
        return bool(runner)

    def restart_postgres(self):
        self._postgres.restart(crash=self._random.random() < 0.5)
        return True

    def restart_redis(self):
        self._redis.stop(crash=True)
        self._schedule_repair(self._sample_pause(may_exceed_lease=False), self._redis.start)
        return True

    def send_duplicate_messages(self):
        """Send a second broker message for each unfinished attempt."""
        with self._project.open_api() as api, api.project.get_store().open_autocommit_session() as session:
            deployment_id = api.project.get_store().ensure_id()
            queues = session.remote_attempts.get_queues_by_key()
        with suppress(OperationalError), Broker(self._redis.url) as broker, broker.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            for key, queue in queues.items():
                broker.send_task(
                    TASK, [key], queue=build_queue_name(deployment_id, queue), connection=connection, ignore_result=True
                )
            return bool(queues)
        return False

    def partition_scheduler(self):
        """Block the leader from the database for longer than its lease, and sometimes from the broker."""
        servers = self._random.choice([[self._postgres], [self._postgres, self._redis]])
        if not (leader := self._find_leader()).is_healthy():
            return False
        self.quiet_until = time.monotonic() + _LEASE_EXPIRY_SECONDS
        return self._partition([leader], servers, _LEASE_EXPIRY_SECONDS)

    def partition_worker(self):
        """Block a busy worker from the database for longer than its lease, and sometimes from the broker."""
        servers = self._random.choice([[self._postgres], [self._postgres, self._redis]])
        busy_pids = {parent_pid for _, parent_pid in self._iter_busy_runners()}
        if not (
            workers := [worker for worker in self.workers if worker.is_healthy() and worker.process.pid in busy_pids]
        ):
            return False
        self.quiet_until = time.monotonic() + _LEASE_EXPIRY_SECONDS
        return self._partition([self._random.choice(workers)], servers, _LEASE_EXPIRY_SECONDS)

    def partition_database(self):
        return self._partition(
            self.schedulers + self.workers, [self._postgres], self._sample_pause(may_exceed_lease=True)
        )

    def partition_broker(self):
        services = self._random.choice([self.schedulers, self.workers])
        return self._partition(services, [self._redis], self._sample_pause(may_exceed_lease=True))

    def has_leader(self):
        """Return whether a live scheduler has become the leader."""
        return any(
            scheduler.process.poll() is None and "scheduling" in scheduler.process.log.read_text()
            for scheduler in self.schedulers
        )

    def has_unfinished_steps(self):
        return any(self._iter_busy_runners())

    def revert_faults(self, include_pending=False):
        due = [repair for repair in self._repairs if include_pending or repair[0] <= time.monotonic()]
        self._repairs = [repair for repair in self._repairs if repair not in due]
        for _, action in due:
            action()
        for service in self.schedulers + self.workers:
            service.restart_after_connection_failure()

    def _sample_pause(self, may_exceed_lease):
        return (
            _LEASE_EXPIRY_SECONDS if may_exceed_lease and self._random.random() < 0.5 else self._random.uniform(0.2, 2)
        )

    def _sample_worker_pause(self):
        """Return a duration. A new leader restarts lease timers, so other faults are suspended during a long one."""
        pause_seconds = self._sample_pause(may_exceed_lease=True)
        if pause_seconds == _LEASE_EXPIRY_SECONDS:
            self.quiet_until = time.monotonic() + pause_seconds - 2
        return pause_seconds

    def _schedule_repair(self, seconds, action):
        self._repairs.append((time.monotonic() + seconds, action))

    def _find_leader(self):
        """Return the scheduler that most recently logged its leadership."""

        def get_leadership_time(service):
            lines = service.process.log.read_text().splitlines()
            return max((line.split()[0] for line in lines if "scheduling" in line), default="")

        return max(self.schedulers, key=get_leadership_time)

    def _select_healthy_worker(self):
        return self._random.choice([worker for worker in self.workers if worker.is_healthy()] or [None])

    def _kill_service(self, service, pause_seconds):
        service.kill()
        self._schedule_repair(pause_seconds, service.start)
        return True

    def _freeze_service(self, service, pause_seconds):
        service.process.send_signal(signal.SIGSTOP)
        service.faulted_until = time.monotonic() + pause_seconds + 0.5
        self._schedule_repair(pause_seconds, lambda: service.process.send_signal(signal.SIGCONT))
        return True

    def _partition(self, services, servers, duration_seconds):
        """Drop packets. Sometimes only replies are dropped, so that a commit succeeds without acknowledgement."""
        ports, drops_requests = [server.port for server in servers], self._random.random() < 0.6
        for service in services:
            self._network.block_traffic(service.host, ports, requests=drops_requests)
            if self._postgres in servers:
                service.faulted_until = max(service.faulted_until, time.monotonic() + duration_seconds + 0.5)
            self._schedule_repair(duration_seconds, partial(self._network.unblock_traffic, service.host, ports))
        return True

    def _send_runner_signal(self, signal_number, pause_seconds):
        """Signal a busy runner and return it. Its worker must be healthy, or nothing could terminate the step."""
        workers = {worker.process.pid: worker for worker in self.workers if worker.is_healthy()}
        runners = [
            (runner, parent) for runner, parent in self._iter_busy_runners() if parent in workers or not self.workers
        ]
        if not runners:
            return None
        runner, parent = self._random.choice(runners)
        if self.workers:
            workers[parent].faulted_until = time.monotonic() + pause_seconds + 1.5
        _send_signal(runner, signal_number)
        return runner

    def _iter_busy_runners(self):
        for path in sorted((self._project.directory / ".tidegate").rglob("*.record")):
            with suppress(OSError, psutil.Error):
                if b" running " in (record := path.read_bytes()):
                    runner = psutil.Process(int(record.split()[1]))
                    if str(self._project.directory) in runner.cmdline():
                        yield runner, runner.ppid()


def _send_signal(process, signal_number):
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal_number)
