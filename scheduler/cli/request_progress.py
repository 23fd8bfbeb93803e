"""The output of a request: its plan, a progress bar, and its result."""

import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack

import click
import msgspec
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from tidegate.scheduler.api import Tidegate
from tidegate.scheduler.cli.cause_output import CAUSES_SHOWN, format_causes
from tidegate.scheduler.cli.options import is_json_output
from tidegate.scheduler.cli.output import format_state, print_result
from tidegate.scheduler.cli.plan_output import format_plan
from tidegate.scheduler.model.formatting import (
    format_count,
    format_counts,
    format_job_names,
    format_job_range,
    format_work,
)
from tidegate.scheduler.model.job_rollup import format_rolled_up_jobs
from tidegate.scheduler.model.records import MARK_ACTIONS, Request
from tidegate.scheduler.queries.request_preview import Plan
from tidegate.scheduler.queries.request_report import Report
from tidegate.scheduler.queries.root_causes import Cause
from tidegate.scheduler.queries.tolerated_failures import ToleratedFailures
from tidegate.signals.escaping import escape_unprintable
from tidegate.signals.time.durations import format_duration

_PROGRESS_DELAY_SECONDS = 0.3
_LINE_INTERVAL_SECONDS = 5.0
_MAX_TOLERATED_JOBS_SHOWN = 5


def run_with_progress(tidegate: Tidegate, submit: Callable[[], Report]) -> Report:
    """Call `submit`, print its plan, progress and result, and return its report."""
    with ExitStack() as stack:
        tidegate.on_progress = _ProgressDisplay(stack).update
        if not is_json_output():
            tidegate.on_plan = lambda plan: _print_plan(tidegate, plan)
        report = submit()
    print_result(
        {**msgspec.to_builtins(report), "exit_code": report.exit_code}, lambda: _format_report(tidegate, report)
    )
    return report


