"""The structures that depend only on the jobs' definitions and schedules, which consecutive snapshots share."""

from collections.abc import Mapping
from functools import cached_property

from tidegate.dependency.graph import DependencyGraph
from tidegate.scheduler.model.definitions import Definitions, JobDefinition
from tidegate.scheduler.model.job_catalog import build_graph
from tidegate.scheduler.model.job_selectors import SelectorIndex
from tidegate.scheduler.model.records import JobRecord
from tidegate.scheduler.store import Reader


class JobIndexes:
    """The dependency graph and the selector index of some jobs, each built at its first use."""

    def __init__(self, records: Mapping[str, JobRecord], definitions: Definitions) -> None:
        self._records = records
        self._invalid_names = [name for name in definitions.locations if name not in records]
        # Every input of the indexes. A cursor or a pause is not one.
        self.key = (
            list(records),
            [record.definition for record in records.values()],
            [record.schedule_versions for record in records.values()],
            self._invalid_names,
        )

    @cached_property
    def graph(self) -> DependencyGraph:
        return build_graph(self._records)

    @cached_property
    def selector_index(self) -> SelectorIndex:
        return SelectorIndex((record.definition for record in self._records.values()), self._invalid_names)


class JobIndexCache:
    """A thread-safe cache of the latest snapshot's jobs. Its keys are contents, so it needs no invalidation."""

    def __init__(self) -> None:
        self._definitions_by_digest: dict[str, JobDefinition] = {}
        self._indexes: JobIndexes | None = None

    def read_jobs(self, reader: Reader) -> dict[str, JobRecord]:
        """Return `reader.read_jobs()`, without decoding the definitions if the previous call has decoded them all."""
        records = reader.read_jobs(self._definitions_by_digest)
        self._definitions_by_digest = {record.digest: record.definition for record in records.values()}
        return records

    def get_indexes(self, records: Mapping[str, JobRecord], definitions: Definitions) -> JobIndexes:
        """Return the indexes of `records`, which are those of the previous call if their inputs are equal."""
        previous, indexes = self._indexes, JobIndexes(records, definitions)
        if previous and previous.key == indexes.key:
            return previous
        self._indexes = indexes
        return indexes
