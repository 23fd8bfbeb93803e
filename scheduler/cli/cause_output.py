"""The text of root causes, for `why` and reports. Many causes are rolled up by kind and group."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import click
from msgspec.structs import replace

from tidegate.scheduler.cli.output import format_state
from tidegate.scheduler.model.formatting import format_count, format_counts, format_id_range, format_job_range
from tidegate.scheduler.model.job_rollup import roll_up_jobs
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.queries.root_causes import Cause
from tidegate.signals.escaping import escape_unprintable

CAUSES_SHOWN = 20
_MAX_JOBS_IN_COMMAND = 3


def format_causes(project: Project, causes: Sequence[Cause]) -> Iterator[str]:
    """Yield a line for each of the first root causes, or sets of them, followed by its suggested command."""
    if len(causes) <= CAUSES_SHOWN:
        yield from (*_format_cause(cause) for cause in causes)
        return
    label_causes = _roll_up_causes(project, causes)
    for label, members in label_causes[:CAUSES_SHOWN]:
        yield from _format_cause(members[0]) if len(members) == 1 else _format_cause_set(project, label, members)
    if omitted := Counter([*(cause.cause for cause in members) for _, members in label_causes[CAUSES_SHOWN:]]):
        counts = format_counts(omitted.most_common())
        yield f"  and {omitted.total():,} more; --json lists them all ({counts})"


def _roll_up_causes(project: Project, causes: Sequence[Cause]) -> list[tuple[str, list[Cause]]]:
    """Return each label with its causes of one kind. Failures come first if there are too many to show."""
    labels = roll_up_jobs((cause.job for cause in causes), project.get_definitions().jobs, CAUSES_SHOWN)
    labels_by_job = {job: label for label, members in labels.items() for job in members}
    causes_by_key = defaultdict(list)
    for cause in causes:
        causes_by_key[labels_by_job[cause.job], cause.cause].append(cause)
    label_causes = [(label, members) for (label, _), members in causes_by_key.items()]
    if len(label_causes) > CAUSES_SHOWN:
        label_causes.sort(key=lambda item: (item[1][0].cause != "failed", item[1][0].command is None))
    return label_causes


def _format_cause(cause: Cause) -> Iterator[str]:

    via = f", through {' > '.join(cause.path[1:-1])}" if len(cause.path) > 2 else ""
    via = via if len(cause.path) <= 7 else f", through {len(cause.path) - 2} jobs"
    subject = format_job_range(cause.job, cause.first, cause.last, cause.instances) + via
    yield f"  {format_state(cause.cause)}: {subject}: {escape_unprintable(cause.detail)}"
    if cause.command:
        yield _format_command(cause.command)


def _format_cause_set(project: Project, label: str, causes: list[Cause]) -> Iterator[str]:
    example, jobs = causes[0], tuple(dict.fromkeys(cause.job for cause in causes))
    first, last = min(cause.first for cause in causes), max(cause.last for cause in causes)
    instances = format_count(sum(cause.instances for cause in causes), "instance")
    count = (
        f"({instances}, with gaps)" if len(jobs) == 1 else f"({instances} of {len(jobs):,} jobs), such as {example.job}"
    )
    subject = f"{label if len(jobs) > 1 else example.job} {format_id_range(first, last)} {count}"
    yield f"  {format_state(example.cause)}: {subject}: {escape_unprintable(example.detail)}"
    if arguments := _merge_commands(project, label, jobs, causes, first, last):
        is_wider = (
            "--only" in arguments and len(jobs) > _MAX_JOBS_IN_COMMAND and not _is_whole_label(project, label, jobs)
        )
        yield _format_command(
            project.format_command(*arguments) + f"  # also runs the other jobs of {label}" * is_wider
        )
    elif commands := list(dict.fromkeys(cause.command for cause in causes if cause.command)):
        yield _format_command(
            commands[0] + f"  # and {len(commands) - 1:,} more; --json lists them all" * (len(commands) > 1)
        )


def _merge_commands(
    project: Project, label: str, jobs: tuple[str, ...], causes: list[Cause], first: str, last: str
) -> list[str] | None:
    """Return the arguments of one command that resolves `causes` and changes nothing that is OK, or None."""
    commands = {cause.suggested_command and replace(cause.suggested_command, jobs=()) for cause in causes}
    operations, command = {other and other.operation for other in commands}, causes[0].suggested_command
    if not (
        command
        and command.jobs
        and all(cause.suggested_command and cause.suggested_command.jobs == (cause.job,) for cause in causes)
    ):
        return None
    command = replace(command, jobs=jobs if len(jobs) <= _MAX_JOBS_IN_COMMAND else (label,))
    if len(commands) == 1 and (
        command.jobs == jobs or operations == {"repair"} or _is_whole_label(project, label, jobs)
    ):
        return command.build_arguments()
    # These select by state, so they may cover more jobs and instances than `causes` have.
    if operations == {"resume"}:
        return replace(command, first=first, last=last).build_arguments()
    if operations == {"rerun"} and causes[0].cause in ("missing", "skipped"):
        return [*replace(command, first=first, last=last).build_arguments(), "--only", "missing"]
    return None


def _is_whole_label(project: Project, label: str, jobs: Sequence[str]) -> bool:
    """Return whether `jobs`, which are in the group or matrix `label`, are all of its jobs."""
    return len(jobs) == sum(label in (job.group, job.base_name) for job in project.get_definitions().jobs.values())


def _format_command(command_line: str) -> str:
    return f"      {click.style(escape_unprintable(command_line), bold=True)}"
