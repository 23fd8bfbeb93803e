"""The output of `pause`, `unpause` and `forget`."""

import sys
from collections.abc import Callable, Iterator, Sequence

import click

from tidegate.scheduler.api import Tidegate
from tidegate.scheduler.cli.output import print_result
from tidegate.scheduler.model.formatting import format_count
from tidegate.scheduler.model.job_rollup import format_labels

_MAX_LABELS = 30


def print_job_action(
    tidegate: Tidegate, selectors: Sequence[str], names: list[str], fields: dict[str, bool], state: str
) -> None:
    """Print that the jobs in `names`, which `selectors` matched, are in `state`. `fields` are added to the JSON."""
    is_single_name = len(names) == 1 and list(selectors) == names
    print_result(
        ({"job": names[0]} if is_single_name else {"jobs": names}) | fields,
        lambda: (
            [f"{names[0]} is {state}"]
            if len(names) == 1
            else [f"{format_count(len(names), 'job')} are {state}:", *_format_jobs(tidegate, names)]
        ),
    )


def confirm_forget(tidegate: Tidegate, selectors: Sequence[str], list_jobs: Callable[[], list[str]]) -> None:
    """On a terminal, list the jobs that are not among `selectors` by name, and abort unless the user confirms."""
    if sys.stdin and sys.stdin.isatty() and not set(names := list_jobs()) <= set(selectors):
        click.echo("\n".join(_format_jobs(tidegate, names)), err=True)
        click.confirm(f"Delete the history of {format_count(len(names), 'job')} permanently?", abort=True, err=True)


def _format_jobs(tidegate: Tidegate, names: list[str]) -> Iterator[str]:
    labels, omitted_count = format_labels(names, tidegate.project.get_definitions().jobs, _MAX_LABELS)
    yield from (f"  {label}" for label in labels)
    if omitted_count:
        yield f"  and {format_count(omitted_count, 'more job')}; --json lists them all"
