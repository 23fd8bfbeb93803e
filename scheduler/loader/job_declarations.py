"""Collects the jobs that the files declare, and expands groups and matrices into job names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import NamedTuple

from yaml import Node

from tidegate.scheduler.loader.diagnostics import (
    DiagnosticCollector,
    GroupScope,
    format_for_display,
    get_source_location,
    quote_value,
)
from tidegate.scheduler.loader.key_specs import GROUP, GROUP_ONLY_KEYS, JOB, MATRIX_VALUE_KEYS
from tidegate.scheduler.loader.limits import MAX_JOBS
from tidegate.scheduler.loader.matrix import Matrix, ValueKeys, extend_matrix
from tidegate.scheduler.loader.scalar_parsers import JOB_NAME, MAX_JOB_NAME_BYTES
from tidegate.scheduler.loader.value_types import INVALID, Fields, is_null, read_entries
from tidegate.scheduler.model.definitions import SourceLocation
from tidegate.signals.errors import InputError


class JobEntry(NamedTuple):
    """One entry of a `jobs` map, or one that a group's other keys generate."""

    name: str
    key_node: Node
    value_node: Node
    is_generated: bool = False


# Takes a group's name, keys and written entries, and returns all its entries, or None after reporting an error.
type DbtExpander = Callable[[str, Fields, list[JobEntry]], list[JobEntry] | None]


class Group(NamedTuple):
    scope: GroupScope
    fields: Fields  # the defaults for its jobs
    matrix: Matrix | None
    is_valid: bool


class ExpandedJob(NamedTuple):
    """The one job of a declaration, or one of those of its matrix."""

    name: str
    matrix: dict[str, str]
    value_keys: tuple[ValueKeys, ...]


@dataclass(slots=True)
class JobDeclaration:
    """A job as it is written, which a matrix expands into several."""

    base_name: str
    node: Node
    group: Group | None
    fields: Fields | None  # None if it is not a map
    generated_fields: Fields | None = None  # `fields` override these
    is_valid: bool = True
    jobs: list[ExpandedJob] = field(default_factory=list)  # empty if an error leaves them unknown

    @property
    def group_name(self) -> str | None:
        return self.group.scope.name if self.group else None


