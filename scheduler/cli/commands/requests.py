"""Commands that submit a request and show its progress."""

from collections.abc import Callable
from typing import Any

import click

from tidegate.scheduler.cli import options
from tidegate.scheduler.cli.options import declare_command, declare_options, open_project, split_jobs_and_instance
from tidegate.scheduler.model.operation_options import RepairOptions, RerunOptions, ResumeOptions, RunOptions
lazy from tidegate.scheduler.api import Tidegate
lazy from tidegate.scheduler.cli.request_progress import run_with_progress
lazy from tidegate.scheduler.queries.request_report import Report


def run_request_and_exit(tidegate: Tidegate, submit: Callable[[], Report]) -> None:
    """Call `submit` with progress output, then exit with its report's exit code."""
    click.get_current_context().exit(run_with_progress(tidegate, submit).exit_code)


@declare_command("run", "run daily --upstream", "run hourly 2026030310")
@options.jobs_then_instance
@declare_options(RunOptions)
@options.no_wait
def run(arguments: tuple[str, ...], **keywords: Any) -> None:
    """Run one instance of each job.

    By default, the latest whose window has ended. A scheduled run or a re-run of the same instance supersedes it.
    """
    tidegate = open_project()
    jobs, instance = split_jobs_and_instance(tidegate, arguments)
    run_request_and_exit(tidegate, lambda: tidegate.run(jobs, instance, **keywords))


@declare_command(
    "rerun",
    "rerun daily --from 2026-03-01 --to 2026-03-07 --upstream",
    "rerun hourly --data --from 2026-03-02 --to 2026-03-02 --downstream --dry-run",
    "rerun --all --exclude hourly --from 2026-03-01 --to 2026-03-07 --dry-run",
)
@options.jobs_then_instance
@declare_options(RerunOptions)
@options.no_wait
def rerun(arguments: tuple[str, ...], **keywords: Any) -> None:
    """Run a range of instances, again or for the first time.

    By default, the latest instance that is due. A range is clipped to what is due. A re-run supersedes any other
    run of the same instance.
    """
    tidegate = open_project()
    jobs, instance = split_jobs_and_instance(tidegate, arguments)
    run_request_and_exit(tidegate, lambda: tidegate.rerun(jobs, instance, **keywords))


@declare_command("resume", "resume daily", "resume hourly --from 2026-03-01 --to 2026-03-07")
@options.jobs_then_instance
@declare_options(ResumeOptions)
@options.no_wait
def resume(arguments: tuple[str, ...], **keywords: Any) -> None:
    """Continue failed instances at their resume step.

    By default, all of the jobs'. A step that succeeded runs again only if it, a step before it or an upstream
    instance has changed.
    """
    tidegate = open_project()
    jobs, instance = split_jobs_and_instance(tidegate, arguments)
    run_request_and_exit(tidegate, lambda: tidegate.resume(jobs, instance, **keywords))


@declare_command("repair", "repair --dry-run", "repair daily monthly")
@options.optional_jobs
@declare_options(RepairOptions)
@options.no_wait
def repair(jobs: tuple[str, ...], **keywords: Any) -> None:
    """Re-run the stale instances in order, and stop where results are unchanged.

    With selectors: their stale instances, and the stale ones that those need.
    """
    tidegate = open_project()
    run_request_and_exit(tidegate, lambda: tidegate.repair(jobs, **keywords))


COMMANDS = [run, rerun, resume, repair]
