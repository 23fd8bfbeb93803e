"""Finds the OK instances that were built with another `version` of their job."""

from collections.abc import Mapping

from tidegate.scheduler.model.records import JobRecord
from tidegate.scheduler.store import Reader


def find_version_mismatches(reader: Reader, records: Mapping[str, JobRecord]) -> list[tuple[str, int]]:
    """Return the job and boundary of each OK signal that is stale because of its version under `records`."""
    jobs = {name: record.definition for name, record in records.items() if not record.removed}
    versioned = {name: (job.version, job.version_since) for name, job in jobs.items() if job.version != 1}
    return [
        (name, boundary)
        for name, boundary in reader.list_other_versions(versioned)
        if name in jobs and jobs[name].is_versioned_at(boundary)
    ]
