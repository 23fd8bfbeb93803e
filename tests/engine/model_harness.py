"""The real engine, planner and store, with a virtual clock and simulated processes, driven by one seed."""

import random
from contextlib import closing, contextmanager

import pytest

from tests.engine.events.runtime import EndProcess
from tests.engine.invariants import InvariantChecker
from tests.engine.job_factories import START, generate_random_project
from tests.zone_rules import clear_calendar_caches, substitute_rules
from tidegate.scheduler.engine.engine import Engine
from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.events import ConditionResult, DefinitionsLoaded, ScheduleTick
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.store import Reader, Session
from tidegate.scheduler.store.repositories.requests import RequestRepository
from tidegate.scheduler.store.tables import metadata
from tidegate.scheduler.store.writer import Writer

# So small that a request of a few instances is expanded over several iterations, as one of a million is.
SMALL_LIMITS = {
    "tidegate.scheduler.engine.claim_expansion.MAX_EXPANDED_PER_ITERATION": 3,
    "tidegate.scheduler.engine.claim_expansion.MAX_OPEN_PER_JOB": 2,
    "tidegate.scheduler.engine.claim_expansion.MAX_BLOCKED_FACTOR": 1,
    "tidegate.scheduler.engine.batch_formation.MAX_OPEN_FOR_BATCHES": 8,
    "tidegate.scheduler.engine.batch_formation.MAX_CHANGED_PER_ITERATION": 6,
    "tidegate.scheduler.engine.schedule_triggers.MAX_FIRES_PER_ITERATION": 4,
    "tidegate.scheduler.engine.engine.MAX_CACHED_SIGNALS": 10,
    "tidegate.scheduler.engine.engine.MAX_EMPTY_RUNS_PER_ITERATION": 2,
}


class HarnessStore:
    """A database that is opened once, and emptied for each seed."""

    def __init__(self, database):
        self.database = database
        self.zone_substitutes = {}
        self.leadership = database.create_leadership()
        assert self.leadership.acquire(lambda: None)
        self.connection = database.engine.connect()
        self.writer = Writer(database, self.connection, self.leadership)

    def clear(self):
        if self.zone_substitutes:
            self.zone_substitutes.clear()
            clear_calendar_caches()
        with self.database.open_transaction(writing=True) as connection:
            for table in metadata.sorted_tables:
                if table.name not in ("counters", "lease"):
                    connection.execute(table.delete())

    def close(self):
        self.connection.close()
        self.leadership.close()
        self.database.close()


@contextmanager
def open_store(database):
    """Yield a `HarnessStore` on `database`, with SMALL_LIMITS applied to the engine."""
    with closing(HarnessStore(database)) as store, pytest.MonkeyPatch.context() as patch:
        for name, value in SMALL_LIMITS.items():
            patch.setattr(name, value)
        with substitute_rules(store.zone_substitutes):
            yield store


class ModelHarness:
    def __init__(self, store, seed=0, definitions=None):
        """With `definitions`, the clock starts at START and nothing crashes or fails unless an event says so."""
        store.clear()
        self.store = store
        self.rng = random.Random(seed)
        self.now, self.crash_rate, self.failure_rate = START + 0.5, 0.0, 0.0
        self.digest_choices = [None, "rare", *["usual"] * 4]
        if definitions is None:
            self.now += self.rng.randrange(7200)
            definitions = generate_random_project(self.rng)
            self.crash_rate = self.rng.choice([0.0, 0.1, 0.1, 0.6])
            self.failure_rate = self.rng.choice([0.0, 0.2, 0.4])
        self.definitions = self.initial_definitions = definitions
        self.condition_success_rate = 0.5
        self.alerts = {}  # events by key
        self.processes = {}  # by key
        self.stop_requested = set()
        self.results = {}  # kept until they are acknowledged
        self.condition_checks = []
        self.invariants = InvariantChecker(self)
        self.restart_engine()

    def run_events(self, events):
        """Apply each event and run an iteration, then drain and check the final state. None is an idle iteration."""
        self.run_iteration()
        for event in events:
            if event is not None:
                event.apply(self)
            self.run_iteration()
        self.run_until_drained()
        self.invariants.check_final_state()

    def apply_events(self, *events):
        """Apply each event and run an iteration, without draining."""
        for event in events:
            event.apply(self)
            self.run_iteration()

    def get_states(self, job):
        """Return the stored state of each instance of `job`, by ID."""
        return {row["instance_id"]: row["state"] for (name, _), row in self.invariants.signals.items() if name == job}

    def run_until_drained(self):
        self.crash_rate, self.condition_success_rate = 0.0, 1.0
        for _ in range(5000):
            while self.processes:
                EndProcess.generate(self).apply(self)
            self.run_iteration()
            next_time = self.engine.get_next_iteration_time()
            if self.engine.is_drained and (next_time is None or next_time > self.now + 1):
                return
            if not self.processes and next_time is not None:
                self.now = max(self.now, min(next_time, self.now + 100))
        raise AssertionError("the engine is not drained after 5000 iterations")

    def restart_engine(self):
        reader = self.reader = Reader(self.store.connection)
        self.engine = Engine(
            reader.read_recovery_snapshot(), reader, self.definitions, self.definitions.settings, self.now, True
        )
        self.loaded_definitions = self.definitions
        self.condition_checks = []
        for key in self.engine.running_attempts:
            if key not in self.processes and key not in self.results:
                self.results[key] = AttemptResult(key, "lost", self.now, message="result unknown")

    def run_iteration(self):
        engine, rng = self.engine, self.rng
        events = [result for key, result in self.results.items() if key in engine.running_attempts]
        while self.condition_checks:
            events.append(ConditionResult(self.condition_checks.pop(), rng.random() < self.condition_success_rate))
        if self.loaded_definitions is not self.definitions:
            self.loaded_definitions = self.definitions
            events.append(DefinitionsLoaded(self.definitions))
        changes = engine.handle_events([*events, *self.reader.read_pending_requests(), ScheduleTick()], self.now)
        if not changes.renames:  # after a rename, the engine is restarted
            engine.validate_state()

        crash_point = (
            rng.choice(["before commit", "after commit", "after actions", "power loss"])
            if rng.random() < self.crash_rate
            else None
        )
        if crash_point != "before commit":
            self.store.writer.commit(changes)
            if changes.renames:
                self.reader = Reader(self.store.connection)
                engine.restart(self.reader.read_recovery_snapshot(), self.reader)
                self.invariants.check_renames(changes.renames)
            else:
                self.invariants.check_commit(changes)
            self.alerts.update((alert.key, alert.event) for alert in changes.alerts if alert.key not in self.alerts)
        if crash_point not in ("before commit", "after commit"):
            self.results.clear()
            for start in changes.starts:
                self.invariants.check_start(start)
                self.processes[start.key] = start
            self.stop_requested.update(changes.stops)
            self.condition_checks += changes.condition_checks
        if crash_point == "power loss":
            self.processes.clear()
        if crash_point:
            self.restart_engine()

    def open_snapshot(self):
        return ProjectSnapshot(Session(self.store.database, self.store.connection), self.definitions, self.now)

    def submit_request(self, spec):
        with self.store.database.open_transaction(writing=True) as connection:
            RequestRepository(self.store.database, connection).insert_request(spec, self.now)
