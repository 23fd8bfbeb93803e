"""The command that resolves a root cause, as data. It becomes a command line or a button where it is shown."""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from tidegate.scheduler.model.formatting import build_range_arguments

type Operation = Literal[
    "abandon", "cancel", "check", "mark ok", "repair", "rerun", "resume", "rewind", "run", "serve", "unpause", "worker"
]


class SuggestedCommand(Struct, frozen=True):
    """One operation, with its jobs, its range of instance IDs and its options."""

    operation: Operation
    jobs: tuple[str, ...] = ()
    first: str | None = None
    last: str | None = None  # None selects only `first`
    ignore_deps: bool = False
    upstream: bool = False
    once: bool = False
    queue: str | None = None

    @property
    def takes_range(self) -> bool:
        """Whether the operation accepts `--from` and `--to`."""
        return self.operation in ("rerun", "resume", "mark ok")

    def build_arguments(self) -> list[str]:
        """Return the command-line arguments that follow `tidegate`."""
        flags = {"--ignore-deps": self.ignore_deps, "--upstream": self.upstream, "--once": self.once}
        return [
            *self.operation.split(),
            *self.jobs,
            *(build_range_arguments(self.first, self.last or self.first) if self.first else ()),
            *(flag for flag, is_set in flags.items() if is_set),
            *(("--queue", self.queue) if self.queue else ()),
        ]


class SuggestedCommandMixin(Struct, dict=True):
    """Gives a public result the typed form of its `words` field, as an attribute that is not encoded in JSON."""

    @cached_property
    def suggested_command(self) -> SuggestedCommand | None:
        """The command that the query has assigned, if any."""
        return None
