"""Batch formation, splitting and interruption, with the real store and the invariants checked at every commit."""

from math import ceil, log2

import pytest

from tests.engine.job_factories import START, build_job
from tidegate.dependency.rule import DependencyRule
from tidegate.scheduler.executors.attempt_spec import build_attempt_spec
from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.batches import count_runs
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.model.records import RequestSpec
from tidegate.signals.schedule.instance import InstanceRange

HOUR = 3600
FIRST = START // 86400 * 86400 - 5 * 86400 + HOUR  # the instance with index 0, whose window starts at midnight


def build_range(job, first_index, last_index):
    return InstanceRange(job, FIRST + first_index * HOUR, FIRST + last_index * HOUR)


def submit(harness, *spans, action="rerun", **options):
    harness.submit_request(RequestSpec(action, "test", spans, **options))
    settle(harness)


def settle(harness):
    harness.run_iteration()
    while (next_time := harness.engine.get_next_iteration_time()) is not None and next_time <= harness.now + 1:
        harness.now = max(harness.now, next_time + 0.001)
        harness.run_iteration()


def get_indexes(start):
    return [(member.boundary - FIRST) // HOUR for member in start.members or [start.instance]]


def end_attempt(harness, ending):
    start = harness.processes.pop(next(iter(harness.processes)))
    harness.results[start.key] = AttemptResult(start.key, ending, harness.now)
    settle(harness)
    return start


def run_all(harness, bad_indexes=(), job="job", restarts=False):
    """End every attempt, and return the first and last index of each run of `job`. A bad index fails its run."""
    runs = []
    while harness.processes:
        start = next(iter(harness.processes.values()))
        indexes, is_observed = get_indexes(start), start.attempt.job_id == job
        runs += [(indexes[0], indexes[-1])] * is_observed
        end_attempt(harness, "failed" if is_observed and set(indexes) & set(bad_indexes) else "ok")
        if restarts:
            harness.restart_engine()
            settle(harness)
    harness.invariants.check_final_state()
    return runs


def list_indexes(harness, state, job="job"):
    signals = harness.invariants.signals.items()
    return sorted((key[1] - FIRST) // HOUR for key, row in signals if key[0] == job and row["state"] == state)


@pytest.mark.parametrize(
    ("batch", "expected_runs"),
    [("all", [(3, 52)]), (20, [(3, 22), (23, 42), (43, 52)]), ("day", [(3, 23), (24, 47), (48, 52)])],
)
def test_batches_are_as_large_as_the_rule_allows_and_as_planned(create_harness, batch, expected_runs):
    harness = create_harness(build_job("job", batch=batch))
    submit(harness, build_range("job", 3, 52))
    assert run_all(harness) == expected_runs
    assert list_indexes(harness, "ok") == list(range(3, 53))
    assert count_runs(batch, harness.engine.jobs["job"].timeline, [build_range("job", 3, 52)]) == len(expected_runs)


def test_a_batch_has_no_gaps_and_no_batch_runs_instances_alone(create_harness):
    harness = create_harness(build_job("job", batch="all"))
    submit(harness, build_range("job", 0, 2), build_range("job", 4, 5))
    assert run_all(harness) == [(0, 2), (4, 5)]
    submit(harness, build_range("job", 0, 2), no_batch=True)
    assert run_all(harness) == [(0, 0), (1, 1), (2, 2)]


def test_a_catch_up_is_one_batch(create_harness):
    harness = create_harness(build_job("job", batch="all"))
    harness.run_iteration()
    harness.now += 11 * HOUR
    settle(harness)
    assert [last - first + 1 for first, last in run_all(harness)] == [11]


def test_a_batch_waits_for_upstreams_of_its_request_and_stops_at_a_failed_one(create_harness):
    harness = create_harness(build_job("source"), build_job("job", "source", batch="all"))
    submit(harness, build_range("source", 0, 9), build_range("job", 0, 9))
    end_attempt(harness, "ok")
    assert harness.reader.read_executions("job", FIRST, FIRST)[0].reason.endswith("more instances of its batch")
    assert run_all(harness) == [(0, 9)]
    submit(harness, build_range("source", 0, 3), build_range("job", 0, 3))
    for ending in ("ok", "ok", "failed", "ok"):
        end_attempt(harness, ending)
    assert run_all(harness) == [(0, 1), (3, 3)]


@pytest.mark.parametrize("other_batch", [None, "all"])
def test_a_batch_does_not_wait_for_an_upstream_that_needs_its_members(create_harness, other_batch):
    job = build_job("job", DependencyRule("other", over="previous"), batch="all")
    harness = create_harness(job, build_job("other", "job", batch=other_batch, start=FIRST))
    submit(harness, build_range("job", 0, 2), build_range("other", 0, 2))
    assert run_all(harness) == [(0, 0), (1, 1), (2, 2)]


def test_members_that_need_each_other_share_a_run_and_are_not_stale(create_harness):
    harness = create_harness(build_job("job", DependencyRule("job", over="previous"), batch="all"))
    submit(harness, build_range("job", 0, 15))
    assert run_all(harness) == [(0, 15)]
    assert harness.reader.list_directly_stale() == []
    submit(harness, build_range("job", 0, 15))
    assert run_all(harness, [5]) == [(0, 15), (0, 7), (0, 3), (4, 7), (4, 5), (4, 4), (5, 5)]
    assert list_indexes(harness, "open") == list(range(6, 16))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_failed_batch_is_split_breadth_first(create_harness, restarts):
    harness = create_harness(build_job("job", batch="all"))
    submit(harness, build_range("job", 0, 7))
    expected_runs = [(0, 7), (0, 3), (4, 7), (0, 1), (2, 3), (0, 0), (1, 1)]
    assert run_all(harness, [0], restarts=restarts) == expected_runs
    assert list_indexes(harness, "failed") == [0]
    assert list_indexes(harness, "ok") == list(range(1, 8))
    attempts = harness.reader.read_instance_attempts("job", FIRST + HOUR)
    assert [attempt.state for attempt in attempts] == ["failed", "failed", "failed", "ok"]


@pytest.mark.parametrize(("parallel", "restarts"), [(1, False), (1, True), (None, False)])
def test_splitting_stops_at_its_limit_and_resume_continues_it(create_harness, parallel, restarts):
    harness = create_harness(build_job("job", batch="all", parallel=parallel), slots=4)
    bad_indexes = range(0, 32, 2)
    submit(harness, build_range("job", 0, 31))
    assert len(run_all(harness, bad_indexes, restarts=restarts)) == 4 * ceil(log2(32)) + 1
    assert list_indexes(harness, "failed") == list(range(32))
    assert harness.reader.read_executions("job", FIRST, FIRST)[0].reason.startswith("not isolated")
    submit(harness, build_range("job", 0, 31), action="resume")
    assert max(last - first for first, last in run_all(harness, bad_indexes, restarts=restarts)) < 4
    assert list_indexes(harness, "failed") == list(bad_indexes)


def test_retries_apply_to_each_run_with_a_key_that_derives_from_its_members(create_harness):
    harness = create_harness(build_job("job", batch="all", steps=(StepDefinition("main", run="x", retries=1),)))
    submit(harness, build_range("job", 0, 3))
    specs = [build_attempt_spec(end_attempt(harness, "failed")) for _ in range(3)]
    keys = [spec.env["TG_IDEMPOTENCY_KEY"] for spec in specs]
    assert keys[0] == keys[1] != keys[2]
    assert [spec.env["TG_ATTEMPT"] for spec in specs] == ["1", "2", "1"]
    assert len({spec.log for spec in specs}) == 3


def test_a_lost_attempt_does_not_split(create_harness):
    harness = create_harness(build_job("job", batch="all"))
    submit(harness, build_range("job", 0, 3))
    end_attempt(harness, "lost")
    assert run_all(harness) == []
    assert list_indexes(harness, "failed") == [0, 1, 2, 3]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("action", "own_runs"), [("cancel", []), ("rerun", [(2, 2)])])
def test_interrupting_a_member_stops_the_run_and_requeues_the_others(create_harness, action, own_runs, restarts):
    harness = create_harness(build_job("job", batch="all", parallel=None), slots=4)
    submit(harness, build_range("job", 0, 5))
    submit(harness, build_range("job", 2, 2), action=action)
    if restarts:
        harness.restart_engine()
        settle(harness)
    assert harness.stop_requested == harness.processes.keys()
    end_attempt(harness, "ok")  # too late to count
    assert sorted(run_all(harness)) == [(0, 1), *own_runs, (3, 5)]


@pytest.mark.parametrize(("has_digests", "expected_runs"), [(True, [(2, 3)]), (False, [(2, 7)])])
def test_a_repair_batches_only_the_instances_that_must_run(create_harness, has_digests, expected_runs):
    job = build_job("job", "source", DependencyRule("job", over="previous"), batch="all")
    harness = create_harness(build_job("source"), job)

    def run_with_digests():
        runs = []
        while harness.processes:
            start = harness.processes.pop(next(iter(harness.processes)))
            outputs = {f"{member.id}:digest": "constant" for member in start.members if has_digests}
            harness.results[start.key] = AttemptResult(start.key, "ok", harness.now, outputs=outputs)
            runs += [(get_indexes(start)[0], get_indexes(start)[-1])] if start.members else []
            settle(harness)
        return runs

    submit(harness, build_range("source", 0, 7), build_range("job", 0, 7))
    assert run_with_digests() == [(0, 7)]
    submit(harness, build_range("source", 2, 3))
    run_with_digests()
    submit(harness, build_range("job", 2, 7), repair=True)
    assert run_with_digests() == expected_runs
    assert list_indexes(harness, "ok") == list(range(8))
    assert harness.reader.list_directly_stale() == []


@pytest.mark.parametrize("batch", [None, "all"])
def test_a_single_run_before_the_recorded_history_delays_the_instance_that_needs_it(create_harness, batch):
    job = build_job("job", DependencyRule("job", over="previous"), batch=batch)
    harness = create_harness(job, build_job("busy"), slots=1)
    submit(harness, build_range("busy", 0, 0))
    submit(harness, build_range("job", 1, 1))
    submit(harness, build_range("job", 0, 0), action="run")
    assert run_all(harness) == [(0, 0), (1, 1)]
