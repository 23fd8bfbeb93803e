"""Expands a group's `dbt` key into entries of its `jobs`, and reports the problems of that key."""

import os
from pathlib import Path
from typing import Any

from yaml import MappingNode

from tidegate.scheduler.loader.dbt import job_keys, schedules
from tidegate.scheduler.loader.dbt.dependencies import DependencyBuilder, map_source_entries
from tidegate.scheduler.loader.dbt.event_flow import EventFlow
from tidegate.scheduler.loader.dbt.job_graph import DbtJob, build_job_graph
from tidegate.scheduler.loader.dbt.lineage import Lineage
from tidegate.scheduler.loader.dbt.manifest import Manifest, find_changed_file, read_manifest
from tidegate.scheduler.loader.dbt.selection import select_nodes
from tidegate.scheduler.loader.dbt.yaml_nodes import build_yaml_node
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.inheritance import merge_job_keys
from tidegate.scheduler.loader.job_builder import JobBuilder
from tidegate.scheduler.loader.job_declarations import JobDeclaration, JobEntry
from tidegate.scheduler.loader.step_builder import ACTION_KEYS
from tidegate.scheduler.loader.value_types import Fields, read_entries
from tidegate.scheduler.model.dbt_spec import DbtSpec
from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.signals.errors import InputError

_SCHEDULE_KEYS = frozenset({"cron", "every", "period", "timezone", "calendar", "business_day", "start"})
_SINGLE_WRITER_ADAPTERS = ("duckdb", "sqlite")


