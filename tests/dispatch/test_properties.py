"""Random calls to the whole dispatcher interface, checked against an independent model of the counts."""

import random
from dataclasses import dataclass, field

import pytest

from tidegate.scheduler.dispatch.dispatcher import Dispatcher
from tidegate.scheduler.dispatch.queue_entry import QueueEntry

JOBS = "abcde"
KINDS = ["rerun", "schedule", "single"]


@dataclass(eq=False)
class ModelRun:
    job: str
    kind: str
    request: int | None
    is_queued: bool = False
    requested_pool: str | None = None
    started: bool = False
    attempts: list = field(default_factory=list)


class DispatcherHarness:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dispatcher = Dispatcher()
        self.entries = []
        self.starts = []
        self.now = 0
        self.max_parallel = {1: 2}
        self.dispatcher.limit_request(1, 2)
        self.configure_randomly()

    def configure_randomly(self):
        choice = self.random.choice
        self.slots, self.serve = choice([1, 2, 4, 8, 12]), choice([False, True])
        self.pools = {name: choice([1, 2, 8]) for name in "pq" if choice([0, 1, 1])}
        self.shares = {name: choice([0.1, 0.5, 1]) for name in "tu" if choice([0, 1, 1])}
        self.jobs = {job: (choice([None, None, 1, 2, 8]), choice([None, "t", "u"])) for job in JOBS}
        self.dispatcher.configure_limits(self.slots, self.pools, self.shares, self.serve, 60)
        for job, (parallel, tenant) in self.jobs.items():
            self.dispatcher.configure_job(job, parallel, tenant)

    def get_limits(self, run, pool):
        """Return the capacity and the holders of each limit that `run` requires."""
        runs = [entry.owner for entry in self.entries]
        attempts = [(other, name) for other in runs for name in other.attempts]
        parallel, tenant = self.jobs[run.job]
        limits = {"slots": (self.slots, [other for other, _ in attempts])}
        if pool in self.pools:
            limits["pool"] = self.pools[pool], [other for other, name in attempts if name == pool]
        if tenant in self.shares:
            holders = [other for other, _ in attempts if self.jobs[other.job][1] == tenant]
            limits["tenant"] = max(1, int(self.shares[tenant] * self.slots)), holders
        if not run.started and parallel:
            limits["job"] = parallel, [other for other in runs if other.started and other.job == run.job]
        if not run.started and run.request in self.max_parallel:
            holders = [other for other in runs if other.started and other.request == run.request]
            limits["request"] = self.max_parallel[run.request], holders
        return limits

    def can_start(self, run, pool):
        return all(len(holders) < size for size, holders in self.get_limits(run, pool).values())

    def list_ready(self, kind=None):
        return [entry.owner for entry in self.entries if entry.owner.is_queued and kind in (None, entry.owner.kind)]

    def is_held_for_scheduled_work(self, run):
        """Return whether `run` is a re-run at its quota, the only valid reason not to start a run that fits."""
        if run.kind != "rerun":
            return False
        for name, (size, holders) in self.get_limits(run, run.requested_pool).items():
            reached_quota = sum(other.kind == "rerun" for other in holders) >= max(1, size // 4)
            keeps_one = self.serve and self.slots > 1 and name in ("slots", "job") and size >= self.slots
            if reached_quota and keeps_one and len(holders) == size - 1:
                return True
            if (reached_quota or size == 1) and any(
                self.is_limit_shared(name, run, other) for other in self.list_ready("schedule")
            ):
                return True
        return False

    def is_limit_shared(self, limit, one, other):
        return {
            "job": one.job == other.job and not other.started,
            "pool": one.requested_pool == other.requested_pool,
            "tenant": self.jobs[one.job][1] == self.jobs[other.job][1],
        }.get(limit, False)

    def start(self, run, pool):
        assert self.can_start(run, pool)
        if run.kind == "rerun" and any(
            self.can_start(other, other.requested_pool) for other in self.list_ready("schedule")
        ):
            _, holders = self.get_limits(run, pool)["slots"]
            assert sum(other.kind == "rerun" for other in holders) < max(1, self.slots // 4)
        blocks_scheduled = run.started and any(
            self.is_limit_shared("job", run, other) for other in self.list_ready("schedule")
        )
        if run.kind == "rerun" and self.serve and self.slots > 1 and not blocks_scheduled:
            _, holders = self.get_limits(run, pool)["slots"]
            assert len(holders) < self.slots - 1 or sum(o.kind == "rerun" for o in holders) < max(1, self.slots // 4)
        run.started = True
        run.attempts.append(pool)

    def dispatch_ready(self):
        while entry := self.dispatcher.dequeue_next_entry(self.now):
            assert entry.owner.is_queued
            assert entry.reason
            entry.owner.is_queued = False
            self.start(entry.owner, entry.owner.requested_pool)
            self.starts.append((entry.job, entry.order, entry.reason))
        for entry in self.entries:
            run = entry.owner
            if run.is_queued:
                assert not self.can_start(run, run.requested_pool) or self.is_held_for_scheduled_work(run)
                assert self.dispatcher.find_blocking_limit(entry) is not None

    def enqueue_entry(self, entry):
        entry.owner.is_queued, entry.owner.requested_pool = True, self.random.choice([None, None, "p", "q"])
        self.dispatcher.enqueue_entry(entry, entry.owner.requested_pool, self.now)

    def add_random_entry(self):
        job, kind, request = self.random.choice(JOBS), self.random.choice(KINDS), self.random.randrange(3)
        run = ModelRun(job, kind, request if kind == "rerun" else None)
        entry = QueueEntry(run, job, kind, request, self.random.randrange(50), self.random.randrange(3))
        self.entries.append(entry)
        if self.random.random() < 0.03:
            self.dispatcher.reserve_slot(entry, "p")
            run.started, run.attempts = True, ["p"]
        else:
            self.enqueue_entry(entry)

    def end_attempt(self, entry):
        run = entry.owner
        keep = self.dispatcher.release_slot(entry, run.attempts.pop(0), self.random.choice([1, 30, 90]))
        pool = self.random.choice([None, "p"])
        if not run.attempts and self.random.random() < 0.6:
            self.finish_entry(entry)
        elif keep and self.dispatcher.retain_slot(entry, pool):
            self.start(run, pool)
        else:
            self.enqueue_entry(entry)

    def finish_entry(self, entry):
        self.dispatcher.finish_entry(entry)
        self.entries.remove(entry)

    def apply_random_event(self, entry):
        run, action = entry.owner, self.random.randrange(5)
        if action == 0:
            self.dispatcher.inherit_priority(entry, self.random.randrange(5), scheduled=True)
            run.kind = "schedule" if run.kind == "rerun" else run.kind
        elif action == 1:
            self.dispatcher.withdraw_entry(entry)
            run.is_queued = False
        elif action == 2 and not run.attempts:
            self.dispatcher.finish_entry(entry)
            run.started = False
            self.enqueue_entry(entry)
        elif action == 3 and not run.attempts:
            self.finish_entry(entry)
        else:
            self.enqueue_entry(entry)

    def run_events(self, steps):
        for _ in range(steps):
            self.now += self.random.choice([0, 1, 200])
            running = [entry for entry in self.entries if entry.owner.attempts]
            sample = self.random.random()
            if sample < 0.01:
                self.configure_randomly()
            elif sample < 0.4 and len(self.entries) < 25:
                self.add_random_entry()
            elif sample < 0.8 and running:
                self.end_attempt(self.random.choice(running))
            elif self.entries:
                self.apply_random_event(self.random.choice(self.entries))
            if self.random.random() < 0.7:
                self.dispatch_ready()
        return self


@pytest.mark.parametrize("seed", range(40))
def test_no_limit_is_exceeded_no_slot_idles_and_everything_drains(seed):
    harness = DispatcherHarness(seed).run_events(400)
    for entry in harness.entries:
        harness.enqueue_entry(entry)
    for _ in range(len(harness.entries) + 1):
        harness.dispatch_ready()
        for entry in [entry for entry in harness.entries if entry.owner.attempts]:
            for pool in entry.owner.attempts:
                harness.dispatcher.release_slot(entry, pool, 1)
            harness.finish_entry(entry)
    assert harness.starts
    assert harness.entries == []


def test_selection_is_deterministic():
    assert DispatcherHarness(1).run_events(1000).starts == DispatcherHarness(1).run_events(1000).starts


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(5))
def test_nothing_starves_under_continuous_higher_priority_arrivals(kind, seed):
    rng = random.Random(seed)
    dispatcher = Dispatcher()
    dispatcher.configure_limits(1, {"p": 1}, {"t": 0.5}, True, 60)
    for job in JOBS:
        dispatcher.configure_job(job, rng.choice([None, 1]), rng.choice([None, "t"]))
    waiting = [QueueEntry(rng.choice([None, "p"]), rng.choice(JOBS), kind, 0, n, rng.randrange(5)) for n in range(20)]
    for entry in waiting:
        dispatcher.enqueue_entry(entry, entry.owner, 0)
    # Nothing ages during the first ten starts; then each of the twenty entries needs at most four.
    for minute in range(1, 10 + 4 * 20):
        for job in rng.sample(JOBS, 2):
            dispatcher.enqueue_entry(QueueEntry(None, job, kind, 0, 100 + minute, 10**6), None, minute * 60)
        entry = dispatcher.dequeue_next_entry(minute * 60)
        dispatcher.release_slot(entry, entry.owner, rng.choice([1, 90]))
        dispatcher.finish_entry(entry)
        if entry in waiting:
            waiting.remove(entry)
    assert waiting == []


@pytest.mark.parametrize("seed", range(20))
def test_selection_matches_a_linear_scan_of_the_queue(seed):
    rng = random.Random(seed)
    dispatcher = Dispatcher()
    ready, levels, now, starts_since_oldest = {}, {}, 0, 3
    for number in range(400):
        now += rng.choice([0, 7, 150])
        if len(ready) < 30 or rng.random() < 0.3:
            entry = QueueEntry(rng.choice([None, "p"]), f"job{number}", "schedule", 0, 0, rng.randrange(-4, 12))
            ready[entry], levels[entry] = now, 0
            dispatcher.enqueue_entry(entry, entry.owner, now)
            continue
        expected = next(iter(ready))
        if starts_since_oldest >= 3 and now - ready[expected] >= 600:
            starts_since_oldest = 0
        else:
            starts_since_oldest += 1
            expected = max(ready, key=lambda t, now=now: (t.priority + (now - ready[t]) // 600, levels[t]))
        assert dispatcher.dequeue_next_entry(now) is expected
        runtime, change = rng.choice([(15, 1), (60, 0), (61, -1)])
        dispatcher.release_slot(expected, expected.owner, runtime)
        levels[expected] = max(-3, min(3, levels[expected] + change))
        del ready[expected]
        if rng.random() < 0.7:
            ready[expected] = now
            dispatcher.enqueue_entry(expected, expected.owner, now)
