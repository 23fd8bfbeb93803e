"""Combines the jobs of a simulation into their groups, for its timeline and its table."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.job_rollup import format_label, roll_up_jobs
from tidegate.scheduler.simulation.results import JobSummary, Simulation


def roll_up_simulation(simulation: Simulation, definitions: Mapping[str, JobDefinition], limit: int) -> Simulation:
    """Return `simulation` with each group or matrix as one job, if it has more than `limit` jobs."""
    summaries = {summary.job: summary for summary in simulation.jobs}
    labels = {format_label(*item): item[1] for item in roll_up_jobs(summaries, definitions, limit).items()}
    if len(labels) == len(summaries):
        return simulation
    labels_by_job = {job: label for label, jobs in labels.items() for job in jobs}
    return replace(
        simulation,
        jobs=[_merge_summaries(label, [summaries[job] for job in jobs]) for label, jobs in labels.items()],
        instances=[replace(row, job=labels_by_job.get(row.job, row.job)) for row in simulation.instances],
        blocked=[replace(row, job=labels_by_job.get(row.job, row.job)) for row in simulation.blocked],
    )


def _merge_summaries(label: str, summaries: list[JobSummary]) -> JobSummary:
    """Return the totals of `summaries`, with the duration of the longest job."""
    totals: Counter[str] = Counter()
    for summary in summaries:
        totals.update(
            {name: getattr(summary, name) for name in ("instances", "ok", "failed", "unfinished", "missed", "runs")}
        )
    return replace(
        max(summaries, key=lambda summary: summary.duration_seconds),
        job=label,
        slowest_seconds=max(
            (row.slowest_seconds for row in summaries if row.slowest_seconds is not None), default=None
        ),
        finished_at=max(filter(None, (row.finished_at for row in summaries)), key=datetime.fromisoformat, default=None),
        is_batched=any(summary.is_batched for summary in summaries),
        **totals,
    )
