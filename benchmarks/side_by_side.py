"""Tidegate beside its peers. benchmarks/sides says what is timed."""

import json
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from statistics import median
from typing import NamedTuple

from benchmarks.harness import ROOT, SLOTS, compute_scaled_size, format_number, print_progress, print_table

PEERS_PYTHON = ROOT / ".venv-peers" / "bin" / "python"


class Side(NamedTuple):
    label: str
    module: str
    options: tuple = ()
    is_peer: bool = True  # a durable peer, so the goal is set against the fastest of these
    scale: float = 1.0


FLOOR = Side("bare commit and pipe", "floor", is_peer=False)


class Workload(NamedTuple):
    size: int
    counts: str
    unit: str
    goal: float  # times as fast as the fastest durable peer
    peers: list
    floors: tuple = (FLOOR,)
    needs_servers: bool = False


def build_dbos_side(threads):
    return Side(f"DBOS, {threads} thread{'s' * (threads > 1)}", "dbos", (("workers", threads),))


def build_luigi_side(workers):
    return Side(f"Luigi, synced markers, {workers} worker{'s' * (workers > 1)}", "luigi", (("workers", workers),))


TIDEGATE = Side("Tidegate", "tidegate", is_peer=False)
BARE_FORKS = (
    Side("bare fork, import and normal exit", "bare_fork", is_peer=False),
    Side("bare fork, import and os._exit", "bare_fork", (("exit_kind", "immediate"),), is_peer=False),
)
DBOS = Side("DBOS", "dbos")
LUIGIS = [
    build_luigi_side(1),
    Side("Luigi, synced targets, 1 worker", "luigi", (("targets", "synced"),)),
    Side("Luigi as it ships, unsynced", "luigi", (("targets", "unsynced"),), is_peer=False),
]
PGQUEUERS = [
    Side(f"pgqueuer, claiming {SLOTS}", "pgqueuer"),
    Side("pgqueuer, claiming 100 ahead", "pgqueuer", (("claim_limit", 100),)),
]
PROCRASTINATE = Side("procrastinate", "procrastinate")
DAGSTER = Side("Dagster", "dagster", scale=0.005)

WORKLOADS = {
    "isolated_chain": Workload(2000, "steps", "steps/s", 3.5, [build_luigi_side(2)], BARE_FORKS),
    "isolated_backfill": Workload(
        90, "days", "instances/s", 4, [build_luigi_side(2), build_luigi_side(SLOTS)], BARE_FORKS
    ),
    "chain": Workload(5000, "steps", "steps/s", 4, [DBOS]),
    "backfill": Workload(
        365, "days", "instances/s", 10, [build_dbos_side(1), build_dbos_side(SLOTS), *LUIGIS, DAGSTER]
    ),
    "shell": Workload(
        90, "days", "instances/s", 4, [*map(build_dbos_side, (1, 2, SLOTS)), *map(build_luigi_side, (1, SLOTS))]
    ),
    "handoff": Workload(2000, "instances", "ms", 4, [DBOS]),
    "fires": Workload(1000, "jobs", "ms", 2, [Side("APScheduler", "apscheduler")]),
    "workers": Workload(5000, "calls", "calls/s", 1, [*PGQUEUERS, PROCRASTINATE], (), needs_servers=True),
    "worker_series": Workload(5000, "calls", "calls/s", 2, [PROCRASTINATE], (), needs_servers=True),
}


@contextmanager
def start_servers():
    """Yield the options that name new servers. There is one database for the warm-up, and one for the trial."""
    from tests.servers import PostgresServer, RedisServer

    with PostgresServer() as postgres, RedisServer() as redis:
        yield {"databases": [postgres.create_database(), postgres.create_database()], "broker": redis.url}


def run_trial(name, side, size):
    python = sys.executable if side in (TIDEGATE, *WORKLOADS[name].floors) else PEERS_PYTHON
    with start_servers() if WORKLOADS[name].needs_servers else nullcontext({}) as servers:
        options = json.dumps(dict(side.options) | servers)
        arguments = [python, "-m", "benchmarks.trial", side.module, name, str(size), options]
        completed = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    if completed.returncode:
        sys.exit(f"{completed.stderr}\n{side.label} failed on {name}")
    return float(completed.stdout.split()[-1])


def build_rows(name, results):
    workload = WORKLOADS[name]
    speeds = {side: median(runs) ** (-1 if workload.unit == "ms" else 1) for (side, _), runs in results.items()}
    fastest = max((speed for side, speed in speeds.items() if side.is_peer), default=None)
    for (side, size), runs in results.items():
        ratio = goal = ""
        if fastest:
            ratio = f"{format_number(speeds[side] / fastest)}x"
            if side == TIDEGATE:
                goal = f"{workload.goal}x, {'met' if speeds[side] / fastest >= workload.goal else 'MISSED'}"
        median_cell, range_cell = (
            f"{format_number(median(runs))} {workload.unit}",
            f"{format_number(min(runs))} to {format_number(max(runs))}",
        )
        yield [f"{name}, {size:,} {workload.counts}", side.label, median_cell, range_cell, ratio, goal]


def main(only, scale, rounds, no_peers):
    if not (no_peers or PEERS_PYTHON.exists()):
        sys.exit("the peers are not installed; run `make bench`, or add --no-peers")
    results = defaultdict(lambda: defaultdict(list))
    for round_index in range(rounds):
        for name in only or WORKLOADS:
            workload = WORKLOADS[name]
            sides = [TIDEGATE, *([] if no_peers else workload.peers), *workload.floors]
            for side in reversed(sides) if round_index % 2 else sides:
                size = compute_scaled_size(workload.size, scale * side.scale, minimum=2)
                result = run_trial(name, side, size)
                results[name][side, size].append(result)
                print_progress(
                    f"round {round_index + 1}: {name}, {side.label}: {format_number(result)} {workload.unit}"
                )
    print_table(
        ["workload", "system", f"median of {rounds}", "range", "speed over the fastest durable peer", "goal"],
        [row for name, workload_results in results.items() for row in build_rows(name, workload_results)],
    )
