"""Checks the step that a resume names."""

from tidegate.scheduler.model.formatting import format_job_names
from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.model.records import RequestSpec
from tidegate.scheduler.project.job_selection import resolve_jobs
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.errors import InputError

_MAX_STEPS_LISTED = 20


def validate_from_step(snapshot: ProjectSnapshot, spec: RequestSpec, selected: JobSelection) -> None:
    """Raise InputError if none of the jobs of `spec`, or of `selected` if it has none, has its `from_step`."""
    if not spec.from_step:
        return
    jobs = list(dict.fromkeys(span.job for span in spec.spans)) or resolve_jobs(snapshot, selected, "runnable")
    names = list(dict.fromkeys(step.name for job in jobs for step in snapshot.get_job(job).steps))
    if spec.from_step not in names:
        hint = f"the steps are {format_job_names(names, _MAX_STEPS_LISTED)}" if names else "there are no steps"
        raise InputError(f"there is no step named {spec.from_step!r} in {format_job_names(jobs)}; {hint}")
