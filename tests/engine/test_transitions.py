"""Each allowed transition, driven through `Engine.handle_events` without a store, and the rejection of all others."""

from itertools import count, product

import pytest

from tests.engine.job_factories import START, build_definitions, build_job
from tidegate.dependency.rule import DependencyRule, WaitTimeout
from tidegate.scheduler.engine.engine import Engine
from tidegate.scheduler.engine.step_state import StepTracker
from tidegate.scheduler.engine.transitions import (
    EXECUTION_TRANSITIONS,
    REQUEST_TRANSITIONS,
    STEP_TRANSITIONS,
    InvalidTransitionError,
    transition_execution,
    transition_request,
)
from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.definitions import Settings, StepDefinition
from tidegate.scheduler.model.events import ScheduleTick
from tidegate.scheduler.model.records import Execution, RecoverySnapshot, Request, RequestSpec
from tidegate.scheduler.model.step_graph import StepGraph
from tidegate.signals.schedule.instance import InstanceRange

HOUR = 3600
TABLES = {"execution": EXECUTION_TRANSITIONS, "step": STEP_TRANSITIONS, "request": REQUEST_TRANSITIONS}
TWO_STEPS = (StepDefinition("first", run="first"), StepDefinition("second", run="second", after=("first",)))
CLEANUP_STEP = StepDefinition("undo", run="undo", when="failure")
JOBS = [
    build_job("plain"),
    build_job("other"),
    build_job("dependant", "plain"),
    build_job("timed", DependencyRule("plain", cutoff=WaitTimeout(60.0, "fail"))),
    build_job("batched", batch="all"),
    build_job("two_steps", steps=TWO_STEPS),
    build_job("retried", steps=(StepDefinition("main", run="main", retries=1),)),
    build_job("delayed", steps=(StepDefinition("main", run="main", retries=1, retry_delay=60.0),)),
]


class EmptySignalSource:
    def get_extent(self, job):
        return None

    def read_signals(self, job, first, last):
        return []


class EngineDriver:
    """An engine with one slot. Each method runs one iteration, and requests concern the instance that ends at START."""

    def __init__(self, jobs=JOBS, serving=False):
        self.now = START + 0.5
        self.definitions = build_definitions({job.name: job for job in jobs}, Settings(1))
        self.engine = Engine(RecoverySnapshot(), EmptySignalSource(), self.definitions, Settings(1), self.now, serving)
        self.request_ids = count(1)
        self.handle_events()

    def handle_events(self, *events):
        self.changes = self.engine.handle_events(events, self.now)
        self.engine.validate_state()
        return self

    def build_request(self, action, job, last=START):
        return Request(
            next(self.request_ids), RequestSpec(action, "test", (InstanceRange(job, START, last),)), self.now
        )

    def submit_request(self, action, job):
        return self.handle_events(self.build_request(action, job))

    def end_attempt(self, status):
        (key,) = self.engine.running_attempts
        return self.handle_events(AttemptResult(key, status, self.now))

    def advance_clock(self, seconds):
        self.now += seconds
        return self.handle_events(ScheduleTick())


def start_job(job):
    return EngineDriver().submit_request("run", job)


def queue_dependant(job="dependant"):
    return start_job("other").submit_request("mark ok", "plain").submit_request("run", job)


def split_batch():
    driver = EngineDriver()
    driver.handle_events(driver.build_request("rerun", "batched", last=START + HOUR)).end_attempt("failed")


def recover_queued_execution():
    driver = start_job("other").submit_request("run", "plain")
    changes, source = driver.changes, EmptySignalSource()
    source.get_extent = lambda job: (START, START) if job == "plain" else None
    source.read_signals = lambda job, first, last: list(changes.signals.values()) if job == "plain" else []
    records = {name: job.record for name, job in driver.engine.jobs.items()}
    snapshot = RecoverySnapshot(
        jobs=records, requests=[*changes.requests.values()], executions=[*changes.executions.values()]
    )
    driver.engine.restart(snapshot, source)
    driver.handle_events()


