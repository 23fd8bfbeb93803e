"""The result of `jobs`: what selectors can match of each job."""

from msgspec import Struct

from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.project.job_selection import resolve_jobs
from tidegate.scheduler.project.snapshot import ProjectSnapshot


class JobListing(Struct):
    """One job, with its group, its matrix values, its owner and its tags."""

    job: str
    group: str | None
    matrix: dict[str, str]
    owner: str | None
    tags: list[str]
    paused: bool


def list_jobs(snapshot: ProjectSnapshot, selection: JobSelection) -> list[JobListing]:
    """Return the selected jobs, by default all. A removed job is listed only by its exact name."""
    records = (snapshot.jobs[name] for name in resolve_jobs(snapshot, selection, "current", default_all=True))
    return [
        JobListing(job.name, job.group, dict(job.matrix), job.owner, list(job.tags), record.paused)
        for record in records
        for job in [record.definition]
    ]
