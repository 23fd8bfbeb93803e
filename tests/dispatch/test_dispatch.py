import gc
import weakref

import pytest

from tidegate.scheduler.dispatch.dispatcher import Dispatcher
from tidegate.scheduler.dispatch.queue_entry import QueueEntry
from tidegate.scheduler.model.reasons import format_blocking_limit

NEUTRAL_RUNTIME = 30  # leaves the feedback level unchanged
SLOW_RUNTIME = 61


def create_dispatcher(slots=None, pools=None, tenants=None, serve=False):
    dispatcher = Dispatcher()
    dispatcher.configure_limits(slots, pools or {}, tenants or {}, serve, 60)
    return dispatcher


def enqueue_entries(dispatcher, job, windows=(0,), kind="schedule", request=0, priority=0, pool=None, now=0):
    entries = [QueueEntry(pool, job, kind, request, window, priority) for window in windows]
    for entry in entries:
        dispatcher.enqueue_entry(entry, pool, now)
    return entries


def dequeue_all(dispatcher, now=0):
    return list(iter(lambda: dispatcher.dequeue_next_entry(now), None))


def finish_attempt(dispatcher, entry):
    dispatcher.release_slot(entry, entry.owner, NEUTRAL_RUNTIME)
    dispatcher.finish_entry(entry)


def run_serially(dispatcher, now=0):
    started = []
    while entry := dispatcher.dequeue_next_entry(now):
        started.append(entry)
        finish_attempt(dispatcher, entry)
    return started


@pytest.mark.parametrize(("job", "parallel"), [("other", None), ("slow", None), ("slow", 4), ("slow", 16)])
def test_a_fire_starts_at_once_during_a_backfill(job, parallel):
    dispatcher = create_dispatcher(4, serve=True)
    dispatcher.configure_job("slow", parallel, None)
    backfill = enqueue_entries(dispatcher, "slow", range(1000), "rerun")
    assert dequeue_all(dispatcher) == backfill[:3]
    # Instances that release their slots between steps must not accumulate all the job's permits.
    running = backfill[:3]
    for _ in range(30):
        dispatcher.release_slot(running[0], None, SLOW_RUNTIME)
        dispatcher.enqueue_entry(running[0], None, 1)
        running = running[1:] + dequeue_all(dispatcher, 1)
    assert len(running) == 3
    fire = enqueue_entries(dispatcher, job, [2000], now=2)
    assert dequeue_all(dispatcher, 2) == fire


def test_a_second_fire_also_finds_a_slot_once_a_rerun_has_ended():
    dispatcher = create_dispatcher(4, serve=True)
    enqueue_entries(dispatcher, "slow", range(10), "rerun")
    running = dequeue_all(dispatcher)
    enqueue_entries(dispatcher, "first")
    dequeue_all(dispatcher)
    finish_attempt(dispatcher, running[0])
    assert dequeue_all(dispatcher) == []
    second = enqueue_entries(dispatcher, "second")
    assert dequeue_all(dispatcher) == second


@pytest.mark.parametrize(("slots", "serve", "held"), [(4, False, 4), (4, True, 3), (2, True, 1), (1, True, 1)])
def test_reruns_leave_a_slot_free_only_under_serve_with_two(slots, serve, held):
    dispatcher = create_dispatcher(slots, serve=serve)
    enqueue_entries(dispatcher, "a", range(10), "rerun")
    assert len(dequeue_all(dispatcher)) == held


def create_limited_dispatcher(limit, capacity):
    """Return a dispatcher whose narrowest limit is `limit`, and the pool to request."""
    dispatcher = create_dispatcher(
        capacity if limit == "slots" else 64, {"p": capacity}, {"t": capacity / 64}, serve=True
    )
    dispatcher.configure_job("a", capacity if limit == "parallel" else None, "t" if limit == "tenant" else None)
    return dispatcher, "p" if limit == "pool" else None


