"""Loads the jobs file and its includes into validated definitions, and collects every problem."""

import gc
import glob
import os
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path

from tidegate.scheduler.loader.cross_job_validation import check_dependency_graph, check_renames
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, get_source_location
from tidegate.scheduler.loader.file_discovery import find_matching_files, get_display_name
from tidegate.scheduler.loader.job_builder import JobBuilder, PartialJob
from tidegate.scheduler.loader.job_declarations import DeclarationCollector, JobEntry
from tidegate.scheduler.loader.job_expansion import JobExpander
from tidegate.scheduler.loader.key_specs import INCLUDED_FILE, MAIN_FILE
from tidegate.scheduler.loader.limits import LimitError, ParseBudget
from tidegate.scheduler.loader.notify_builder import check_notify_selectors
from tidegate.scheduler.loader.settings_builder import build_settings
from tidegate.scheduler.loader.upstream_resolution import UpstreamResolver
from tidegate.scheduler.loader.value_types import INVALID, Fields, MappingType
from tidegate.scheduler.loader.yaml_document import read_document
from tidegate.scheduler.model.definitions import DeclaredDependencies, Definitions, Settings, SourceLocation
lazy from tidegate.scheduler.loader.dbt.group_expansion import DbtGroup


def load_definitions(path: Path, now: float, overrides: Mapping[str, Path] | None = None) -> Definitions:
    """Return the definitions in `path`. Invalid content never raises; if `settings` is None, no job is valid.

    `overrides` maps a file name, as in `SourceLocation.file`, to a path to read instead.
    """
    # Garbage collection of the growing node tree would take longer than the load itself.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _ProjectLoader(Path(os.path.abspath(path)), now, overrides or {}).load_definitions()
    finally:
        if was_collecting:
            gc.enable()


class _ProjectLoader:
    def __init__(self, path: Path, now: float, overrides: Mapping[str, Path]) -> None:
        self._path = path
        self._overrides = overrides
        self._main_file = get_display_name(path, path.parent)
        self._now = now
        self._diagnostics = DiagnosticCollector()
        self._budget = ParseBudget()
        self._include: tuple[str, ...] = ()
        self._locations: dict[str, SourceLocation] = {}
        self._unexpanded_names: set[str] = set()
        self._declared_dependencies: dict[str, DeclaredDependencies] = {}
        self._partial_jobs: dict[str, PartialJob] = {}
        self._file_order: dict[str, int] = {}
        self._broken_files: set[str] = set()
        self._all_files_read = True

    def load_definitions(self) -> Definitions:
        try:
            settings = self._read_project()
        except LimitError as error:
            self._diagnostics.add_error(error.node, str(error), error.fix)
            settings = None
        jobs = {}
        if settings is None:
            self._broken_files.add(self._main_file)
        else:
            jobs = {
                name: partial_job.job
                for name, partial_job in self._partial_jobs.items()
                if partial_job.job
                and name not in self._diagnostics.invalid_jobs
                and self._locations[name].file not in self._broken_files
            }
        problems = sorted(
            dict.fromkeys(self._diagnostics.problems), key=lambda p: (self._file_order.get(p.file, 0), p.line)
        )
        broken = frozenset(self._broken_files)
        return Definitions(
            self._path,
            settings,
            jobs,
            self._locations,
            broken,
            problems,
            self._include,
            unexpanded_names=frozenset(self._unexpanded_names),
            declared_dependencies=self._declared_dependencies,
        )

    def _read_project(self) -> Settings | None:
        diagnostics = self._diagnostics
        main = self._read_file(self._path, MAIN_FILE)
        if main is None:
            return None
        if not diagnostics.error_count and not {"jobs", "groups", "include"} & {*main.nodes, *main.cleared}:
            diagnostics.add_error(
                main.node, "the file has no `jobs`", "add a `jobs:` map; `tidegate init` writes an example"
            )
        settings = build_settings(main, self._main_file, diagnostics)
        builder = JobBuilder(main, settings, self._now, self._budget, diagnostics)
        builder.check_defaults()
        collector = DeclarationCollector(
            builder.defaults, partial(self._expand_dbt_group, builder, settings), diagnostics
        )
        self._locations, self._unexpanded_names = collector.locations, collector.unexpanded_names
        is_valid = not diagnostics.error_count
        for file in chain([main], self._read_includes(main)):
            if not collector.collect_file(file):
                self._broken_files.add(get_source_location(file.node).file)
        self._build_jobs(collector, builder)
        return settings if is_valid and self._main_file not in self._broken_files else None

    def _expand_dbt_group(
        self, builder: JobBuilder, settings: Settings, name: str, fields: Fields, entries: list[JobEntry]
    ) -> list[JobEntry] | None:
        group = DbtGroup(name, fields, self._path.parent, builder, settings.pools, self._diagnostics)
        self._include += (glob.escape(group.manifest_path),)
        return group.build_entries(entries)

    def _read_file(self, path: Path, file_type: MappingType) -> Fields | None:
        name = get_display_name(path, self._path.parent)
        self._file_order[name] = len(self._file_order)
        error_count = self._diagnostics.error_count
        root = read_document(self._overrides.get(name, path), name, self._budget, self._diagnostics)
        fields = INVALID if root is None else file_type.read(root, "the file", self._diagnostics)
        if self._diagnostics.error_count > error_count:
            self._broken_files.add(name)
        if not isinstance(fields, Fields) or fields.is_invalid("jobs", "groups", "include"):
            self._all_files_read = False
        return fields if isinstance(fields, Fields) else None

    def _read_includes(self, main: Fields) -> Iterator[Fields]:
        patterns = main.values.get("include", ())
        self._include += tuple(dict.fromkeys(pattern for pattern, _ in patterns))
        seen_paths = {os.path.realpath(self._path)}
        for pattern, node in dict(patterns).items():
            files = find_matching_files(self._path.parent, pattern)
            if not files:
                self._diagnostics.add_warning(
                    node, f"include: no file matches {pattern!r}", "paths are relative to this file"
                )
            for file in files:
                if (real_path := os.path.realpath(file)) not in seen_paths:
                    seen_paths.add(real_path)
                    yield from self._read_included_file(file)

    def _read_included_file(self, path: Path) -> Iterator[Fields]:
        if file := self._read_file(path, INCLUDED_FILE):
            if file.nodes.keys().isdisjoint(("jobs", "groups")):
                self._diagnostics.add_warning(file.node, "this included file has no jobs", "add them under `jobs:`")
            yield file

    def _build_jobs(self, collector: DeclarationCollector, builder: JobBuilder) -> None:
        diagnostics = self._diagnostics
        all_files_read = self._all_files_read and collector.is_complete
        resolver = UpstreamResolver(collector, all_files_read, self._budget, diagnostics)
        expander = JobExpander(builder, resolver, self._budget, diagnostics)
        expander.expand_declarations(collector.declarations)
        self._partial_jobs, self._declared_dependencies = expander.partial_jobs, expander.declared_dependencies
        check_renames(self._partial_jobs, diagnostics)
        check_dependency_graph(self._partial_jobs, self._now, diagnostics)
        if all_files_read and not diagnostics.error_count:
            jobs = (partial_job.job for partial_job in self._partial_jobs.values() if partial_job.job)
            check_notify_selectors(builder.notify_selectors, jobs, diagnostics)