def repair_current_instance():
    driver = start_job("plain").end_attempt("ok")
    spec = RequestSpec("rerun", "test", (InstanceRange("plain", START, START),), repair=True)
    driver.handle_events(Request(next(driver.request_ids), spec, driver.now))


def start_steps(*step_fields, step_parallelism=1):
    steps = tuple(StepDefinition(f"s{index}", run="true", **fields) for index, fields in enumerate(step_fields))
    job = build_job("job", steps=(*steps, CLEANUP_STEP), step_parallelism=step_parallelism)
    return EngineDriver([job]).submit_request("rerun", "job")


def resume_after_first_step(status):
    driver = start_steps({"allow_failure": True}, {}).end_attempt(status).end_attempt("failed").end_attempt("ok")
    driver.submit_request("resume", "job")


SCENARIOS = {
    ("execution", "waiting", "unchanged"): repair_current_instance,
    ("execution", "waiting", "waiting"): lambda: start_job("dependant"),
    ("execution", "waiting", "queued"): lambda: start_job("plain"),
    ("execution", "waiting", "ok"): lambda: EngineDriver().submit_request("mark ok", "plain"),
    ("execution", "waiting", "failed"): lambda: start_job("timed").advance_clock(60),
    ("execution", "waiting", "cancelled"): lambda: start_job("dependant").submit_request("cancel", "dependant"),
    ("execution", "waiting", "superseded"): lambda: start_job("dependant").submit_request("run", "dependant"),
    ("execution", "waiting", "skipped"): lambda: EngineDriver(
        [build_job("plain", catchup="none")], serving=True
    ).advance_clock(5.5 * HOUR),
    ("execution", "waiting", "discarded"): lambda: (
        EngineDriver().submit_request("rerun", "plain").submit_request("run", "plain")
    ),
    ("execution", "queued", "waiting"): lambda: queue_dependant().submit_request("rerun", "plain"),
    ("execution", "queued", "queued"): recover_queued_execution,
    ("execution", "queued", "running"): lambda: start_job("plain"),
    ("execution", "queued", "failed"): lambda: (
        queue_dependant("timed").advance_clock(60).submit_request("rerun", "plain")
    ),
    ("execution", "queued", "cancelled"): lambda: queue_dependant().submit_request("cancel", "dependant"),
    ("execution", "queued", "superseded"): lambda: queue_dependant().submit_request("rerun", "dependant"),
    ("execution", "running", "waiting"): split_batch,
    ("execution", "running", "ok"): lambda: start_job("plain").end_attempt("ok"),
    ("execution", "running", "failed"): lambda: start_job("plain").end_attempt("failed"),
    ("execution", "running", "cancelled"): lambda: start_job("plain").submit_request("cancel", "plain"),
    ("execution", "running", "superseded"): lambda: start_job("plain").submit_request("rerun", "plain"),
    ("step", "pending", "ready"): lambda: start_job("two_steps").end_attempt("ok"),
    ("step", "ready", "running"): lambda: start_job("plain"),
    ("step", "running", "succeeded"): lambda: start_job("plain").end_attempt("ok"),
    ("step", "running", "failed"): lambda: start_job("plain").end_attempt("timeout"),
    ("step", "running", "ready"): lambda: start_job("retried").end_attempt("failed"),
    ("step", "running", "retrying"): lambda: start_job("delayed").end_attempt("failed"),
    ("step", "running", "stopped"): lambda: start_job("plain").submit_request("cancel", "plain").end_attempt("ok"),
    ("step", "retrying", "ready"): lambda: start_job("delayed").end_attempt("failed").advance_clock(60),
    ("step", "pending", "skipped"): lambda: start_steps({}).end_attempt("ok"),
    ("step", "pending", "not_run"): lambda: start_steps({}, {"after": ("s0",)}).end_attempt("failed"),
    ("step", "pending", "succeeded"): lambda: resume_after_first_step("ok"),
    ("step", "pending", "tolerated"): lambda: resume_after_first_step("failed"),
    ("step", "ready", "skipped"): lambda: start_steps({"condition": "false"}),
    ("step", "ready", "failed"): lambda: start_steps({"condition": "{{ job }}"}),
    ("step", "ready", "tolerated"): lambda: start_steps({"condition": "{{ job }}", "allow_failure": True}),
    ("step", "ready", "not_run"): lambda: start_steps({}, {}).end_attempt("failed"),
    ("step", "ready", "stopped"): lambda: (
        start_steps({"retries": 1, "retry_delay": 60.0}, {}, step_parallelism=2)
        .end_attempt("failed")
        .advance_clock(60)
        .end_attempt("failed")
    ),
    ("step", "running", "tolerated"): lambda: start_steps({"allow_failure": True}).end_attempt("failed"),
    ("step", "retrying", "stopped"): lambda: (
        start_steps({"retries": 1, "retry_delay": 60.0}).end_attempt("failed").submit_request("cancel", "job")
    ),
    ("request", "pending", "open"): lambda: start_job("plain"),
    ("request", "pending", "done"): lambda: EngineDriver().submit_request("cancel", "plain"),
    ("request", "pending", "refused"): lambda: start_job("unknown"),
    ("request", "open", "blocked"): lambda: start_job("dependant"),
    ("request", "open", "done"): lambda: start_job("plain").end_attempt("ok"),
    ("request", "blocked", "open"): lambda: start_job("dependant").submit_request("mark ok", "plain"),
    ("request", "blocked", "done"): lambda: start_job("dependant").submit_request("cancel", "dependant"),
}
ALLOWED = sorted((kind, old, new) for kind, table in TABLES.items() for old in table for new in table[old])