@pytest.mark.parametrize("limit", ["slots", "parallel", "pool", "tenant"])
@pytest.mark.parametrize(("capacity", "quota"), [(2, 1), (4, 1), (8, 2)])
def test_a_rerun_holds_its_quota_under_continuous_scheduled_work_and_finishes(limit, capacity, quota):
    dispatcher, pool = create_limited_dispatcher(limit, capacity)
    enqueue_entries(dispatcher, "a", range(100, 300), pool=pool)
    reruns = enqueue_entries(dispatcher, "a", range(10), "rerun", pool=pool)
    running = dequeue_all(dispatcher)
    while reruns:
        assert len(running) == capacity
        assert sum(entry.kind == "rerun" for entry in running) == min(quota, len(reruns))
        finished = running.pop(0)
        finish_attempt(dispatcher, finished)
        if finished in reruns:
            reruns.remove(finished)
        running += dequeue_all(dispatcher)


@pytest.mark.parametrize("limit", ["slots", "parallel", "pool", "tenant"])
def test_kinds_alternate_at_a_capacity_of_one(limit):
    dispatcher, pool = create_limited_dispatcher(limit, 1)
    enqueue_entries(dispatcher, "a", [102, 100, 101], pool=pool)
    enqueue_entries(dispatcher, "a", range(5), "rerun", pool=pool)
    assert [entry.order for entry in run_serially(dispatcher)] == [0, 100, 1, 101, 2, 102, 3, 4]


@pytest.mark.parametrize(("parallel", "pool"), [(1, None), (None, "p")])
def test_scheduled_work_held_by_its_own_limit_idles_no_slot(parallel, pool):
    dispatcher = create_dispatcher(8, {"p": 1})
    dispatcher.configure_job("held", parallel, None)
    enqueue_entries(dispatcher, "held", range(5), pool=pool)
    enqueue_entries(dispatcher, "backfill", range(50), "rerun")
    assert len(dequeue_all(dispatcher)) == 8


def test_reruns_cannot_starve_scheduled_work_that_needs_two_limits_at_once():
    dispatcher = create_dispatcher(8, {"p": 2}, {"t": 0.25})
    for job in ("today", "in_tenant"):
        dispatcher.configure_job(job, None, "t")
    enqueue_entries(dispatcher, "in_pool", range(50), "rerun", pool="p")
    enqueue_entries(dispatcher, "in_tenant", range(50), "rerun")
    running = dequeue_all(dispatcher)
    today = enqueue_entries(dispatcher, "today", pool="p")
    finish_attempt(dispatcher, running[0])
    assert dequeue_all(dispatcher) == []
    finish_attempt(dispatcher, running[2])
    assert dequeue_all(dispatcher) == today


@pytest.mark.parametrize("kind", ["rerun", "single"])
def test_a_run_that_holds_the_permit_of_a_fire_does_not_queue_behind_a_backfill(kind):
    dispatcher = create_dispatcher(2)
    dispatcher.configure_job("serial", 1, None)
    (holder,) = enqueue_entries(dispatcher, "serial", kind=kind)
    dequeue_all(dispatcher)
    enqueue_entries(dispatcher, "other", range(100), "rerun")
    dispatcher.release_slot(holder, None, SLOW_RUNTIME)
    dispatcher.enqueue_entry(holder, None, 1)
    running = dequeue_all(dispatcher, 1)
    assert holder not in running
    fire = enqueue_entries(dispatcher, "serial", [9], now=2)
    finish_attempt(dispatcher, running[0])
    assert dequeue_all(dispatcher, 2) == [holder]
    assert holder.reason == "Scheduled work of its job waits for it to finish"
    finish_attempt(dispatcher, holder)
    assert dequeue_all(dispatcher, 2) == fire


@pytest.mark.parametrize("parallel", [None, 1])
def test_requests_are_served_round_robin_regardless_of_priority(parallel):
    dispatcher = create_dispatcher(1)
    dispatcher.configure_job("a", parallel, None)
    enqueue_entries(dispatcher, "a", range(4), "rerun", request=1, priority=9)
    enqueue_entries(dispatcher, "a", range(10, 12), "rerun", request=2)
    assert [entry.request for entry in run_serially(dispatcher)] == [1, 2, 1, 2, 1, 1]


