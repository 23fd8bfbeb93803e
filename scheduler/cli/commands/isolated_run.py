"""The `test` command."""

import signal
from collections.abc import Iterable
from functools import partial

import click

from tidegate.scheduler.cli import options
from tidegate.scheduler.cli.options import declare_command, is_json_output, open_project
from tidegate.scheduler.cli.output import format_state, print_result
from tidegate.scheduler.cli.step_output import format_steps_not_run
from tidegate.scheduler.model.operation_options import ParamOptions
from tidegate.signals.escaping import escape_unprintable
lazy from tidegate.scheduler.queries.logs import Output
lazy from tidegate.scheduler.runtime.isolated_run import IsolatedRun
lazy from tidegate.signals.time.durations import format_duration


@declare_command("test", "test daily", "test daily 20260303 --step extract")
@options.job
@options.optional_instance
@click.option("--step", type=options.normalize_name, metavar="S", help="Only this step.")
@options.declare_options(ParamOptions)
def run_test(job: str, instance: str | None, step: str | None, params: tuple[str, ...]) -> None:
    """Run one instance in a temporary store, and print its output.

    It ignores dependencies, sends no alert, and never opens the project's store. The steps themselves really run.
    """
    context = click.get_current_context()
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            # As Ctrl-C does, this stops the steps, which no later scheduler could adopt.
            signal.signal(signal_number, lambda *_: signal.raise_signal(signal.SIGINT))
            context.call_on_close(partial(signal.signal, signal_number, signal.SIG_DFL))
    printer = _OutputPrinter()
    result = open_project().test(
        job, instance, step=step, params=params, on_output=None if is_json_output() else printer.print_output
    )
    if not printer.is_at_line_start:
        click.echo()
    print_result(result, lambda: _format_result(result))
    context.exit(result.exit_code)


class _OutputPrinter:
    """Prints step output to standard output, and a heading for each attempt to standard error."""

    def __init__(self) -> None:
        self.is_at_line_start = True
        self._heading = ""

    def print_output(self, output: Output) -> None:
        heading = f"== {output.step}, attempt {output.attempt}"
        if heading != self._heading:
            self._heading = heading
            click.secho(heading if self.is_at_line_start else f"\n{heading}", dim=True, err=True)
        click.echo(output.data, nl=False)
        self.is_at_line_start = output.data.endswith(b"\n")


def _format_result(result: IsolatedRun) -> Iterable[str]:
    yield from format_steps_not_run(result.steps_not_run)
    reason = f": {escape_unprintable(result.reason)}" if result.reason else ""
    yield (
        f"test {result.job} {result.instance}: {format_state(result.state)} "
        f"in {format_duration(result.seconds)}{reason}"
    )


COMMANDS = [run_test]
