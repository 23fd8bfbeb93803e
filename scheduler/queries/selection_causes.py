"""`why` for a selection, which may have several jobs and instances."""

from collections import Counter

from tidegate.scheduler.model.formatting import format_count, format_counts
from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.project.job_selection import get_named_jobs, resolve_jobs
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.selection import (
    clip_range,
    resolve_id_range,
    resolve_instance,
    validate_instance_count,
)
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.lateness import explain_lateness, explain_worst_lateness
from tidegate.scheduler.queries.root_causes import Explanation, explain_instance, explain_instances, get_instance_state
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import Instance

_STATES_BY_URGENCY = ("failed", "cancelled", "waiting", "queued", "running", "missing", "skipped", "ok")


def explain_selection(project: Project, snapshot: ProjectSnapshot, jobs: JobSelection, instance_id: str) -> Explanation:
    """Return the result of `why`. For several instances, it has the most urgent state, and the counts as its reason."""
    named_jobs, names = get_named_jobs(jobs), resolve_jobs(snapshot, jobs)
    instances = [
        (job, instance)
        for job in names
        if job in named_jobs or len(names) == 1 or not snapshot.jobs[job].removed
        for instance in _list_instances(snapshot, job, instance_id, job in named_jobs)
    ]
    if not instances:
        raise InputError(f"no selected job has an instance at {instance_id}; `tidegate schedule JOB` lists a job's")
    if len(instances) == 1:
        explanation = explain_instance(project, snapshot, *instances[0])
        explanation.wait_chain = explain_lateness(snapshot, *instances[0])
        return explanation
    counts = Counter(get_instance_state(snapshot, job, instance.boundary) for job, instance in instances)
    states = sorted(counts, key=_STATES_BY_URGENCY.index)
    reason = f"of {format_count(len(instances), 'instance')}, " + format_counts(
        (state, counts[state]) for state in states
    )
    causes = explain_instances(project, snapshot, instances)
    chain = explain_worst_lateness(snapshot, instances)
    return Explanation(" ".join(jobs.selectors) or "--all", instance_id, states[0], reason, causes, chain)


def _list_instances(snapshot: ProjectSnapshot, job: str, instance_id: str, is_named: bool) -> list[Instance]:
    if is_named:
        return [resolve_instance(snapshot, job, instance_id)]
    definition, selected = snapshot.get_job(job), resolve_id_range(snapshot, job, instance_id)
    if (instance_range := clip_range(selected, definition.start, definition.end)) is None:
        return []
    validate_instance_count(snapshot, [instance_range])
    return list(snapshot.get_timeline(job).list_between(instance_range.first, instance_range.last))
