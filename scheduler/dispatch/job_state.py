"""The dispatcher's state for one job: its instance permits, feedback level and job queues."""

from collections.abc import Hashable

from tidegate.scheduler.dispatch.job_queue import JobQueue
from tidegate.scheduler.dispatch.limits import ConcurrencyLimit
from tidegate.scheduler.dispatch.protocols import Queueable
from tidegate.scheduler.dispatch.scheduling_class import RerunSchedulingClass, SchedulingClass

# Jobs start at level 0. The bound lets a job's level recover quickly after its step durations change.
TOP_LEVEL = 3


class JobDispatchState[E: Queueable]:
    __slots__ = (
        "_blockers",
        "_scheduled_blocked",
        "instance_permits",
        "level",
        "open",
        "open_to_reruns",
        "parallel",
        "queues",
        "scheduled_queue_count",
        "slots",
        "tenant",
        "tenant_name",
    )

    def __init__(self, name: str, blockers: SchedulingClass[E]) -> None:
        self.parallel: int | None = None
        self.instance_permits = ConcurrencyLimit(name)
        self.slots = ConcurrencyLimit(name)  # only a counter, so that a reload can move it to another tenant
        self.tenant_name: str | None = None
        self.tenant: ConcurrencyLimit | None = None
        self.level = 0
        self.queues: dict[Hashable, JobQueue[E]] = {}
        self.scheduled_queue_count = 0  # queues of scheduled runs that wait for a permit
        self.open = True
        self.open_to_reruns = True
        self._scheduled_blocked = False
        self._blockers = blockers

    def enqueue_entry(
        self,
        entry: E,
        scheduling_class: SchedulingClass[E],
        pool: ConcurrencyLimit | None,
        request: RerunSchedulingClass[E] | None,
    ) -> JobQueue[E]:
        """Add `entry` to the job queue for its kind, `pool` and `request`, and return that queue."""
        # Entries that wait for a permit start in window order; the others start in priority order.
        priority = entry.priority if entry.has_permit or self.parallel is None else None
        key = (entry.kind, request, pool, entry.has_permit, priority)
        job_queue = self.queues.get(key)
        if job_queue is None:
            limits = (pool, self.tenant, None if request is None or entry.has_permit else request.limit)
            job_queue = self.queues[key] = JobQueue(key, entry, scheduling_class, limits)
            self._update_scheduled_count(job_queue, 1)
        if job_queue.add_entry(entry):
            self._update_queue_position(job_queue)
        return job_queue

    def dequeue_entry(self, entry: E, job_queue: JobQueue[E]) -> None:
        """Remove `entry` from `job_queue`, and delete the queue if it is then empty."""
        job_queue.remove_entry(entry)
        if job_queue.size:
            self._update_queue_position(job_queue)
        else:
            job_queue.release_resource_queue()
            del self.queues[job_queue.key]
            self._update_scheduled_count(job_queue, -1)

    def refresh_permit_state(self) -> None:
        """Reposition the job queues after a change to the permits or to `scheduled_queue_count`."""
        permits = self.instance_permits
        is_open = permits.held < permits.capacity
        open_to_reruns = is_open and permits.can_admit_rerun(self.scheduled_queue_count > 0)
        state = (is_open, open_to_reruns, self.scheduled_queue_count > 0 and not is_open)
        if state != (self.open, self.open_to_reruns, self._scheduled_blocked):
            self.open, self.open_to_reruns, self._scheduled_blocked = state
            for job_queue in self.queues.values():
                self._update_queue_position(job_queue)

    def move_level(self, delta: int) -> None:
        """Add `delta` to the feedback level, unless that would exceed `TOP_LEVEL` in either direction."""
        if abs(self.level + delta) <= TOP_LEVEL:
            self.level += delta
            for job_queue in self.queues.values():
                self._update_queue_position(job_queue)

    def _update_scheduled_count(self, job_queue: JobQueue[E], delta: int) -> None:
        if job_queue.kind == "schedule" and not job_queue.started:
            self.scheduled_queue_count += delta
            if self.parallel is not None:
                self.refresh_permit_state()

    def _update_queue_position(self, job_queue: JobQueue[E]) -> None:
        """Keep `job_queue` in its resource queue only while `parallel` allows its first entry to start."""
        if job_queue.started and job_queue.kind != "schedule":
            # If it were queued behind a backfill, a permit holder would block scheduled runs until that ends.
            job_queue.move_to(self._blockers if self._scheduled_blocked else job_queue.base_class)
        if job_queue.started or (self.open_to_reruns if job_queue.kind == "rerun" else self.open):
            job_queue.resource_queue.upsert_job_queue(job_queue, self.level)
        else:
            job_queue.resource_queue.remove_job_queue(job_queue)