def test_single_runs_go_last():
    dispatcher = create_dispatcher(1)
    for kind, priority in [("single", 9), ("schedule", 5), ("rerun", 0)]:
        enqueue_entries(dispatcher, kind, kind=kind, priority=priority)
    assert [entry.kind for entry in run_serially(dispatcher)] == ["rerun", "schedule", "single"]


def test_equal_effective_priority_goes_to_the_level_and_then_the_longest_wait():
    dispatcher = create_dispatcher(1)
    enqueue_entries(dispatcher, "oldest", priority=-9)
    enqueue_entries(dispatcher, "aged", priority=1, now=50)
    (quick,) = enqueue_entries(dispatcher, "quick", priority=2, now=690)
    dispatcher.reserve_slot(quick, None)
    dispatcher.release_slot(quick, None, 15)
    enqueue_entries(dispatcher, "fresh", priority=2, now=110)
    enqueue_entries(dispatcher, "urgent", priority=3, now=699)
    assert [(entry.job, entry.reason) for entry in run_serially(dispatcher, 700)] == [
        ("oldest", "Aging increased priority to -8"),
        ("urgent", "Highest priority (3)"),
        ("quick", "Shorter steps than others of its priority"),
        ("aged", "Aging increased priority to 2"),
        ("fresh", "First in line among scheduled runs"),
    ]


def test_inherited_priority_overtakes_unless_windows_queue_for_a_permit():
    for parallel, expected in [(None, [2, 50, 0, 1]), (1, [0, 1, 2, 50])]:
        dispatcher = create_dispatcher(1)
        dispatcher.configure_job("up", parallel, None)
        enqueue_entries(dispatcher, "other", [50], priority=5)
        needed = enqueue_entries(dispatcher, "up", range(3))[2]
        assert dispatcher.inherit_priority(needed, 9, scheduled=True)
        assert not dispatcher.inherit_priority(needed, 7, scheduled=True)
        assert [entry.order for entry in run_serially(dispatcher)] == expected
        assert needed.reason == "Inherited priority 9 from work that waits for it"


def test_a_rerun_that_scheduled_work_waits_for_takes_the_free_slot():
    dispatcher = create_dispatcher(4, serve=True)
    needed = enqueue_entries(dispatcher, "a", range(10), "rerun")[9]
    dequeue_all(dispatcher)
    dispatcher.inherit_priority(needed, 0, scheduled=True)
    assert dequeue_all(dispatcher) == [needed]
    assert needed.reason == "Scheduled work waits for this re-run"


def test_an_instance_keeps_its_permit_between_steps():
    dispatcher = create_dispatcher(4)
    dispatcher.configure_job("a", 1, None)
    first, second = enqueue_entries(dispatcher, "a", range(2))
    dequeue_all(dispatcher)
    assert not dispatcher.release_slot(first, None, SLOW_RUNTIME)
    assert dequeue_all(dispatcher) == []
    dispatcher.finish_entry(first)
    assert dequeue_all(dispatcher) == [second]


def test_retain_slot_yields_to_the_queue_for_a_pool_and_to_scheduled_work():
    dispatcher = create_dispatcher(2, {"p": 1})
    first, _ = enqueue_entries(dispatcher, "a", range(2), "rerun")
    dequeue_all(dispatcher)
    assert dispatcher.release_slot(first, None, 60)
    assert dispatcher.retain_slot(first, "p")
    (waiter,) = enqueue_entries(dispatcher, "b", kind="rerun", pool="p")
    dispatcher.release_slot(first, "p", NEUTRAL_RUNTIME)
    assert not dispatcher.retain_slot(first, "p")
    dispatcher.finish_entry(waiter)
    assert dispatcher.retain_slot(first, "p")
    enqueue_entries(dispatcher, "today")
    dispatcher.release_slot(first, "p", NEUTRAL_RUNTIME)
    assert not dispatcher.retain_slot(first, None)


