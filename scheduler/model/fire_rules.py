"""The rules for missed fires and for deadlines, which the engine, the queries and the simulator share."""

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.records import Execution
from tidegate.signals.schedule.instance import Instance


def is_fire_missed(job: JobDefinition, instance: Instance, noticed_at: float) -> bool:
    """Return whether `noticed_at` is at least the job's `grace` after the fire time of `instance`."""
    return noticed_at - instance.fires_at >= job.grace


def should_run_fire(job: JobDefinition, instance: Instance, next_instance: Instance, now: float) -> bool:
    """Return whether a fire of `instance` at `now` runs it, under the job's `grace` and `catchup`."""
    if job.catchup == "all" or not is_fire_missed(job, instance, now):
        return True
    return job.catchup == "latest" and (next_instance.fires_at > now or not job.is_active_at(next_instance.boundary))


def get_deadline_time(job: JobDefinition, instance: Instance) -> float | None:
    """Return the time after which `instance` is late unless it is OK, or None if `job` has no deadline."""
    return None if job.deadline is None else instance.fires_at + job.deadline


def is_bound_by_deadline(execution: Execution) -> bool:
    """Return whether `execution` is scheduled or superseded a scheduled one. A re-run of history is never late."""
    return execution.request is None or execution.displaced_schedule
