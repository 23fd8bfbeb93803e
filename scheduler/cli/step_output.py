"""Prints the steps that did not run."""

from collections.abc import Iterator, Sequence

from tidegate.scheduler.cli.output import format_state
from tidegate.signals.escaping import escape_unprintable
lazy from tidegate.scheduler.queries.step_outcomes import StepNotRun

_MAX_STEPS_SHOWN = 100


def format_steps_not_run(steps: Sequence[StepNotRun]) -> Iterator[str]:
    """Yield a line with the state and the reason for each of the first `steps`."""
    for step in steps[:_MAX_STEPS_SHOWN]:
        state = format_state(step.state.replace("_", " "))
        yield f"step {step.name}: {state}: {escape_unprintable(step.reason.message)}"
    if len(steps) > _MAX_STEPS_SHOWN:
        yield f"and {len(steps) - _MAX_STEPS_SHOWN:,} more steps that did not run; --json lists them all"