def test_a_reload_applies_to_work_that_is_queued_and_running():
    dispatcher = create_dispatcher(2, tenants={"t": 0.5})
    entries = enqueue_entries(dispatcher, "a", range(9))
    assert dequeue_all(dispatcher) == entries[:2]
    dispatcher.configure_job("a", None, "t")
    dispatcher.configure_limits(6, {}, {"t": 0.5}, False, 60)
    assert dequeue_all(dispatcher) == entries[2:3]
    dispatcher.configure_job("a", 4, None)
    assert dequeue_all(dispatcher) == entries[3:4]


def test_adopted_work_counts_against_the_limits():
    dispatcher = create_dispatcher(1)
    adopted = [QueueEntry(None, "a", "schedule", 0, window, 0) for window in range(2)]
    for entry in adopted:
        dispatcher.reserve_slot(entry, None)
    waiting = enqueue_entries(dispatcher, "b")
    finish_attempt(dispatcher, adopted[0])
    assert dequeue_all(dispatcher) == []
    finish_attempt(dispatcher, adopted[1])
    assert dequeue_all(dispatcher) == waiting


@pytest.mark.parametrize(
    ("job", "kind", "pool", "expected"),
    [
        ("free", "schedule", None, "all 8 slots are busy"),
        ("free", "schedule", "warehouse", "pool warehouse is full (2)"),
        ("ingest", "schedule", None, "ingest runs one instance at a time"),
        ("shared", "schedule", None, "tenant growth holds its share of the slots (1)"),
        ("free", "rerun", None, "the last slot is kept free for scheduled work"),
        ("capped", "rerun", None, "its re-run is at --max-parallel 3"),
    ],
)
def test_the_blocking_limit_is_named(job, kind, pool, expected):
    dispatcher = create_dispatcher(8, {"warehouse": 2}, {"growth": 0.01}, serve=True)
    dispatcher.configure_job("ingest", 1, None)
    dispatcher.configure_job("shared", None, "growth")
    dispatcher.limit_request(1, 3)
    entries = enqueue_entries(dispatcher, job, range(20), kind, request=int(job == "capped"), pool=pool)
    dequeue_all(dispatcher)
    assert format_blocking_limit(dispatcher.find_blocking_limit(entries[-1])) == expected


def test_the_rerun_quota_is_named():
    dispatcher = create_dispatcher(4)
    reruns = enqueue_entries(dispatcher, "a", range(5), "rerun")
    dispatcher.dequeue_next_entry(0)
    enqueue_entries(dispatcher, "b")
    assert (
        format_blocking_limit(dispatcher.find_blocking_limit(reruns[1]))
        == "re-runs hold their quarter of the slots (1) while scheduled work is ready"
    )


def test_finished_entries_are_garbage_collected():
    class Owner:
        pass

    dispatcher = create_dispatcher(4, {"p": 1})
    dispatcher.reserve_slot(QueueEntry(None, "a", "schedule", 0, -2, 0), "p")
    enqueue_entries(dispatcher, "a", [-1], pool="p")
    owners = weakref.WeakSet()

    def run_churn(requests):
        for request in requests:
            dispatcher.limit_request(request, 2)
            blocked = QueueEntry(Owner(), "a", "schedule", 0, request, 0)
            rerun = QueueEntry(Owner(), "a", "rerun", request, request, request)
            owners.update([blocked.owner, rerun.owner])
            dispatcher.enqueue_entry(blocked, "p", request)
            dispatcher.enqueue_entry(rerun, None, request)
            assert dispatcher.dequeue_next_entry(request) is rerun
            dispatcher.release_slot(rerun, None, NEUTRAL_RUNTIME)
            dispatcher.finish_entry(rerun)
            dispatcher.finish_entry(blocked)
            dispatcher.forget_request(request)
        gc.collect()
        return len(gc.get_objects())

    before = run_churn(range(100))
    assert run_churn(range(100, 3000)) - before < 500
    assert len(owners) < 20
