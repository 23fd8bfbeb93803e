"""`why`, the overview and the engine agree on what each instance waits for."""

import random
from collections import Counter
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tests.engine.events.requests import SetPaused, Submit
from tests.engine.job_factories import build_definitions, build_job
from tests.engine.model_harness import ModelHarness, open_store
from tidegate.dependency.rule import DependencyRule, WaitTimeout
from tidegate.dependency.rule_syntax import parse_over
from tidegate.scheduler.model.definitions import Settings
from tidegate.scheduler.model.records import RequestSpec
from tidegate.scheduler.queries.issues import find_issues
from tidegate.scheduler.queries.root_causes import explain_instance
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.signals.schedule.instance import InstanceRange

HOUR = 3600


def generate_rule(rng, upstream):
    return DependencyRule(
        upstream,
        over=parse_over("-2h..0h") if rng.random() < 0.5 else None,
        hours=tuple(sorted(rng.sample(range(24), 14))) if rng.random() < 0.25 else None,
        need=rng.choice([None, 1, 2]),
        cutoff=WaitTimeout(rng.choice([0, 1.5 * HOUR]), rng.choice(["run", "run", "fail"]))
        if rng.random() < 0.3
        else None,
    )


def generate_harness(store, seed):
    """Return a harness with a random project, in which nothing more can start after some hours of random events."""
    rng, jobs = random.Random(seed), {}
    for name in "abcd":
        if name in "ab" and rng.random() < 0.3:
            jobs[name] = build_job(name, external=True, steps=())
        else:
            rules = [generate_rule(rng, upstream) for upstream in jobs if rng.random() < 0.6]
            jobs[name] = build_job(
                name, *rules, cron="0 * * * *" if name in "ab" else rng.choice(["0 * * * *", "0 */3 * * *"])
            )
    harness = ModelHarness(store, seed, build_definitions(jobs, Settings(4)))
    harness.invariants = Mock()  # they expect a signal for every fire, which an external job does not get
    harness.failure_rate = 0.3
    harness.run_iteration()
    for _ in range(6):
        harness.now += HOUR
        for kind in rng.choices([Submit, SetPaused], [3, 1], k=rng.randrange(2)):
            kind.generate(harness).apply(harness)
        harness.run_until_drained()
    return harness


def build_project(harness):
    return SimpleNamespace(
        format_command=lambda *arguments: " ".join(arguments),
        get_store=lambda: SimpleNamespace(has_leader=lambda: True, is_service_running=lambda: True),
        get_settings=lambda: harness.definitions.settings,
    )


def list_causes(harness, snapshot, job, boundary):
    instance = snapshot.get_timeline(job).get_instance(boundary)
    return explain_instance(build_project(harness), snapshot, job, instance).causes


def check_waiting_executions(harness, coverage):
    """`why` has a lasting cause for each waiting execution, and the overview counts the same executions."""
    snapshot = harness.open_snapshot()
    unresolved = UnresolvedInstances(snapshot)
    expected = Counter()
    for execution in unresolved.open:
        causes = list_causes(harness, snapshot, execution.job_id, execution.boundary)
        assert causes and not {cause.cause for cause in causes} & {"running", "no scheduler"}, execution
        coverage.update(cause.cause for cause in causes)
        upstream_causes = {(cause.job, cause.cause) for cause in causes if cause.job != execution.job_id}
        expected.update((job, execution.job_id) for job, kind in upstream_causes if kind == "failed")
    actual = Counter()
    for issue in find_issues(build_project(harness), unresolved, 1000).concerns:
        if issue.cause == "failed" and not snapshot.get_job(issue.job).external:
            actual.update({(issue.job, job): count for job, count in issue.holds_up.items()})
    # The overview follows waiting executions only, whereas `why` also continues through finished ones.
    assert actual <= expected
    assert {job for job, _ in expected if not snapshot.get_job(job).upstreams} <= {
        issue.job for issue in find_issues(build_project(harness), unresolved, 1000).concerns
    }
    for execution in unresolved.open:
        for edge in snapshot.graph.get_upstream_edges(execution.job_id):
            key = edge.upstream, execution.job_id
            is_direct_only = len(snapshot.graph.get_upstream_edges(execution.job_id)) == 1
            if is_direct_only and not snapshot.get_job(edge.upstream).upstreams:
                assert actual[key] == expected[key], key
                coverage["exact count"] += bool(expected[key])


def check_rerun(harness, coverage):
    """The engine starts a re-run of one instance if and only if `why` has named no upstream cause for it."""
    snapshot, job = harness.open_snapshot(), harness.rng.choice("cd")
    instance = snapshot.get_timeline(job).find_last_fired(harness.now - harness.rng.randrange(8) * HOUR)
    state = snapshot.signal_cache.get_state(job, instance.boundary)
    has_timer = any(rule.cutoff and rule.cutoff.max_wait for rule in snapshot.get_job(job).upstreams)
    if state == "ok" or (state and has_timer):  # a re-run would restart the `max_wait`
        return
    is_blocked = any(cause.job != job for cause in list_causes(harness, snapshot, job, instance.boundary))
    harness.submit_request(RequestSpec("rerun", "test", (InstanceRange(job, instance.boundary, instance.boundary),)))
    harness.run_until_drained()
    execution = harness.open_snapshot().get_signal_execution(job, instance.boundary)
    assert (execution.started_at is None) == is_blocked, execution
    coverage["blocked" if is_blocked else "started"] += 1


def test_why_the_overview_and_the_engine_agree_on_random_projects(database):
    coverage = Counter()
    with open_store(database) as store:
        for seed in range(40):
            harness = generate_harness(store, seed)
            try:
                check_waiting_executions(harness, coverage)
                for _ in range(4):
                    check_rerun(harness, coverage)
            except AssertionError as error:
                error.add_note(f"seed {seed}")
                raise
    assert all(
        coverage[kind] for kind in ("failed", "paused", "external", "missing", "exact count", "blocked", "started")
    )


@pytest.mark.parametrize("ignore_deps", [False, True])
def test_why_follows_the_upstreams_of_a_claimed_instance_unless_they_are_ignored(database, ignore_deps):
    jobs = {"a": build_job("a"), "b": build_job("b", "a")}
    with open_store(database) as store:
        harness = ModelHarness(store, definitions=build_definitions(jobs, Settings(1)))
        last = int(harness.now) // HOUR * HOUR - HOUR
        harness.submit_request(
            RequestSpec("rerun", "test", (InstanceRange("b", last - 50 * HOUR, last),), ignore_deps=ignore_deps)
        )
        harness.run_iteration()
        snapshot = harness.open_snapshot()
        assert last not in snapshot.get_owners("b")
        assert [cause.job for cause in list_causes(harness, snapshot, "b", last)] == ["b" if ignore_deps else "a"]