class RecordingSet(set):
    """The successors of one state. It records the states that the engine looks up."""

    def __init__(self, states):
        super().__init__(states)
        self.used_states = set()

    def __contains__(self, state):
        self.used_states.add(state)
        return super().__contains__(state)


@pytest.mark.parametrize(("kind", "old_state", "new_state"), ALLOWED)
def test_allowed_transition_occurs(monkeypatch, kind, old_state, new_state):
    successors = RecordingSet(TABLES[kind][old_state])
    monkeypatch.setitem(TABLES[kind], old_state, successors)
    SCENARIOS[kind, old_state, new_state]()
    assert new_state in successors.used_states


def apply_transition(kind, old_state, new_state):
    if kind == "execution":
        transition_execution(Execution("load", START, 7, "2026103122", "C", None, 0.0, old_state), new_state)
    elif kind == "request":
        transition_request(Request(7, RequestSpec("run", "load"), 0.0, old_state), new_state)
    else:
        steps = StepTracker(StepGraph(build_job("load"), "digest"), "origin")
        steps.states[0] = old_state
        steps.transition_step(0, new_state)


@pytest.mark.parametrize("kind", TABLES)
def test_every_other_transition_raises_with_its_context(kind):
    states = set(TABLES[kind]).union(*TABLES[kind].values())
    for old_state, new_state in product(states, states):
        if (kind, old_state, new_state) not in SCENARIOS:
            with pytest.raises(
                InvalidTransitionError, match=f"of {kind} .* from '{old_state}' to '{new_state}'"
            ) as error:
                apply_transition(kind, old_state, new_state)
            assert "load" in str(error.value)


@pytest.mark.parametrize(
    ("expected_index", "corrupt_state"),
    [
        ("active_count", lambda state: setattr(state, "active_count", 0)),
        ("step_runs", lambda state: state.step_runs.clear()),
        ("watchers", lambda state: state.jobs["plain"].watchers.clear()),
        ("executions of", lambda state: state.requests[1].executions.clear()),
        ("ready steps", lambda state: state.jobs["plain"].executions[START].step_run.steps.ready.append(0)),
    ],
)
def test_validate_state_names_a_broken_index(expected_index, corrupt_state):
    engine = start_job("plain").submit_request("run", "dependant").engine
    corrupt_state(engine._state)
    with pytest.raises(AssertionError, match=expected_index):
        engine.validate_state()
