"""Builds the `depends_on` of each dbt job."""

from collections.abc import Iterator

from tidegate.scheduler.loader.dbt.event_flow import EventFlow
from tidegate.scheduler.loader.dbt.job_graph import DbtJob
from tidegate.scheduler.loader.dbt.lineage import Lineage
from tidegate.scheduler.loader.dbt.selection import matches_source
from tidegate.scheduler.loader.dbt.yaml_nodes import build_yaml_node
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.job_declarations import JobEntry
from tidegate.scheduler.loader.key_specs import JOB
from tidegate.scheduler.loader.value_types import INVALID, Fields


def map_source_entries(options: Fields, lineage: Lineage, diagnostics: DiagnosticCollector) -> dict[str, list[Fields]]:
    """Return the `depends_on` entries for each source that `sources` in `options` names, by unique ID."""
    sources = [node for node in lineage.nodes.values() if node.resource_type == "source"]
    source_entries: dict[str, list[Fields]] = {}
    for pattern, entries in options.values.get("sources", {}).items():
        source_ids = [source.unique_id for source in sources if matches_source(source, pattern)]
        if not source_ids:
            names = [f"{source.source_name}.{source.name}" for source in sources]
            fix = diagnostics.suggest_fix(pattern, names, "write SOURCE.TABLE, as in the dbt project")
            message = f"sources: the manifest has no enabled source {quote_value(pattern)}"
            diagnostics.add_error(options.nodes["sources"], message, fix)
        for source_id in source_ids if entries is not INVALID else ():
            source_entries.setdefault(source_id, []).extend(entries)
    return source_entries


class DependencyBuilder:
    """Builds the dependencies of one group's `jobs` on each other and on the jobs that load their sources."""

    def __init__(
        self,
        group_name: str,
        jobs: list[DbtJob],
        lineage: Lineage,
        source_entries: dict[str, list[Fields]],
        event_flow: EventFlow,
    ) -> None:
        self._group_name = group_name
        self._source_entries = source_entries
        self._event_flow = event_flow
        self._node_ids = {job.name: job.node_id for job in jobs}
        self._reader_ids = {source_id: lineage.find_descendants([source_id]) for source_id in source_entries}

    def build_entries(self, job: DbtJob, written_entry: JobEntry | None) -> list[object]:
        """Return the `depends_on` of `job`, without the jobs that the `depends_on` of `written_entry` names."""
        written_names = set(self._iter_written_names(written_entry)) if written_entry else set()
        entries: list[object] = [
            {"job": self._resolve_name(name)} | self._build_over(job, self._node_ids[name])
            for name in job.upstream_names
            if self._resolve_name(name) not in written_names
        ]
        for source_id in job.source_ids:
            for entry in self._source_entries.get(source_id, ()):
                keys: dict[str, object] = dict(entry.nodes)
                if name := entry.values.get("job"):
                    # A model that reads a source cannot load it, so its name means a top-level job.
                    if self._node_ids.get(name) in self._reader_ids[source_id]:
                        keys["job"] = name = f"/{name}"
                    if self._resolve_name(name) in written_names:
                        continue
                    keys = self._build_over(job, source_id) | keys
                entries.append(build_yaml_node(keys, entry.node))
        return entries

    def _resolve_name(self, name: str) -> str:
        """Return the reference `name` with a leading slash, and with the group's name if it is one of its dbt jobs."""
        return f"/{self._group_name}.{name}" if name in self._node_ids else f"/{name.removeprefix('/')}"

    def _build_over(self, job: DbtJob, upstream_id: str) -> dict[str, str]:
        span = self._event_flow.find_required_span(job.node_id, upstream_id)
        return {"over": f"last {span}"} if span else {}

    def _iter_written_names(self, written_entry: JobEntry) -> Iterator[str]:
        # Its errors are reported later, when it is read as a job.
        fields = JOB.read(written_entry.value_node, "definition", DiagnosticCollector())
        for entry in () if fields is INVALID else fields.values.get("depends_on", ()):
            if name := entry.values.get("job"):
                yield self._resolve_name(name)
