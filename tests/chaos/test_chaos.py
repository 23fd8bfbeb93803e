from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.chaos.checks import find_invariant_violations
from tests.chaos.network import get_unavailable_reason
from tests.chaos.run import run_chaos

PROCESS_FAULTS = [f"{verb}_{noun}" for verb in ("kill", "freeze") for noun in ("scheduler", "runner", "worker")]
SERVER_FAULTS = ["restart_postgres", "restart_redis", "send_duplicate_messages"]
HISTORY_FAULTS = [
    "rename_job",
    "edit_dependency",
    "change_zone_rules",
    "set_clock_ahead",
    "restore_backup",
    "run_second_project",
]
LESS_WORK_FAULTS = [
    "crash_during_split",
    "supersede_batch_member",
    "crash_during_repair",
    "change_version",
    "recheck_late_data",
]


@pytest.mark.usefixtures("postgres_server", "redis_server")  # to skip where they are not installed
def test_the_guarantees_hold_through_a_few_faults(tmp_path_factory):
    directories = {setup: tmp_path_factory.mktemp(setup).resolve() for setup in ("sqlite", "celery")}
    options = {
        "fault_count": 8,
        "seed": 1,
        "fault_interval_seconds": 0.8,
        "fault_names": PROCESS_FAULTS + SERVER_FAULTS,
    }
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda setup: run_chaos(setup, directories[setup], **options), directories))
    assert [result.problems for result in results] == [[], []]
    assert all(result.counts["starts"] for result in results)


@pytest.mark.usefixtures("postgres_server", "redis_server")
def test_the_guarantees_hold_through_network_partitions(tmp_path):
    if reason := get_unavailable_reason():
        pytest.skip(reason)
    fault_names = ["partition_scheduler", "partition_worker"]
    result = run_chaos(
        "network", tmp_path.resolve(), fault_count=2, seed=1, fault_interval_seconds=0.8, fault_names=fault_names
    )
    assert result.problems == []
    assert result.counts["dropped packets"] > 0
    assert result.counts["leader terms"] >= 2
    assert result.counts["ended leases"] >= 1


def test_the_history_survives_operating_mistakes(tmp_path):
    result = run_chaos(
        "sqlite",
        tmp_path.resolve(),
        len(HISTORY_FAULTS),
        seed=1,
        fault_interval_seconds=0.1,
        fault_names=HISTORY_FAULTS,
    )
    assert result.problems == []
    assert len(result.faults) == len(HISTORY_FAULTS)


def test_batches_and_repairs_give_the_results_of_a_rebuild_through_crashes(tmp_path):
    result = run_chaos(
        "sqlite",
        tmp_path.resolve(),
        len(LESS_WORK_FAULTS),
        seed=1,
        fault_interval_seconds=0.1,
        fault_names=LESS_WORK_FAULTS,
    )
    assert result.problems == []
    assert len(result.faults) == len(LESS_WORK_FAULTS)


def format_log_line(event, job, execution, step="main", attempt=1, pid=1, instance="20200101"):
    return f"{event} {job} {instance} {execution} rerun {step} {attempt} {pid} 0"


def build_signal(state, status):
    return SimpleNamespace(job="long", instance="20200101", execute_id="e1", state=state, status=status)


@pytest.mark.parametrize(
    ("start_log", "signals", "problem"),
    [
        ([], [], "has no signal"),
        ([], [build_signal("waiting", "INITED")], "is left waiting"),
        ([format_log_line("start", "long", "e1")], [build_signal("ok", "OK")], "not all its steps"),
        (
            [
                format_log_line("start", "long", "e1"),
                format_log_line("start", "long", "e2"),
                format_log_line("alive", "long", "e1"),
            ],
            [],
            "overlap",
        ),
        ([format_log_line("end", "up", "e1", "d"), format_log_line("start", "down", "e2")], [], "before its upstream"),
        ([format_log_line("start", "up", "e1", "d")], [], "before the steps"),
        ([format_log_line("start", "tick", "e1", instance="202001010000")], [], "before it was due"),
        ([format_log_line("start", "long", "e3")], [], "no record"),
        (
            [format_log_line("start", "once", "e1", "a"), format_log_line("start", "once", "e1", "a", attempt=2)],
            [],
            "second start",
        ),
        ([format_log_line("start", "long", "e1"), format_log_line("start", "long", "e1", pid=2)], [], "second start"),
    ],
)
def test_the_checks_detect_each_violation(start_log, signals, problem):
    violations = find_invariant_violations(start_log, signals, {("long", "20200101")}, {"e1": 1, "e2": 2})
    assert any(problem in violation for violation in violations)
