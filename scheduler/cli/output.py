"""Printing: JSON, tables, and states in colour."""

from collections.abc import Callable, Iterable, Sequence

import click
lazy import msgspec
lazy from rich.cells import cell_len

from tidegate.scheduler.cli.options import is_json_output

STATE_COLORS = {
    "ok": "green",
    "unchanged": "green",
    "stale": "yellow",
    "running": "cyan",
    "queued": "blue",
    "waiting": "blue",
    "failed": "red",
    "cancelled": "magenta",
    "skipped": "magenta",
}


def print_result(value: object, format_text: Callable[[], Iterable[str]]) -> None:
    """Print `value` as JSON under `--json`, or else the lines that `format_text` returns."""
    if is_json_output():
        click.echo(msgspec.json.encode(value))
    else:
        click.echo("\n".join(format_text()))


def format_state(state: str) -> str:
    """Return `state` in its terminal color."""
    return click.style(state, fg=STATE_COLORS.get(state))


def format_table(headers: Sequence[str], rows: Sequence[Sequence[str]], omit_empty: bool = False) -> list[str]:
    """Return the lines of a table with left-aligned columns and bold `headers`. `omit_empty` drops empty columns."""
    columns = [
        _format_column(column) for column in zip(headers, *rows, strict=True) if not omit_empty or any(column[1:])
    ]
    header_line, *lines = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    return [click.style(header_line, bold=True), *lines]


def _format_column(column: Sequence[str]) -> list[str]:
    widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in column]
    max_width = max(widths)
    return [cell + " " * (max_width - width) for cell, width in zip(column, widths, strict=True)]
