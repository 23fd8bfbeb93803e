"""Real processes under seeded faults: python -m tests.chaos.run --faults 200

The seed fixes the choice of faults and requests, but not the timing of the processes.
"""

import argparse
import itertools
import logging
import os
import random
import shutil
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace
from sqlalchemy import select

from tests.chaos import job_factories
from tests.chaos.checks import find_invariant_violations
from tests.chaos.faults import FaultInjector
from tests.chaos.history_faults import HistoryFaults
from tests.chaos.less_work_faults import LessWorkFaults
from tests.chaos.network import SERVER_ADDRESS, Network, get_unavailable_reason
from tests.polling import wait_until
from tests.project_fixture import ProjectFixture
from tests.servers import LOOPBACK, PostgresServer, RedisServer
from tidegate import TidegateError
from tidegate.scheduler.store.tables import attempts, executions
from tidegate.signals.signal import format_execute_id

# The first two have local runners. The others have workers, PostgreSQL and Redis, and the last a network of its own.
SETUPS = ("sqlite", "postgres", "celery", "network")
SETTLE_TIMEOUT_SECONDS = 120


@dataclass
class ChaosResult:
    faults: Counter = field(default_factory=Counter)
    counts: Counter = field(default_factory=Counter)
    problems: list = field(default_factory=list)


