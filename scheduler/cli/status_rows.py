"""Chooses the rows of `status` when there are too many jobs for a row each."""

from collections.abc import Mapping
from typing import NamedTuple

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.formatting import format_count, format_counts
from tidegate.scheduler.model.job_rollup import roll_up_jobs
from tidegate.scheduler.queries.status_grid import STATES_BY_URGENCY

MAX_STATUS_ROWS = 50


class StatusRows(NamedTuple):
    shown: dict[str, list[str]]  # the jobs of each row, by label
    omitted_note: str | None  # describes the other jobs


def select_status_rows(
    states_by_job: Mapping[str, str | None], definitions: Mapping[str, JobDefinition]
) -> StatusRows | None:
    """Return the rows for jobs with these most urgent states, or None if each job should have its own.

    A row is a group or a matrix, or a job if all are in the same one. If those are still too many, the rows are the
    most urgent of those that are not OK.
    """
    labels = roll_up_jobs(states_by_job, definitions, MAX_STATUS_ROWS)
    if len(labels) == len(states_by_job):
        return None
    if len(labels) == 1:
        labels = {job: [job] for job in states_by_job}
    if len(labels) <= MAX_STATUS_ROWS:
        return StatusRows(labels, None)
    urgencies = {
        label: max(STATES_BY_URGENCY.index(states_by_job[job] or "ok") for job in jobs)
        for label, jobs in labels.items()
    }
    urgent_labels = sorted(filter(urgencies.get, labels), key=lambda label: -urgencies[label])
    shown = {label: labels.pop(label) for label in urgent_labels[:MAX_STATUS_ROWS]}
    omitted_states = [states_by_job[job] for jobs in labels.values() for job in jobs]
    ok_count, unrecorded_count = omitted_states.count("ok"), omitted_states.count(None)
    counts = {
        "not OK": len(omitted_states) - ok_count - unrecorded_count,
        "OK": ok_count,
        "with no signal": unrecorded_count,
    }
    summary = format_counts(counts.items())
    return StatusRows(shown, f"{format_count(len(omitted_states), 'other job' if shown else 'job')}: {summary}")
