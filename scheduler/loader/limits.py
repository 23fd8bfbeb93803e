"""Size limits for the job files, so that no input takes unbounded time or memory."""

from dataclasses import dataclass

from yaml import Node

MAX_BYTES = 64 * 1024 * 1024
MAX_JOBS = 100_000
MAX_ENTRIES = 100_000  # in one list or map, which also limits the steps of a job
MAX_DEPTH = 64
MAX_VALUES = 2_500_000  # keys, values, lists and maps, with aliases expanded
MAX_INHERITED = 10_000_000  # values that jobs get from `defaults`, groups and matrices, and steps from `env`
MAX_EXPANDED_DEPENDENCIES = 1_000_000  # that the names of groups and matrices in `depends_on` stand for
CHARACTERS_PER_VALUE = 64  # a long text counts as many values, since each use of it is stored

TOO_DEEP = f"lists and maps are nested deeper than the limit of {MAX_DEPTH} levels"


class LimitError(Exception):
    def __init__(self, node: Node, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.node = node
        self.fix = fix


@dataclass(slots=True)
class ParseBudget:
    """The remaining limits for one load of all the files."""

    bytes: int = MAX_BYTES
    values: int = MAX_VALUES
    inherited: int = MAX_INHERITED
    dependencies: int = MAX_EXPANDED_DEPENDENCIES

    def consume_dependencies(self, count: int, node: Node) -> None:
        """Subtract `count` expanded dependencies from the budget. Raise LimitError at `node` if that exhausts it."""
        self.dependencies -= count
        if self.dependencies < 0:
            raise LimitError(
                node,
                f"groups and matrices expand into more than the limit of {MAX_EXPANDED_DEPENDENCIES:,} dependencies",
                "give both matrices the same dimension name, or depend on one gate job that depends on the many",
            )

    def consume_inherited_values(self, count: int, node: Node) -> None:
        """Subtract `count` from the budget. Raise LimitError at `node` if that exhausts it."""
        self.inherited -= count
        if self.inherited < 0:
            raise LimitError(
                node,
                f"jobs and steps inherit more than the limit of {MAX_INHERITED:,} values in total",
                "move rarely used values out of `defaults`, groups, matrix jobs and the jobs' `env`",
            )
