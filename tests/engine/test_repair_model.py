"""After any changes, a repair gives the values of a rebuild, and runs nothing whose inputs are unchanged."""

import random

import pytest
from msgspec.structs import replace

from tests.engine.events.edits import Edit
from tests.engine.events.requests import CancelRequest, Submit
from tests.engine.events.runtime import EndProcess
from tests.engine.job_factories import build_definitions
from tests.engine.model_harness import ModelHarness, open_store
from tests.engine.value_model import KEYS, PIPELINE, ValueModel
from tidegate.scheduler.engine import digests, unchanged
from tidegate.scheduler.model.definitions import Settings
from tidegate.scheduler.model.records import RequestSpec
from tidegate.scheduler.store import Store
from tidegate.signals.schedule.instance import InstanceRange
from tidegate.signals.signal import Signal

ACTION_WEIGHTS = {
    "correct": 5,
    "rerun": 5,
    "end": 20,
    "repair": 4,
    "cancel": 1,
    "mark": 1,
    "version": 1,
    "rename": 0.5,
    "unlink": 0.5,
    "prune": 0.5,
    "settle": 2,
}


class ValueHarness(ModelHarness):
    def __init__(self, store, seed):
        self.rng = random.Random(seed)
        self.model = ValueModel(self)
        super().__init__(store, seed, build_definitions(self.model.build_jobs(), Settings(3)))
        self.invariants = self.model

    def run_iteration(self):
        for result in self.results.values():
            self.model.write_result(result)
        super().run_iteration()

    def submit_keys(self, action, keys, **options):
        spans = sorted(InstanceRange(self.model.names[job], boundary, boundary) for job, boundary in keys)
        self.submit_request(RequestSpec(action, "test", tuple(spans), **options))

    def drain_without_faults(self):
        rates = self.crash_rate, self.failure_rate
        self.crash_rate = self.failure_rate = 0.0
        self.run_iteration()
        self.run_until_drained()
        self.crash_rate, self.failure_rate = rates

    def settle_and_check(self):
        """Re-run what has failed and the sources that have changed, repair, and compare with a rebuild."""
        model = self.model
        self.drain_without_faults()
        get_state = self.open_snapshot().signal_cache.get_state
        keys = {key for key in KEYS if get_state(model.names[key[0]], key[1]) != "ok"}
        self.submit_keys(
            "rerun", keys | {key for key in model.external if model.loaded.get(key) != model.external[key]}
        )
        self.drain_without_faults()
        Submit("repair", "").apply(self)
        self.drain_without_faults()
        assert model.values == model.rebuild_values(), "the values differ from a rebuild"
        assert not self.open_snapshot().stale

    def apply_action(self, action):
        model, rng = self.model, self.rng
        match action:
            case "correct":
                key = rng.choice(list(model.external))
                model.external[key] = rng.randrange(4)
                self.submit_keys("rerun", [key])
            case "rerun":
                self.submit_keys("rerun", rng.sample(KEYS, rng.randint(1, 5)), ignore_deps=rng.random() < 0.3)
            case "end" if self.processes:
                EndProcess.generate(self).apply(self)
            case "repair":
                Submit("repair", "").apply(self)
            case "cancel" if event := CancelRequest.generate(self):
                event.apply(self)
            case "mark":
                self.drain_without_faults()
                self.submit_keys(rng.choice(["mark ok", "mark failed"]), [rng.choice(KEYS)])
                self.drain_without_faults()
            case "version":
                model.job_fields[rng.choice(list(PIPELINE))]["version"] += 1
                Edit(model.build_jobs()).apply(self)
            case "rename":
                self.drain_without_faults()
                model.names[rng.choice(list(PIPELINE))] += "_"
                Edit(model.build_jobs()).apply(self)
                self.drain_without_faults()
            case "unlink":  # a source changes while no job declares that it depends on it
                self.settle_and_check()
                Edit({name: replace(job, upstreams=()) for name, job in model.build_jobs().items()}).apply(self)
                self.apply_action("correct")
                self.drain_without_faults()
                Edit(model.build_jobs()).apply(self)
                self.drain_without_faults()
            case "prune":
                with Store(self.store.database).open_write_transaction() as session:
                    while keys := session.retention.list_old_executions(self.now + 1):
                        session.retention.delete_executions(keys)
            case "settle":
                self.settle_and_check()
        self.run_iteration()


def run_seed(store, seed):
    """Return the model, after the checks of one seed have passed."""
    harness = ValueHarness(store, seed)
    harness.settle_and_check()
    rng = harness.rng
    harness.crash_rate, harness.failure_rate = rng.choice([0.0, 0.2]), rng.choice([0.0, 0.2])
    for action in rng.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()), k=80):
        harness.apply_action(action)
    harness.settle_and_check()
    return harness.model


def test_repair_equals_a_rebuild_and_runs_only_what_has_changed(database):
    with open_store(database) as store:
        models = [run_seed(store, seed) for seed in range(15)]
    assert sum(model.unchanged_count for model in models) > 30
    assert sum(model.batch_count for model in models) > 5


DEFECTS = {
    "never clears": ("inputs were unchanged", lambda patch: patch.setattr(unchanged, "can_clear", lambda _: False)),
    "ignores overlaps": ("differ from a rebuild", lambda patch: patch.setattr(Signal, "add_overlap", lambda *_: None)),
    "ignores values": ("differ from a rebuild", lambda patch: patch.setattr(digests, "compute_digest", lambda _: "x")),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_the_model_detects_an_engine_that(database, monkeypatch, defect):
    expected_error, apply_defect = DEFECTS[defect]
    apply_defect(monkeypatch)
    with open_store(database) as store, pytest.raises(AssertionError, match=expected_error):
        for seed in range(25):
            run_seed(store, seed)