class DbtGroup:
    """One group with a valid `dbt` key. `pools` are those of the project, to which it may add one."""

    def __init__(
        self,
        name: str,
        fields: Fields,
        directory: Path,
        builder: JobBuilder,
        pools: dict[str, int],
        diagnostics: DiagnosticCollector,
    ) -> None:
        self._name = name
        self._key_node = fields.nodes["dbt"]
        self._options: Fields = fields.values["dbt"]
        self._inherited = merge_job_keys(
            builder.defaults, JobDeclaration(name, self._key_node, None, fields), ()
        ).effective
        self._directory = directory
        self._builder = builder
        self._pools = pools
        self._diagnostics = diagnostics
        self._project_directory: str = self._options.values.get("project_directory", ".")
        default_path = os.path.join(self._project_directory, "target", "manifest.json")
        self.manifest_path: str = self._options.values.get("manifest", default_path)

    def build_entries(self, written_entries: list[JobEntry]) -> list[JobEntry] | None:
        """Return the generated entries and the usable `written_entries`, or None after reporting an error."""
        entries = self._expand_manifest(written_entries)
        if entries is None:  # the group's last valid jobs, and other jobs, may still use its pool
            for adapter_type in _SINGLE_WRITER_ADAPTERS:
                self._declare_pool(adapter_type)
        return entries

    def _expand_manifest(self, written_entries: list[JobEntry]) -> list[JobEntry] | None:
        error_count = self._diagnostics.error_count
        manifest, group_job = self._read_manifest(), self._build_group_job()
        if "image" in self._inherited.values:
            fix = "set `image: null` on the group; to run dbt on other machines, use workers and `queue`"
            self._diagnostics.add_error(self._key_node, "dbt: its jobs cannot run in an `image`", fix)
        if manifest is None or group_job is None:
            return None
        lineage = Lineage(manifest.index_enabled_nodes())
        included = self._select_nodes("select", manifest, lineage)
        excluded = self._select_nodes("exclude", manifest, lineage) or set()
        jobs = build_job_graph(lineage, set(lineage.nodes) if included is None else included, excluded)
        source_entries = map_source_entries(self._options, lineage, self._diagnostics)
        if not jobs and self._diagnostics.error_count == error_count:
            node = self._options.nodes.get("select", self._key_node)
            fix = "compare the selection with `dbt ls`"
            self._diagnostics.add_error(node, "dbt: no enabled model, seed, snapshot or test is selected", fix)
        group_schedule = schedules.GroupSchedule(group_job.schedule)
        schedule_keys, batch_sizes = self._schedule_microbatch_jobs(jobs, group_schedule, group_job.start)
        if self._diagnostics.error_count > error_count:
            return None
        event_flow = EventFlow(lineage, jobs, batch_sizes, source_entries, group_schedule)
        for node_id, batch_size in event_flow.inherited_batch_sizes.items():
            schedule_keys[node_id] = job_keys.build_window_keys(batch_size, group_schedule, self._inherited)
        dependencies = DependencyBuilder(self._name, jobs, lineage, source_entries, event_flow)
        spec = self._build_project_spec(manifest)
        pool_keys = self._declare_pool(manifest.metadata.adapter_type) if spec.is_exclusive else {}
        entries, written_by_name = [], {entry.name: entry for entry in written_entries}
        for job in jobs:
            keys = job_keys.build_common_keys(job, manifest, spec) | pool_keys | schedule_keys.get(job.node_id, {})
            if depends_on := dependencies.build_entries(job, written_by_name.get(job.name)):
                keys["depends_on"] = depends_on
            key_node, value_node = (build_yaml_node(value, self._key_node) for value in (job.name, keys))
            entries.append(JobEntry(job.name, key_node, value_node, is_generated=True))
        names = {job.name for job in jobs}
        return [*entries, *(entry for entry in written_entries if self._check_written_entry(entry, names))]

    def _resolve_path(self, path: str) -> Path:
        return self._directory / os.path.expanduser(path)

    def _read_manifest(self) -> Manifest | None:
        path, shown_path = self._resolve_path(self.manifest_path), os.path.normpath(self.manifest_path)
        fix = f"run `dbt parse` in {self._project_directory}"
        try:
            manifest = read_manifest(path)
        except InputError as error:
            self._diagnostics.add_error(self._key_node, f"dbt: the manifest {shown_path} {error}", fix)
            return None
        if changed_file := find_changed_file(manifest, path, self._resolve_path(self._project_directory)):
            message = f"dbt: the manifest {shown_path} is older than {changed_file}, so the jobs may be out of date"
            self._diagnostics.add_warning(self._key_node, message, fix)
        return manifest

    def _build_group_job(self) -> JobDefinition | None:
        """Return a job without steps on the group's schedule, or None after reporting that schedule as invalid."""
        nodes = {key: node for key, node in self._inherited.nodes.items() if key in _SCHEDULE_KEYS}
        values = self._inherited.select_values(_SCHEDULE_KEYS)
        fields = Fields(self._key_node, values | {"steps": []}, nodes | {"steps": self._key_node})
        return self._builder.build_job(self._name, fields, fields, {}).job

    def _select_nodes(self, key: str, manifest: Manifest, lineage: Lineage) -> set[str] | None:
        """Return the nodes that the selectors under `key` match, or None if there are no valid selectors."""
        if not (selectors := " ".join(self._options.values.get(key, ())).split()):
            return None
        try:
            matches = {item: select_nodes(lineage, item, manifest.metadata.project_name) for item in selectors}
        except InputError as error:
            self._diagnostics.add_error(self._options.nodes[key], f"{key}: {error}")
            return None
        selected = {*node_ids for node_ids in matches.values()}
        for selector, node_ids in matches.items():
            if not node_ids and (selected or key == "exclude"):
                message = f"{key}: {quote_value(selector)} matches no enabled node"
                self._diagnostics.add_warning(self._options.nodes[key], message, "compare it with `dbt ls`")
        return selected

    def _schedule_microbatch_jobs(
        self, jobs: list[DbtJob], group_schedule: schedules.GroupSchedule, group_start: int | None
    ) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
        """Return the schedule keys and the batch size of each microbatch model, by unique ID."""
        keys, batch_sizes = {}, {}
        for job in jobs:
            if job.node and job.node.is_microbatch:
                try:
                    batch_sizes[job.node_id] = batch_size = schedules.get_batch_size(job.node)
                    keys[job.node_id] = job_keys.build_window_keys(batch_size, group_schedule, self._inherited)
                    keys[job.node_id] |= job_keys.build_microbatch_keys(job.node, group_start, self._inherited)
                except InputError as error:
                    message = f"dbt: the microbatch model {quote_value(job.name)} cannot be scheduled: {error}"
                    self._diagnostics.add_error(self._key_node, message, "change that, or add the model to `exclude`")
        return keys, batch_sizes

    def _build_project_spec(self, manifest: Manifest) -> DbtSpec:
        options = self._options.values
        return DbtSpec(
            self._project_directory,
            self.manifest_path,
            options.get("executable", "dbt"),
            options.get("arguments", ()),
            is_exclusive=not options.get("concurrent", manifest.metadata.adapter_type not in _SINGLE_WRITER_ADAPTERS),
        )

    def _declare_pool(self, adapter_type: str | None) -> dict[str, Any]:
        """Return the key for a pool of one, so that steps do not hold slots while they wait for the project's lock."""
        pool = f"dbt-{adapter_type}"
        self._pools.setdefault(pool, 1)
        return {} if "pool" in self._inherited.nodes else {"pool": pool}

    def _check_written_entry(self, entry: JobEntry, generated_names: set[str]) -> bool:
        """Return whether `entry` adjusts a dbt job or defines a job of its own. Any other would be OK without work."""
        pairs = read_entries(entry.value_node, self._diagnostics) if isinstance(entry.value_node, MappingNode) else []
        if entry.name in generated_names or any(key.value.lower() in (*ACTION_KEYS, "external") for key, _ in pairs):
            return True
        fix = self._diagnostics.suggest_fix(
            entry.name, generated_names, "remove it, or give it `run`, `call` or `steps`"
        )
        message = f"{quote_value(entry.name)} is not a selected dbt node and has no steps, so it is ignored"
        self._diagnostics.add_warning(entry.key_node, message, fix)
        return False
