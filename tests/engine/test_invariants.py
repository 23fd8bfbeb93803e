import pytest

from tests.engine.soak import run_seeds
from tests.store.drivers import open_driver
from tidegate.dependency.readiness import Readiness
from tidegate.scheduler.engine import dependency_waits, execution_transitions, ownership, schedule_triggers
from tidegate.scheduler.engine.entities import JobState
from tidegate.scheduler.project.store_ownership import Ownership


def find_errors(database, seeds):
    return (f"seed {seed}: {error}" for seed, _, error in run_seeds(database, seeds) if error)


@pytest.mark.parametrize("first_seed", [0, 100])
def test_invariants_hold_through_random_events_and_crashes(database, first_seed):
    assert list(find_errors(database, range(first_seed, first_seed + 100))) == []


def test_invariants_hold_on_postgresql(postgres_url, tmp_path):
    assert list(find_errors(open_driver(postgres_url, tmp_path), range(200, 215))) == []


class AlwaysEmptyDict(dict):
    def __contains__(self, key):
        return False


def disable_overlap_guard(patch):
    original_init = JobState.__init__

    def initialize_without_guard(job, *arguments):
        original_init(job, *arguments)
        job.stopping = AlwaysEmptyDict()

    patch.setattr(JobState, "__init__", initialize_without_guard)


def terminate_without_reason(state, active, outcome, reason):
    execution_transitions.terminate_execution(state, active, outcome, None)


BROKEN_GUARDS = {
    "watchers of": lambda patch: patch.setattr(execution_transitions, "remove_watches", lambda *_: None),
    "two executions ran at once": disable_overlap_guard,
    "started before": lambda patch: patch.setattr(dependency_waits, "check_readiness", lambda *_: Readiness()),
    "a window was lost": lambda patch: patch.setattr(schedule_triggers, "acquire_signal", lambda *_: None),
    "has no reason": lambda patch: patch.setattr(ownership, "terminate_execution", terminate_without_reason),
    "is stale": lambda patch: patch.setattr(execution_transitions, "get_dependent_instances", lambda *_: ()),
    "a second project changed": lambda patch: patch.setattr(Ownership, "validate_command", lambda _: None),
    "was never started": lambda patch: patch.setattr(execution_transitions, "notify_waiters", lambda *_: None),
}


@pytest.mark.parametrize("expected_error", BROKEN_GUARDS)
def test_the_invariants_detect_a_broken_guard(database, monkeypatch, expected_error):
    BROKEN_GUARDS[expected_error](monkeypatch)
    assert any(expected_error in error for error in find_errors(database, range(100)))
