"""Selects the entry that gets the next slot. It is deterministic: the caller passes the time."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

from tidegate.scheduler.dispatch.blocking_limit import find_blocking_limit
from tidegate.scheduler.dispatch.job_state import TOP_LEVEL, JobDispatchState
from tidegate.scheduler.dispatch.limits import UNLIMITED, ConcurrencyLimit
from tidegate.scheduler.dispatch.queue_entry import QueueEntry
from tidegate.scheduler.dispatch.scheduling_class import RerunSchedulingClass, SchedulingClass
from tidegate.scheduler.model.reasons import BlockingLimit


class Dispatcher:
    """An entry is enqueued, dequeued and released once for each attempt, then finished. See docs/dispatch.md."""

    def __init__(self) -> None:
        self._slots = ConcurrencyLimit("slots")
        self._pools: dict[str, ConcurrencyLimit] = {}
        self._tenants: dict[str, ConcurrencyLimit] = {}
        self._quantum = 60.0
        self._jobs: dict[str, JobDispatchState[QueueEntry]] = {}
        self._requests: OrderedDict[int, RerunSchedulingClass[QueueEntry]] = OrderedDict()  # in round-robin order
        self._scheduled: SchedulingClass[QueueEntry] = SchedulingClass("First in line among scheduled runs")
        self._single: SchedulingClass[QueueEntry] = SchedulingClass("First in line among single runs")
        # Started re-runs and single runs that hold an instance permit for which scheduled work waits.
        self._blockers: SchedulingClass[QueueEntry] = SchedulingClass(
            "Scheduled work of its job waits for it to finish"
        )
        self._sequence = 0

    def configure_limits(
        self,
        slots: int | None,
        pools: Mapping[str, int],
        tenants: Mapping[str, float],
        keep_one_free: bool,
        quantum: float,
    ) -> None:
        """Set the limits. Attempts above a lowered limit keep running, and no new ones start."""
        self._slots.set_capacity(slots, keep_one_free and slots is not None and slots > 1)
        self._quantum = quantum
        for name in [*self._pools, *pools]:
            self._get_pool(name).set_capacity(pools.get(name))
        previous_tenants, self._tenants = self._tenants, {}
        if slots is not None:
            for name, share in tenants.items():
                self._tenants[name] = previous_tenants.get(name) or ConcurrencyLimit(name)
                self._tenants[name].set_capacity(max(1, int(share * slots + 1e-9)))  # 0.29 * 100 is just under 29
        for name, job in self._jobs.items():
            self.configure_job(name, job.parallel, job.tenant_name)

    def configure_job(self, job: str, parallel: int | None, tenant: str | None) -> None:
        """Set the job's `parallel` and tenant, also for its queued and running entries."""
        state = self._jobs.get(job) or self._add_job(job)
        share = None if tenant is None else self._tenants.get(tenant)
        regroup = share is not state.tenant or (parallel is None) != (state.parallel is None)
        queued_entries = [*job_queue.list_entries() for job_queue in state.queues.values()] if regroup else []
        for entry in queued_entries:
            self.withdraw_entry(entry)
        for limit, sign in ((state.tenant, -1), (share, 1)):
            if limit is not None:
                limit.held += sign * state.slots.held
                limit.reruns += sign * state.slots.reruns
        state.parallel, state.tenant_name, state.tenant = parallel, tenant, share
        # The reserved slot is useless to a job whose re-runs hold all its permits, so a job that can fill the slots
        # also reserves a permit.
        state.instance_permits.set_capacity(
            parallel, self._slots.keeps_one_free and (parallel or 0) >= self._slots.capacity
        )
        state.refresh_permit_state()
        for entry in queued_entries:
            self._add_to_job_queue(entry)

    def forget_job(self, job: str) -> None:
        """Delete the state of a job whose entries have all finished."""
        self._jobs.pop(job, None)

    def limit_request(self, request: int, max_parallel: int) -> None:
        """Allow at most `max_parallel` started instances of `request`."""
        self._get_request(request).limit.set_capacity(max_parallel)

    def forget_request(self, request: int) -> None:
        """Remove the limit of `request`, and delete its state once it has no entries."""
        state = self._requests.get(request)
        if state is not None:
            state.limit.set_capacity(None)
            if not state.entry_count:
                del self._requests[request]

    def enqueue_entry(self, entry: QueueEntry, pool: str | None, now: float) -> None:
        """Queue `entry` for a slot for its next step, replacing any earlier position in a queue."""
        if entry.job_queue is not None:
            self.withdraw_entry(entry)
        self._register_entry(entry)
        entry.pool = None if pool is None else self._get_pool(pool)
        entry.enqueued_at = now
        entry.sequence = self._sequence = self._sequence + 1
        self._add_to_job_queue(entry)

    def withdraw_entry(self, entry: QueueEntry) -> None:
        """Remove `entry` from its queue, if it is queued."""
        if entry.job_queue is not None:
            entry.job_state.dequeue_entry(entry, entry.job_queue)
            entry.job_queue = None

    def dequeue_next_entry(self, now: float) -> QueueEntry | None:
        """Dequeue and return the next entry, which then holds one more slot. Return None if none can start."""
        slots = self._slots
        if slots.held >= slots.capacity:
            return None
        entry = self._select_rerun(now) if self._requests or self._blockers.resource_queues else None
        if entry is None and self._scheduled.resource_queues:
            entry = self._scheduled.select_entry(now)
        if entry is None and self._blockers.resource_queues:
            entry = self._blockers.select_entry(now)  # may use the reserved slot: scheduled work waits for these
        if entry is None and self._single.resource_queues:
            entry = self._single.select_entry(now)
        if entry is not None:
            if not entry.has_permit:
                self._acquire_instance_permit(entry)
            self.withdraw_entry(entry)
            self._acquire_slot(entry, entry.pool)
        return entry

    def release_slot(self, entry: QueueEntry, pool: str | None, runtime: float) -> bool:
        """Release the slot of an ended attempt. Return whether its instance may retain it for the next step."""
        job = entry.job_state
        rerun = entry.kind == "rerun"
        entry.slots_held -= 1
        self._slots.release(rerun)
        job.slots.release(rerun)
        if job.tenant is not None:
            job.tenant.release(rerun)
        if pool is not None:
            held = entry.pools_held
            index = held.index(self._pools[pool])
            held[index].release(rerun)
            entry.pools_held = held[:index] + held[index + 1 :]
        if runtime > self._quantum:
            job.move_level(-1)
            return False
        if job.level < TOP_LEVEL and self.is_quick(runtime):
            job.move_level(1)
        return True

    def is_quick(self, runtime: float) -> bool:
        """Return whether a step of `runtime` seconds raises its job's feedback level."""
        return runtime * 4 <= self._quantum

    def retain_slot(self, entry: QueueEntry, pool: str | None) -> bool:
        """Reacquire the slot just released, for the next step. Return False if a limit forbids it."""
        slots, tenant = self._slots, entry.job_state.tenant
        pool_limit = None if pool is None else self._get_pool(pool)
        if slots.is_full() or (tenant is not None and tenant.is_full()):
            return False
        # A pool's last unit goes to the queued entry that `dequeue_next_entry` would select.
        if pool_limit is not None and pool_limit.held + (pool_limit.waiting > 0) >= pool_limit.capacity:
            return False
        if entry.kind == "rerun":
            closed_limits = self._find_limits_closed_to_reruns() if self._scheduled.resource_queues else ()
            if (
                not slots.can_admit_rerun(slots in closed_limits)
                or pool_limit in closed_limits
                or tenant in closed_limits
            ):
                return False
        self._acquire_slot(entry, pool_limit)
        entry.reason = "Kept its slot from the step before"
        return True

    def reserve_slot(self, entry: QueueEntry, pool: str | None) -> None:
        """Count an attempt that is already running, even above the limits."""
        self.reserve_instance_permit(entry)
        self._acquire_slot(entry, None if pool is None else self._get_pool(pool))

    def reserve_instance_permit(self, entry: QueueEntry) -> None:
        """Count an execution that has already started, even above the limits."""
        if entry.has_permit:
            return
        was_queued = entry.job_queue is not None
        self._register_entry(entry)
        self.withdraw_entry(entry)
        self._acquire_instance_permit(entry)
        if was_queued:
            self._add_to_job_queue(entry)

    def finish_entry(self, entry: QueueEntry) -> None:
        """Release the permit of an execution that ends or waits again. `entry` may be enqueued again later."""
        if entry.job_queue is not None:
            self.withdraw_entry(entry)
        request = entry.request_state
        if entry.has_permit:
            entry.has_permit = False
            job = entry.job_state
            job.instance_permits.release(entry.kind == "rerun")
            if job.parallel is not None:
                job.refresh_permit_state()
            if request is not None:
                request.limit.held -= 1
        if request is not None:
            entry.request_state = None
            request.entry_count -= 1
            if not request.entry_count and request.limit.capacity == UNLIMITED:
                del self._requests[entry.request]

    def inherit_priority(self, entry: QueueEntry, priority: int, scheduled: bool) -> bool:
        """Raise `entry` to the priority of a waiting dependent. Return whether its priority or kind changed."""
        promote = scheduled and entry.kind == "rerun"
        if not promote and priority <= entry.priority:
            return False
        was_queued = entry.job_queue is not None
        self.withdraw_entry(entry)
        if priority > entry.priority:
            entry.priority, entry.inherited = priority, True
        if promote:
            entry.kind = "schedule"
            if entry.has_permit:
                self._stop_counting_as_rerun(entry)
        if was_queued:
            self._add_to_job_queue(entry)
        return True

    def find_blocking_limit(self, entry: QueueEntry) -> BlockingLimit | None:
        """Return the limit that prevents the queued `entry` from starting, if there is one."""
        return find_blocking_limit(entry, self._slots, self._find_limits_closed_to_reruns())

    def _select_rerun(self, now: float) -> QueueEntry | None:
        closed_limits = self._find_limits_closed_to_reruns() if self._scheduled.resource_queues else ()
        if not self._slots.can_admit_rerun(self._slots in closed_limits):
            return None
        if self._blockers.resource_queues and (entry := self._blockers.select_entry(now, closed_limits)):
            return entry
        for number, request in self._requests.items():
            if entry := request.select_entry(now, closed_limits):
                self._requests.move_to_end(number)
                return entry
        return None

    def _find_limits_closed_to_reruns(self) -> Sequence[ConcurrencyLimit]:
        """Return the limits in which re-runs have reached their quota and scheduled work is ready to start.

        Scheduled work that is blocked by anything but re-runs closes no limit, since the capacity would be idle.
        """
        closed_limits = []
        can_start = False
        for queue in self._scheduled.resource_queues.values():
            if queue.by_wait:
                full_limits = [limit for limit in queue.limits if limit.is_full()]
                can_start = can_start or not full_limits
                if all(limit.is_over_rerun_quota() for limit in full_limits):
                    shared_limits = queue.required_limits[:2]
                    closed_limits += [limit for limit in shared_limits if limit and not limit.can_admit_rerun(True)]
        if can_start and not self._slots.can_admit_rerun(True):
            closed_limits.append(self._slots)
        return closed_limits

    def _add_job(self, name: str) -> JobDispatchState[QueueEntry]:
        job = self._jobs[name] = JobDispatchState(name, self._blockers)
        return job

    def _get_pool(self, name: str) -> ConcurrencyLimit:
        return self._pools.get(name) or self._pools.setdefault(name, ConcurrencyLimit(name))

    def _get_request(self, number: int) -> RerunSchedulingClass[QueueEntry]:
        return self._requests.get(number) or self._requests.setdefault(number, RerunSchedulingClass())

    def _register_entry(self, entry: QueueEntry) -> None:
        entry.job_state = self._jobs.get(entry.job) or self._add_job(entry.job)
        if entry.request_state is None and entry.requested:
            request = entry.request_state = self._get_request(entry.request)
            request.entry_count += 1

    def _add_to_job_queue(self, entry: QueueEntry) -> None:
        request = entry.request_state
        if request is not None and entry.kind == "rerun":
            scheduling_class: SchedulingClass[QueueEntry] = request
        else:
            scheduling_class = self._single if entry.kind == "single" else self._scheduled
        entry.job_queue = entry.job_state.enqueue_entry(entry, scheduling_class, entry.pool, request)

    def _acquire_instance_permit(self, entry: QueueEntry) -> None:
        entry.has_permit = True
        job = entry.job_state
        job.instance_permits.acquire(entry.kind == "rerun")
        if job.parallel is not None:
            job.refresh_permit_state()
        if entry.request_state is not None:
            entry.request_state.limit.held += 1

    def _acquire_slot(self, entry: QueueEntry, pool: ConcurrencyLimit | None) -> None:
        job = entry.job_state
        rerun = entry.kind == "rerun"
        entry.slots_held += 1
        self._slots.acquire(rerun)
        job.slots.acquire(rerun)
        if job.tenant is not None:
            job.tenant.acquire(rerun)
        if pool is not None:
            pool.acquire(rerun)
            entry.pools_held += (pool,)

    def _stop_counting_as_rerun(self, entry: QueueEntry) -> None:
        job = entry.job_state
        for limit in (self._slots, job.slots, job.tenant):
            if limit is not None:
                limit.reruns -= entry.slots_held
        for pool in entry.pools_held:
            pool.reruns -= 1
        job.instance_permits.reruns -= 1
        job.refresh_permit_state()
