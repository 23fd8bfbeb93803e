"""The entry point. Commands import what they need when they run, so that `--help` and completion are quick."""

import gc
import os
import sys

import click

from tidegate.scheduler.cli.commands import (
    diff,
    isolated_run,
    maintenance,
    queries,
    requests,
    services,
    setup,
    simulate,
    store_migration,
    users,
    worker,
)
from tidegate.scheduler.cli.options import LAST_WARNING, shared_options
from tidegate.scheduler.cli.remote.routing import ARGUMENTS
from tidegate.scheduler.model.formatting import escape_unprintable_lines
from tidegate.signals.errors import InputError, TidegateError
from tidegate.signals.escaping import escape_unprintable
lazy from tidegate.scheduler.cli.init_process import fork_init_process

_SECTIONS = {
    "Set up": setup.COMMANDS,
    "Run": [*requests.COMMANDS, *isolated_run.COMMANDS],
    "Look": [*queries.COMMANDS, *diff.COMMANDS, *simulate.COMMANDS],
    "Operate": [*maintenance.COMMANDS, *store_migration.COMMANDS, *users.COMMANDS],
    "Services": [*services.COMMANDS, *worker.COMMANDS],
}


class _CommandGroup(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{command.name:14}", command.get_short_help_str(200)) for command in commands])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently
        except (TidegateError, OSError, MemoryError) as error:
            ctx.meta.pop(LAST_WARNING, None)  # the error is more specific
            click.echo(
                f"{click.style('error:', fg='red', bold=True)} {escape_unprintable_lines(_describe_error(error))}",
                err=True,
            )
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except KeyboardInterrupt as interrupt:
            click.echo(f"\n{str(interrupt) or 'interrupted'}", err=True)
            ctx.exit(130)
        finally:
            if LAST_WARNING in ctx.meta:
                click.echo(escape_unprintable(ctx.meta[LAST_WARNING]), err=True)


def _describe_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory; ask for a shorter range, or give this process more"
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


@click.group(
    "tidegate",
    cls=_CommandGroup,
    commands=[*commands for commands in _SECTIONS.values()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  tidegate init && tidegate run daily --upstream",
)
@shared_options
@click.version_option(package_name="tidegate", message="tidegate %(version)s")
def cli() -> None:
    """Run hourly and daily data jobs, each for an exact window of time.

    Exit codes: 0 all OK; 1 something failed; 2 bad usage or definitions; 3 nothing failed, but something is
    blocked, or was discarded or superseded.
    """


def main() -> None:
    """Run the command line, with a child process for the command if this process is PID 1."""
    if os.getpid() == 1:
        fork_init_process()
    # Most of what this process allocates is modules and definitions, which never become garbage.
    gc.set_threshold(50_000, 20, 20)
    if sys.stdout:  # a daemon may be started with it closed
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli(prog_name="tidegate")
    finally:
        gc.freeze()  # the interpreter's exit would otherwise traverse and free every module, for about 0.1 s
