"""Commands that change the stored state without running anything."""

from typing import Any, Literal

import click

from tidegate.scheduler.cli import options
from tidegate.scheduler.cli.commands.requests import run_request_and_exit
from tidegate.scheduler.cli.options import declare_command, declare_options, open_project, split_jobs_and_instance
from tidegate.scheduler.cli.output import print_result
from tidegate.scheduler.model.formatting import format_count, format_id_range
from tidegate.scheduler.model.operation_options import (
    CancelOptions,
    DryRunOptions,
    ForgetOptions,
    JobActionOptions,
    MarkOptions,
    ReasonOptions,
)
from tidegate.signals.escaping import escape_unprintable
lazy from tidegate.scheduler.cli.job_actions import confirm_forget, print_job_action


@declare_command("mark", "mark ok partner_feed 20260303", "mark ok daily --from 2026-02-01 --to yesterday --upstream")
@click.argument("result", type=click.Choice(["ok", "failed"], case_sensitive=False))
@options.jobs_then_instance
@declare_options(MarkOptions)
def mark(result: Literal["ok", "failed"], arguments: tuple[str, ...], **keywords: Any) -> None:
    """Set signals without running anything; by default the latest that is due."""
    tidegate = open_project()
    jobs, instance = split_jobs_and_instance(tidegate, arguments)
    run_request_and_exit(tidegate, lambda: tidegate.mark(result, jobs, instance, **keywords))


@declare_command("cancel", "cancel hourly --from 2026-01-01 --to 2026-01-31", "cancel --request 12")
@options.jobs_then_instance
@declare_options(CancelOptions)
@click.option("--request", type=int, metavar="N", help="Cancel what is left of this request, instead of a job.")
def cancel(arguments: tuple[str, ...], request: int | None, reason: str | None, **keywords: Any) -> None:
    """Stop unfinished instances; by default all of the jobs'.

    An instance that has not started gets its previous signal back.
    """
    if request is not None and not arguments and not any(keywords.values()):
        cancelled_count = open_project().cancel_request(request, reason=reason)
    elif request is None and (arguments or keywords["all"]):
        tidegate = open_project()
        cancelled_count = tidegate.cancel(*split_jobs_and_instance(tidegate, arguments), reason=reason, **keywords)
    else:
        raise click.UsageError("give a job, or --request alone")
    print_result({"cancelled": cancelled_count}, lambda: [f"cancelled {format_count(cancelled_count, 'instance')}"])


@declare_command("abandon", "abandon daily 20260303", "abandon --all")
@options.jobs_then_instance
@declare_options(JobActionOptions)
def abandon(arguments: tuple[str, ...], **keywords: Any) -> None:
    """Stop waiting for steps that were started on a machine that is gone.

    Each counts as a failed attempt, so a retry may start. Make sure first that its processes have ended.
    """
    tidegate = open_project()
    jobs, instance = split_jobs_and_instance(tidegate, arguments)
    if keywords["all"] == bool(jobs):
        raise click.UsageError("give a job, or --all alone")
    attempt_count = tidegate.abandon(jobs or None, instance, **keywords)
    print_result({"abandoned": attempt_count}, lambda: [f"abandoned {format_count(attempt_count, 'attempt')}"])


@declare_command("pause", "pause hourly", "pause --all --exclude daily")
@options.optional_jobs
@declare_options(JobActionOptions)
def pause(jobs: tuple[str, ...], **keywords: Any) -> None:
    """Stop firing jobs and starting their scheduled runs. Requested runs still start."""
    tidegate = open_project()
    print_job_action(tidegate, jobs, tidegate.pause(jobs, **keywords), {"paused": True}, "paused")


@declare_command("unpause", "unpause hourly")
@options.optional_jobs
@declare_options(JobActionOptions)
def unpause(jobs: tuple[str, ...], **keywords: Any) -> None:
    """Fire jobs again. What one missed follows its `catchup`."""
    tidegate = open_project()
    print_job_action(tidegate, jobs, tidegate.unpause(jobs, **keywords), {"paused": False}, "no longer paused")


@declare_command("forget", "forget old_report")
@options.optional_jobs
@declare_options(ForgetOptions)
def forget(jobs: tuple[str, ...], dry_run: bool, **keywords: Any) -> None:
    """Delete removed jobs' signals, executions and logs permanently.

    On a terminal, it asks first unless every job is given by its name.
    """
    tidegate = open_project()
    if not dry_run:
        confirm_forget(tidegate, jobs, lambda: tidegate.forget(jobs, dry_run=True, **keywords))
    state = "to be forgotten, without --dry-run" if dry_run else "forgotten"
    print_job_action(
        tidegate, jobs, tidegate.forget(jobs, dry_run=dry_run, **keywords), {"forgotten": not dry_run}, state
    )


@declare_command("rewind", "rewind --dry-run", "rewind")
@declare_options(DryRunOptions)
def rewind(dry_run: bool, **keywords: Any) -> None:
    """Take back the windows that were fired while the clock was ahead.

    Check first that the clock is right now: every signal that it shows as not yet due is removed.
    """
    jobs = open_project().rewind(dry_run=dry_run, **keywords)
    verb = "would take back" if dry_run else "took back"
    lines = [
        f"{verb} {job.job} {format_id_range(job.first, job.last)}: {format_count(job.signals, 'signal')}"
        for job in jobs
    ]
    print_result(jobs, lambda: lines or ["no window in the future is recorded; nothing to take back"])


@declare_command("prune", "prune --before 2026-01-01")
@click.option("--before", required=True, metavar="T", help="Executions that ended before this date or time.")
@declare_options(ReasonOptions)
def prune(before: str, **keywords: Any) -> None:
    """Remove old logs and executions. Signals keep their outcomes."""
    pruned_count = open_project().prune(before, **keywords)
    print_result(
        {"pruned": pruned_count}, lambda: [f"removed {format_count(pruned_count, 'execution')}, with any logs"]
    )


@declare_command("backup", "backup tidegate-copy.db")
@click.argument("file", type=click.Path(dir_okay=False))
def backup(file: str) -> None:
    """Make a consistent copy of the SQLite store, even while it is in use."""
    open_project().backup(file)
    print_result({"backup": click.format_filename(file)}, lambda: [f"wrote {escape_unprintable(file)}"])


COMMANDS = [mark, cancel, abandon, pause, unpause, forget, rewind, prune, backup]
