"""The summary of a job. It omits commands and `env`, which may contain secrets."""

from msgspec import Struct

from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.schedule.description import format_schedule


class JobFacts(Struct):
    job: str
    description: str | None
    cron: str | None
    period: str
    timezone: str
    external: bool
    paused: bool
    removed: bool  # from the files; its history is kept
    file: str
    steps: list[str]
    upstream: list[str]
    downstream: list[str]
    next_fire: str | None
    schedule: str  # `cron`, `every` or the period, with the calendar
    group: str | None
    matrix: dict[str, str]
    owner: str | None
    tags: list[str]


def build_job_summary(snapshot: ProjectSnapshot, job: str) -> JobFacts:
    """Return the summary of `job`."""
    record, timeline = snapshot.jobs[job], snapshot.get_timeline(job)
    definition, schedule = record.definition, record.definition.schedule
    upcoming = snapshot.get_next_instance(job)
    fires = (
        schedule.has_fires
        and not (record.removed or definition.external)
        and definition.is_active_at(upcoming.boundary)
    )
    return JobFacts(
        job,
        definition.description,
        schedule.cron,
        schedule.period,
        schedule.timezone,
        definition.external,
        record.paused,
        record.removed,
        record.file,
        [step.name for step in definition.steps],
        list(dict.fromkeys(edge.upstream for edge in snapshot.graph.get_upstream_edges(job))),
        list(
            dict.fromkeys(
                edge.job for edge in snapshot.graph.get_downstream_edges(job) if not snapshot.jobs[edge.job].removed
            )
        ),
        timeline.format_iso(upcoming.fires_at) if fires else None,
        format_schedule(schedule),
        definition.group,
        definition.matrix,
        definition.owner,
        list(definition.tags),
    )