def run_chaos(setup, directory, fault_count, seed, fault_interval_seconds, fault_names=None):
    """Inject `fault_count` faults, limited to `fault_names` if given, and return a `ChaosResult`."""
    result, due = ChaosResult(), set()
    with ExitStack() as stack:
        network = stack.enter_context(Network()) if setup == "network" else None
        host = SERVER_ADDRESS if network else LOOPBACK
        postgres = stack.enter_context(PostgresServer(host)) if setup != "sqlite" else None
        redis = stack.enter_context(RedisServer(host)) if setup in ("celery", "network") else None
        project = stack.enter_context(closing(ProjectFixture(directory)))
        settings = {"database": postgres and postgres.create_database(), "broker": redis and redis.url}
        jobs_file = job_factories.JobsFile(project, **{key: url for key, url in settings.items() if url})
        rng = random.Random(f"{seed} {setup} faults")
        faults = FaultInjector(project, rng, postgres, redis, network)
        api = stack.enter_context(project.open_api())
        history = HistoryFaults(project, api, jobs_file, faults, rng, postgres)
        less_work = LessWorkFaults(project, api, jobs_file, faults, rng)
        fault_methods = [
            fault_method
            for fault_method in faults.fault_methods + history.fault_methods + less_work.fault_methods
            if fault_names is None or fault_method.__name__ in fault_names
        ]
        assert fault_methods, f"the set-up {setup} has none of the faults {fault_names}"
        wait_until(faults.has_leader, 60)
        start_time = time.time()

        stop_event = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            request_rng = random.Random(f"{seed} {setup} requests")
            requests = pool.submit(
                _submit_requests_until_stopped, api, jobs_file.names, history.request_lock, request_rng, stop_event
            )
            try:
                wait_until(project.read_start_log, 60)
                _inject_faults(faults, fault_methods, fault_count, rng, fault_interval_seconds, result)
            finally:
                stop_event.set()
                project.create_file("finish-early")
                faults.revert_faults(include_pending=True)
            due |= requests.result()

        minutes = range(int(start_time) // 60 + 1, int(time.time()) // 60 + 1)
        ids = [f"{datetime.fromtimestamp(minute * 60, UTC):%Y%m%d%H%M}" for minute in minutes]
        due |= set(itertools.product(("tick", "tock"), ids))
        _verify_outcome(project, api, jobs_file.names, faults, history.forgotten_line_indexes, due, result)
        result.problems += less_work.find_violations()
        for service in faults.schedulers + faults.workers:
            if (status := service.process.poll()) is not None:
                result.problems.append(
                    f"crash: a process exited unexpectedly with status {status}; see {service.process.log}"
                )
        if network:
            result.counts["dropped packets"] = network.count_dropped_packets()
        for log in directory.glob("process-*.log"):
            result.counts["leader terms"] += log.read_text().count("scheduling")
            result.counts["ended leases"] += log.read_text().count("has been silent")
            forbidden = ["Traceback", *(server.password for server in (postgres, redis) if server)]
            if any(word in log.read_text() for word in forbidden):
                result.problems.append(f"output: {log} holds a traceback or a password")
    return result


def _submit_requests_until_stopped(api, names, request_lock, rng, stop_event):
    due = set()
    for request_index in itertools.count():
        with request_lock, suppress(TidegateError):  # refused, or the database is down: no signal is expected
            due.update(job_factories.submit_random_request(api, names, rng, request_index))
        if stop_event.wait(rng.uniform(0.1, 0.7)):
            break
    return due


def _inject_faults(faults, all_fault_methods, count, rng, fault_interval_seconds, result):
    """Inject faults in rounds, each of which uses every fault method once."""
    fault_counts, fault_methods = result.faults, []
    while fault_counts.total() < count:
        fault_methods = fault_methods or rng.sample(all_fault_methods, len(all_fault_methods))
        fault_method = fault_methods.pop()
        try:
            was_injected = fault_method()
        except AssertionError as error:
            result.problems.append(f"{fault_method.__name__}: {error}")
            return
        fault_counts[fault_method.__name__.replace("_", " ")] += was_injected
        next_at = time.monotonic() + (rng.uniform(0.2, 1.8) * fault_interval_seconds if was_injected else 0.2)
        while time.monotonic() < max(next_at, faults.quiet_until):
            faults.revert_faults()
            time.sleep(0.05)


def _verify_outcome(project, api, names, faults, forgotten_line_indexes, due, result):
    deadline = time.monotonic() + SETTLE_TIMEOUT_SECONDS
    while True:
        faults.revert_faults()
        signals = [
            replace(signal, job=job, execute_id=job_factories.strip_renames(signal.execute_id))
            for job, name in names.items()
            for signal in api.status(name)
        ]
        finished = {(signal.job, signal.instance) for signal in signals if signal.status != "INITED"}
        if (due <= finished and len(finished) == len(signals)) or time.monotonic() > deadline:
            break
        time.sleep(0.5)
    start_log = [line for index, line in enumerate(project.read_start_log()) if index not in forgotten_line_indexes]
    with api.project.get_store().driver.open_transaction() as connection:
        recorded = connection.execute(select(executions)).all()
        attempt_states = connection.scalars(select(attempts.c.state)).all()
    execution_numbers = {
        format_execute_id(job_factories.strip_renames(row.job_id), row.instance_id, row.number): row.number
        for row in recorded
    }
    result.problems += find_invariant_violations(start_log, signals, due, execution_numbers)
    result.counts.update(
        windows=len(signals),
        fires=sum(signal.kind == "schedule" for signal in signals),
        executions=len(recorded),
        superseded=sum(row.state == "superseded" for row in recorded),
        starts=sum(line.startswith("start") for line in start_log),
        lost=attempt_states.count("lost"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="in all, shared between the set-ups")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--interval", type=float, default=2.0, help="mean seconds between the faults of a set-up")
    parser.add_argument("--setup", choices=SETUPS, action="append", help="default: all, side by side")
    parser.add_argument("--fault", action="append", help="only this kind, such as restore_backup; default: all")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("TIDEGATE_")]:
        del os.environ[name]  # they would point the run at a real project
    logging.getLogger("tidegate").addHandler(logging.NullHandler())  # with no service up, a request leads from here
    setups = options.setup or list(SETUPS)
    if "network" in setups and (reason := get_unavailable_reason()):
        if options.setup:
            parser.error(reason)
        print(f"network: skipped, since {reason}")
        setups.remove("network")
    root = Path(tempfile.mkdtemp(prefix="tidegate-chaos-")).resolve()

    def run_setup(setup):
        (root / setup).mkdir()
        fault_count = -(-options.faults // len(setups))
        return run_chaos(setup, root / setup, fault_count, options.seed, options.interval, options.fault)

    with ThreadPoolExecutor(len(setups)) as pool:
        results = dict(zip(setups, pool.map(run_setup, setups), strict=True))
    for setup, result in results.items():
        print(f"{setup}: {result.faults.total()} faults, {len(result.problems)} problems")
        for counter in (result.faults, result.counts):
            print("  " + ", ".join(f"{name} {count}" for name, count in sorted(counter.items())))
        for problem in result.problems:
            print(f"  {problem}")
    if any(result.problems for result in results.values()):
        raise SystemExit(f"the start logs and logs are in {root}")
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
