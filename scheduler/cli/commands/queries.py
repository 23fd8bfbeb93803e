"""Commands that only read."""

from collections.abc import Iterable
from typing import Any
lazy import textwrap

import click

from tidegate.scheduler.cli import options
from tidegate.scheduler.cli.commands.history import history
from tidegate.scheduler.cli.commands.logs import logs
from tidegate.scheduler.cli.options import declare_command, declare_options, open_queries
from tidegate.scheduler.cli.output import format_state, format_table, print_result
from tidegate.scheduler.cli.step_output import format_steps_not_run
from tidegate.scheduler.model.formatting import format_count, format_id_range
from tidegate.scheduler.model.operation_options import StatusOptions
from tidegate.signals.escaping import escape_unprintable
lazy from tidegate.scheduler.cli.cause_output import format_causes
lazy from tidegate.scheduler.cli.history_output import format_wait_chain
lazy from tidegate.scheduler.cli.status_output import print_status
lazy from tidegate.scheduler.model.params import format_params
lazy from tidegate.scheduler.queries.status import InstanceDetail
lazy from tidegate.signals.time.durations import format_duration


@declare_command("jobs", "jobs", "jobs 'd*' --json")
@options.optional_jobs
@options.job_selection
def list_jobs(jobs: tuple[str, ...], **keywords: Any) -> None:
    """List the jobs that selectors match; by default all.

    A selector is a job's name, a group, a matrix job, a glob, tag:NAME or owner:NAME.
    """
    listings = open_queries().jobs(jobs, **keywords)

    def format_text() -> list[str]:
        rows = [
            (
                listing.job,
                listing.group or "",
                " ".join(f"{dimension}={value}" for dimension, value in listing.matrix.items()),
                listing.owner or "",
                ",".join(listing.tags),
                "paused" * listing.paused,
            )
            for listing in listings
        ]
        return (
            format_table(("job", "group", "matrix", "owner", "tags", "state"), rows, omit_empty=True)
            if rows
            else ["no jobs"]
        )

    print_result(listings, format_text)


@declare_command(
    "status", "status", "status --state failed,stale", "status hourly --from 2026-03-01 --to 2026-03-07 --json"
)
@options.optional_jobs
@options.time_range
@declare_options(StatusOptions)
@click.option(
    "--grid/--list", default=None, help="A job-by-time grid, or a line for each signal. Default: a grid on a terminal."
)
def status(jobs: tuple[str, ...], grid: bool | None, **keywords: Any) -> None:
    """Show what has run, what is running and what waits."""
    print_status(open_queries(), jobs, grid, **keywords)


@declare_command("show", "show daily 20260303")
@options.job
@options.instance
def show_instance(job: str, instance: str) -> None:
    """Show an instance's signal, executions and attempts."""
    detail = open_queries().show(job, instance)
    print_result(detail, lambda: _format_instance_detail(detail))


@declare_command("why", "why daily 20260303")
@options.optional_jobs
@options.instance
@options.job_selection
def why(jobs: tuple[str, ...], instance: str, **keywords: Any) -> None:
    """Explain what instances wait for, how to unblock them, and what made them late."""
    if not (jobs or keywords["all"]):
        raise click.UsageError(f"Missing argument 'ID'. Give a job and an instance, as in `why {instance} yesterday`.")
    queries = open_queries()
    explanation = queries.why(jobs, instance, **keywords)

    def format_text() -> Iterable[str]:
        reason = f": {escape_unprintable(explanation.reason)}" if explanation.reason else ""
        yield f"{explanation.job} {explanation.instance} is {format_state(explanation.state)}{reason}"
        yield from format_causes(queries.project, explanation.causes)
        if explanation.wait_chain:
            yield from format_wait_chain(explanation.wait_chain)

    print_result(explanation, format_text)


@declare_command("schedule", "schedule daily --from 2026-03-01 --to 2026-03-07")
@options.job
@options.time_range
def schedule(job: str, **selection: Any) -> None:
    """List a job's instances and their windows. By default, the next ten."""
    instances = open_queries().schedule(job, **selection)
    rows = (
        (instance.instance, instance.fires_at, instance.window_start, instance.window_end) for instance in instances
    )
    print_result(instances, lambda: format_table(("instance", "fires at", "window from", "window to"), list(rows)))


