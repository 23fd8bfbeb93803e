"""The `history` command."""

from typing import Any

import click

from tidegate.scheduler.cli import options
from tidegate.scheduler.cli.options import declare_command, declare_options, is_json_output, open_queries
from tidegate.scheduler.cli.output import print_result
from tidegate.scheduler.model.history_options import HistoryOptions
lazy from tidegate.scheduler.cli.history_output import format_history


@declare_command("history", "history --from yesterday", "history hourly --from 2026-03-01 --to 2026-03-07 --json")
@options.optional_jobs
@options.time_range
@declare_options(HistoryOptions)
def history(jobs: tuple[str, ...], **keywords: Any) -> None:
    """Show how long instances waited and ran, and what made them slow."""
    if is_json_output():
        print_result(open_queries().history(jobs, **keywords), list)
    else:
        click.echo("\n".join(format_history(open_queries().summarize_history(jobs, **keywords))))