class DeclarationCollector:
    """Reads the `jobs` and `groups` of each file, and reports the names that clash."""

    def __init__(
        self, defaults: Fields | None, expand_dbt_group: DbtExpander, diagnostics: DiagnosticCollector
    ) -> None:
        self._expand_dbt_group = expand_dbt_group
        self._diagnostics = diagnostics
        self._default_matrix = (
            extend_matrix({}, defaults, "defaults", MATRIX_VALUE_KEYS, diagnostics) if defaults else {}
        )
        self._job_count = 0
        self._name_nodes: dict[str, tuple[str, Node]] = {}  # the kind and the first declaration of each name
        self.declarations: list[JobDeclaration] = []
        self.group_names: list[str] = []
        self.locations: dict[str, SourceLocation] = {}
        self.unexpanded_names: set[str] = set()  # the groups and base names whose jobs are unknown or ambiguous
        self.is_complete = True  # no `jobs` map was skipped

    def collect_file(self, file: Fields) -> bool:
        """Add the jobs and groups of `file`, in its order. Return whether its `jobs` and `groups` maps are valid."""
        diagnostics, is_valid = self._diagnostics, True
        for key in file.select_values(frozenset({"jobs", "groups"})):
            error_count = diagnostics.error_count
            entries = self._read_job_entries(file.values[key])
            if key == "jobs" and self._job_count + len(entries) > MAX_JOBS:
                diagnostics.add_error(file.nodes[key], f"the files hold more than the limit of {MAX_JOBS:,} jobs")
                self.is_complete, entries = False, []
            is_valid &= diagnostics.error_count == error_count
            for entry in entries:
                if key == "jobs":
                    self._read_job(entry, None, None)
                else:
                    self._read_group(entry)
            diagnostics.job = diagnostics.group = None
        return is_valid

    def _read_job_entries(self, node: Node) -> list[JobEntry]:
        pairs = read_entries(node, self._diagnostics)
        return [JobEntry(_normalize_job_name(key.value), key, value) for key, value in pairs]

    def _read_group(self, group_entry: JobEntry) -> None:
        name, key_node, node, _ = group_entry
        diagnostics = self._diagnostics
        diagnostics.job, diagnostics.group = None, GroupScope(name, node, None)
        error_count = diagnostics.error_count
        JOB_NAME.read(key_node, "name", diagnostics)
        self._register_name(name, "group", key_node)
        self.group_names.append(name)
        fields = GROUP.read(node, "definition", diagnostics)
        if fields is INVALID:
            self.unexpanded_names.add(name)
            return
        key_error_count = diagnostics.error_count
        entries = self._read_job_entries(fields.values["jobs"]) if "jobs" in fields.values else []
        if "dbt" in fields.nodes:
            # Without the generated entries, those that adjust them would be jobs with no steps.
            has_errors = diagnostics.error_count > error_count
            entries = [] if has_errors else self._expand_dbt_group(name, fields, entries) or []
            if not entries:
                self.unexpanded_names.add(name)
                return
        if fields.nodes.keys().isdisjoint(GROUP_ONLY_KEYS):
            diagnostics.add_error(key_node, "it has no `jobs`", "list its jobs under `jobs:`")
        if diagnostics.error_count > key_error_count or fields.is_invalid(*GROUP_ONLY_KEYS):
            self.unexpanded_names.add(name)
        elif not entries:
            diagnostics.add_warning(key_node, "it has no jobs", "list them under `jobs:`")
        is_valid = diagnostics.error_count == error_count
        matrix = extend_matrix(self._default_matrix, fields, "group", MATRIX_VALUE_KEYS, diagnostics)
        diagnostics.group = GroupScope(name, node, fields.values.get("jobs"))
        fields.remove_keys(*GROUP_ONLY_KEYS, "matrix")
        group = Group(diagnostics.group, fields, matrix, is_valid)
        generated = {entry.name: entry for entry in entries if entry.is_generated}
        written_names = {entry.name for entry in entries if not entry.is_generated}
        for entry in entries:
            if not entry.is_generated or entry.name not in written_names:
                self._read_job(entry, generated.get(entry.name), group)

    def _read_job(self, entry: JobEntry, generated: JobEntry | None, group: Group | None) -> None:
        diagnostics = self._diagnostics
        diagnostics.job = base_name = f"{group.scope.name}.{entry.name}" if group else entry.name
        error_count = diagnostics.error_count
        JOB_NAME.read(entry.key_node, "name", diagnostics)
        if entry.is_generated or (group and is_null(entry.value_node)):
            fields: Fields | None = Fields(entry.key_node, {}, {})
        else:
            fields = self._read_job_keys(entry)
        declaration = JobDeclaration(
            base_name, entry.key_node, group, fields, generated and self._read_job_keys(generated)
        )
        declaration.is_valid = diagnostics.error_count == error_count and (group is None or group.is_valid)
        matrix = group.matrix if group else self._default_matrix
        if fields:
            matrix = extend_matrix(matrix, fields, "job", MATRIX_VALUE_KEYS, diagnostics)
        self.declarations.append(declaration)
        if matrix != {} and not self._register_name(base_name, "matrix job", entry.key_node):
            declaration.is_valid = False
        if matrix is None or not self._expand_matrix(declaration, matrix):
            self.unexpanded_names.add(base_name)

    def _read_job_keys(self, entry: JobEntry) -> Fields | None:
        fields = JOB.read(entry.value_node, "definition", self._diagnostics)
        return None if fields is INVALID else fields

    def _expand_matrix(self, declaration: JobDeclaration, matrix: Matrix) -> bool:
        """Set the jobs of `declaration`, and return True. Report it and return False if they exceed a limit."""
        base_name, node = declaration.base_name, declaration.node
        if (matrix or declaration.group) and not self._check_limits(declaration, matrix):
            return False
        location = get_source_location(node)
        for values in product(*matrix.values()):
            name = ".".join((base_name, *values))
            job_matrix = dict(zip(matrix, values, strict=True))
            value_keys = tuple(*matrix[dimension][value] for dimension, value in job_matrix.items())
            if not self._register_name(name, "job", node):
                self._diagnostics.invalid_jobs.add(name)
            self.locations.setdefault(name, location)
            declaration.jobs.append(ExpandedJob(name, job_matrix, value_keys))
        self._job_count += len(declaration.jobs)
        return True

    def _check_limits(self, declaration: JobDeclaration, matrix: Mapping[str, Mapping[str, object]]) -> bool:
        if self._job_count + (job_count := prod(map(len, matrix.values()))) > MAX_JOBS:
            cause = f"its matrix has {job_count:,} combinations, so " if matrix else ""
            message = f"{cause}the files hold more than the limit of {MAX_JOBS:,} jobs"
            self._diagnostics.add_error(declaration.node, message, "loop over some of the values inside a step")
            return False
        longest_values = (max(values, key=lambda value: len(value.encode())) for values in matrix.values())
        longest_name = ".".join((declaration.base_name, *longest_values))
        if len(longest_name.encode()) > MAX_JOB_NAME_BYTES:
            message = f"the full name {quote_value(longest_name)} is longer than {MAX_JOB_NAME_BYTES} bytes"
            self._diagnostics.add_error(declaration.node, message, "shorten the group, the job or a matrix value")
            return False
        return True

    def _register_name(self, name: str, kind: str, node: Node) -> bool:
        """Return True if `name` is new. Otherwise report both declarations, and return False."""
        if name not in self._name_nodes:
            self._name_nodes[name] = kind, node
            return True
        first_kind, first_node = self._name_nodes[name]
        first, second = (f"{at.file}:{at.line}" for at in map(get_source_location, (first_node, node)))
        subject = "it" if name == self._diagnostics.job or kind == "group" else f"the name {quote_value(name)}"
        if first_node is node and kind == "job":
            message = f"two combinations of its matrix at {first} have the name {quote_value(name)}"
        elif kind == first_kind:
            message = f"{subject} is defined twice, at {first} and at {second}"
        else:
            message = f"{subject} is defined twice, as a {first_kind} at {first} and as a {kind} at {second}"
        self._diagnostics.add_error(node, message, "rename or remove one", kind="name clash")
        self._diagnostics.invalid_jobs.add(name)
        if (kind, first_kind) != ("job", "job"):
            self.unexpanded_names.add(name)
        return False


def _normalize_job_name(text: str) -> str:
    """Return the parsed name, or a printable form of an invalid one, so that the job is still listed."""
    try:
        return str(JOB_NAME.parse(text))
    except InputError:
        return format_for_display(text[:200])