@declare_command("deps", "deps daily 20260303")
@options.job
@options.instance
def deps(job: str, instance: str) -> None:
    """List the instances that one needs, and those that need it."""
    dependencies = open_queries().deps(job, instance)

    def format_text() -> Iterable[str]:
        # A job that needs no instance may still wait for a file or a command.
        sections = (
            ("needs", dependencies.upstream, " no instance"),
            ("is needed by", dependencies.downstream, " nothing"),
        )
        for title, jobs, empty_text in sections:
            yield click.style(title, bold=True) + ("" if jobs else empty_text)
            for name, ids in jobs.items():
                yield f"  {name}: {format_count(len(ids), 'instance')}"
                id_text = " ".join(ids) if len(ids) <= 100 else format_id_range(ids[0], ids[-1])
                yield from textwrap.wrap(id_text, 100, initial_indent="    ", subsequent_indent="    ")

    print_result(dependencies, format_text)


@declare_command("audit", "audit", "audit daily --limit 500")
@options.optional_jobs
@options.job_selection
@click.option("--limit", type=click.IntRange(1, 10**9), default=100, metavar="N", help="The latest N. Default: 100.")
def audit(jobs: tuple[str, ...], **keywords: Any) -> None:
    """List operations and signal ownership changes, oldest first."""
    entries = open_queries().audit(jobs, **keywords)[::-1]
    rows = [
        (entry.at, entry.actor, entry.action, entry.job or "", escape_unprintable(entry.detail), entry.reason or "")
        for entry in entries
    ]
    reason_header = "reason" if any(entry.reason for entry in entries) else ""
    print_result(entries, lambda: format_table(("when", "who", "did", "job", "detail", reason_header), rows))


def _format_instance_detail(detail: InstanceDetail) -> Iterable[str]:
    yield (
        f"{detail.job} {detail.instance}: "
        f"{format_state(detail.state)}{', ' + format_state('stale') if detail.stale else ''}"
    )
    yield f"  window  {detail.window_start} to {detail.window_end}"
    yield f"  due     {detail.fires_at}"
    yield f"  signal  {detail.status} {detail.compete_priority} {detail.execute_id}"
    if detail.version is not None:
        parts = {"version": detail.version, "steps": detail.definition_hash, "commit": detail.commit}
        yield f"  code    {', '.join(f'{label} {value}' for label, value in parts.items() if value)}"
    if detail.params:
        yield f"  params  {format_params(detail.params)}"
    if detail.resume_step:
        yield f"  resume  at {detail.resume_step}"
    for execution in detail.executions:
        actor_text = f" by {execution.requested_by}" if execution.requested_by else ""
        time_text = f" at {execution.requested_at}" if execution.requested_at else ""
        yield f"\n{execution.execute_id}: {execution.kind}{actor_text}{time_text}, {format_state(execution.state)}"
        if execution.reason:
            yield f"  {escape_unprintable(execution.reason)}"
        if execution.params:
            yield f"  params: {format_params(execution.params)}"
        if batch := execution.batch:
            yield f"  in a batch of {batch.instances:,}: {format_id_range(batch.first, batch.last)}"
        rows = [
            (
                f"{step.name} ({attempt.batch})" if attempt.batch else step.name,
                str(attempt.attempt),
                attempt.state + " (tolerated)" * (step.tolerated and attempt is step.history[-1]),
                attempt.started_at,
                "" if attempt.seconds is None else format_duration(attempt.seconds),
                attempt.reason,
                escape_unprintable(attempt.message or ""),
            )
            for step in execution.steps
            for attempt in step.history
        ]
        if rows:
            yield from (
                f"  {line}"
                for line in format_table(("step", "try", "state", "started", "took", "chosen for", ""), rows)
            )
        yield from (f"  {line}" for line in format_steps_not_run(execution.steps_not_run))
        for step in execution.steps:
            for name, value in step.outputs.items():
                yield escape_unprintable(
                    f"  output of {step.name}: {name}={value[:200]}{'...' if len(value) > 200 else ''}"
                )


COMMANDS = [list_jobs, status, show_instance, why, history, logs, schedule, deps, audit]
