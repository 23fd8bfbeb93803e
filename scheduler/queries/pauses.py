"""Explains a job's pause from the audit log."""

from tidegate.scheduler.model.formatting import format_attribution
from tidegate.scheduler.model.records import AuditEntry
from tidegate.scheduler.project.snapshot import ProjectSnapshot


def read_last_pause(snapshot: ProjectSnapshot, job: str) -> AuditEntry | None:
    """Return the audit entry of the latest pause of `job`, or None."""
    return snapshot.reader.read_last_pause(job)


def describe_pause(snapshot: ProjectSnapshot, job: str) -> str:
    """Return a sentence that says that the paused `job` is paused, by whom, and why."""
    entry = read_last_pause(snapshot, job)
    return f"{job} is paused {format_attribution(entry.actor, entry.reason)}" if entry else f"{job} is paused"