class _ProgressDisplay:
    """A progress bar on a terminal, and periodic lines elsewhere. A short request shows neither."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._started_at = self._reported_at = time.monotonic()
        self._bar: Progress | None = None

    def update(self, request: Request) -> None:
        """Show the current counts of `request`."""
        now = time.monotonic()
        elapsed, finished = now - self._started_at, request.finished_count
        if not request.total or elapsed < _PROGRESS_DELAY_SECONDS:
            return
        note = f", {request.failed:,} failed" if request.failed else ""
        if 0 < finished < request.total:
            note += f", about {format_duration(max(1, round(elapsed / finished * (request.total - finished))))} left"
        if request.message:
            note = f"; {escape_unprintable(request.message)}"
        text = f"{finished:,} of {request.total:,}{note}"
        if sys.stderr.isatty():
            bar = self._bar or self._start_bar()
            bar.update(bar.task_ids[0], completed=finished, total=request.total, description=text, refresh=True)
        elif now - self._reported_at >= _LINE_INTERVAL_SECONDS:
            self._reported_at = now
            click.echo(text, err=True)

    def _start_bar(self) -> Progress:
        columns = SpinnerColumn(), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        bar = self._bar = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
        bar.add_task("")
        return self._stack.enter_context(bar)


def _print_plan(tidegate: Tidegate, plan: Plan) -> None:
    click.echo("".join(f"{line}\n" for line in format_plan(plan, tidegate.project.get_definitions().jobs)), nl=False)


def _format_report(tidegate: Tidegate, report: Report) -> Iterable[str]:
    plan = report.plan
    if not plan.total:
        yield "nothing to do"
    elif report.state == "planned":
        seconds = plan.estimated_seconds
        estimate = "no history to estimate the time from" if seconds is None else f"about {format_duration(seconds)}"
        if seconds is not None and plan.unestimated_jobs:
            names = format_rolled_up_jobs(plan.unestimated_jobs, tidegate.project.get_definitions().jobs)
            estimate += f", not counting {names} (no history or `duration`)"
        if conditional_count := sum(job.conditional for job in plan.jobs):
            estimate += f"; {conditional_count:,} may turn out unchanged and not run"
        yield f"dry run: {format_work(plan.total, plan.runs)}, {estimate}; nothing was changed"
    elif report.state == "recorded":
        yield f"recorded as request {report.request}; a running scheduler takes it up, or the next one to start"
    elif plan.action in MARK_ACTIONS:
        yield f"marked {format_count(report.ok, 'instance')} {format_state(plan.action.removeprefix('mark '))}"
    else:
        counts = {
            "ok": report.ok,
            "unchanged": report.unchanged,
            "failed": report.failed,
            "blocked": report.blocked,
            "taken by another run": report.superseded,
        }
        notes = {"ok": f" ({report.tolerated:,} with a tolerated failure)"} if report.tolerated else {}
        summary = format_counts((format_state(name) + notes.get(name, ""), count) for name, count in counts.items())
        yield f"{summary} in {format_duration(report.seconds)}"
        yield from _format_tolerated_failures(report.tolerated_failures)
    if other_count := report.others.ok + report.others.failed:
        failures = (
            f"{report.others.failed:,} {format_state('failed')}; see `{tidegate.project.format_command('status')}`"
        )
        yield (
            f"also ran {format_count(other_count, 'other ready instance')}: "
            f"{failures if report.others.failed else format_state('ok')}"
        )
    yield from (f"  {loss}" for loss in report.losses)
    yield from format_causes(tidegate.project, report.causes)
    if report.unexplained:
        yield f"  {report.unexplained:,} more are blocked{_format_advice(report.causes)}"
    if _is_upstream_option_useful(tidegate, report):
        yield "to also run the missing upstream instances, repeat the command with --upstream"
    failures_shown = [cause for cause in report.causes if cause.cause == "failed"][:CAUSES_SHOWN]
    if failed := next(
        (cause for cause in failures_shown if _has_step_attempts(tidegate, cause.job, cause.first)), None
    ):
        yield f"to read its output: {tidegate.project.format_command('logs', failed.job, failed.first)}"


def _format_tolerated_failures(all_failures: list[ToleratedFailures]) -> Iterable[str]:
    for failures in all_failures[:_MAX_TOLERATED_JOBS_SHOWN]:
        subject = format_job_range(failures.job, failures.first, failures.last, failures.instances)
        yield f"  tolerated: {subject}: {escape_unprintable(failures.detail)}"
    if omitted := all_failures[_MAX_TOLERATED_JOBS_SHOWN:]:
        yield f"  tolerated: failures in {format_count(len(omitted), 'more job')}; --json lists them all"


def _is_upstream_option_useful(tidegate: Tidegate, report: Report) -> bool:
    """Return whether the command lacks `--upstream`, which would resolve planned waits or several causes."""
    if click.get_current_context().params.get("upstream") is not False or report.unexplained:
        return False
    definitions = tidegate.project.get_definitions().jobs
    upstreams = (definitions.get(wait.upstream) for wait in report.plan.waits_for)
    missing_count = sum(cause.cause in ("missing", "skipped") for cause in report.causes)
    return missing_count > 1 or any(job and not job.external for job in upstreams)


def _format_advice(causes: list[Cause]) -> str:
    """Return the advice for the blocked instances that were not traced, assuming that they share `causes`."""
    advice = ""
    if any(cause.cause in ("missing", "skipped") for cause in causes):
        advice += "; `rerun --upstream` on the whole range adds all that it needs"
    if external_jobs := list(dict.fromkeys(cause.job for cause in causes if cause.cause == "external")):
        advice += f"; use `mark ok` on the whole range that they need of {format_job_names(external_jobs)}"
    return advice


def _has_step_attempts(tidegate: Tidegate, job: str, instance: str) -> bool:
    """Return whether a step ran. A `mark failed` or a wait timeout fails an instance with no output."""
    detail = tidegate.show(job, instance)
    owners = (execution for execution in detail.executions if execution.execute_id == detail.execute_id)
    return any(step.attempts for execution in owners for step in execution.steps)
