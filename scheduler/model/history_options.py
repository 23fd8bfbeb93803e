"""The keyword options of `history` and of the log search, declared as those in `operation_options` are."""

from typing import Annotated

from tidegate.scheduler.model.operation_options import Option, SelectorOptions

DEFAULT_MATCH_LIMIT, MAX_MATCH_LIMIT = 1000, 100_000


class HistoryOptions(SelectorOptions, total=False):
    executions: Annotated[bool, Option("A row for every execution, not only for each instance's current one.")]


class LogSearchOptions(SelectorOptions, total=False):
    step: Annotated[str | None, Option("Only this step.")]
    limit: Annotated[
        int | None, Option(f"At most N matching lines. Default: {DEFAULT_MATCH_LIMIT}.", limits=(1, MAX_MATCH_LIMIT))
    ]
