"""Builds the ordinary jobs that each declaration stands for."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace
from yaml import MappingNode

from tidegate.scheduler.loader.dependency_builder import LocatedRule
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector
from tidegate.scheduler.loader.inheritance import merge_job_keys
from tidegate.scheduler.loader.job_builder import JobBuilder, PartialJob
from tidegate.scheduler.loader.job_declarations import ExpandedJob, JobDeclaration
from tidegate.scheduler.loader.limits import ParseBudget
from tidegate.scheduler.loader.previous_names import list_previous_names
from tidegate.scheduler.loader.upstream_resolution import UpstreamResolver
from tidegate.scheduler.loader.value_types import Fields
from tidegate.scheduler.loader.yaml_document import compute_expanded_size
from tidegate.scheduler.model.definitions import DeclaredDependencies, JobDefinition


class _Prototype(NamedTuple):
    """What the jobs of a declaration share if their matrix values have the same keys."""

    definition: JobDefinition | None
    rules: list[LocatedRule]  # with full names, and not expanded
    dependencies: DeclaredDependencies
    is_valid: bool
    copied_size: int  # the number of values that each job copies


class JobExpander:
    def __init__(
        self, builder: JobBuilder, resolver: UpstreamResolver, budget: ParseBudget, diagnostics: DiagnosticCollector
    ) -> None:
        self._builder = builder
        self._resolver = resolver
        self._budget = budget
        self._diagnostics = diagnostics
        self._sizes: dict[int, int] = {}  # by the identity of a `Fields`
        self.partial_jobs: dict[str, PartialJob] = {}
        self.declared_dependencies: dict[str, DeclaredDependencies] = {}

    def expand_declarations(self, declarations: Sequence[JobDeclaration]) -> None:
        """Fill `partial_jobs` and `declared_dependencies`, and report each problem once for each declaration."""
        diagnostics = self._diagnostics
        for declaration in declarations:
            diagnostics.job = declaration.base_name
            diagnostics.group = declaration.group.scope if declaration.group else None
            prototypes: dict[tuple[int, ...], _Prototype] = {}
            for job in declaration.jobs:
                if declaration.fields is None:
                    self.partial_jobs.setdefault(job.name, PartialJob(None, declaration.node, []))
                    continue
                key = tuple(map(id, job.value_keys))
                if key not in prototypes:
                    prototypes[key] = self._build_prototype(declaration, job)
                self._add_job(declaration, job, prototypes[key])
        diagnostics.job = diagnostics.group = None

    def _build_prototype(self, declaration: JobDeclaration, job: ExpandedJob) -> _Prototype:
        error_count = self._diagnostics.error_count
        keys = merge_job_keys(self._builder.defaults, declaration, job.value_keys)
        partial_job = self._builder.build_job(job.name, keys.effective, keys.explicit, job.matrix)
        is_well_formed = declaration.is_valid and self._diagnostics.error_count == error_count
        group = None if keys.has_default_dependencies else declaration.group_name
        rules = [self._resolver.qualify_rule(located, group) for located in partial_job.rules]
        declared_rules = tuple([located.rule for located in rules])
        dependencies = DeclaredDependencies(
            declared_rules[keys.group_rule_count :],
            declared_rules[: keys.group_rule_count],
            keys.has_default_dependencies,
            any(
                item.level != "group" and "depends_on" in (*item.fields.nodes, *item.fields.cleared)
                for item in job.value_keys
            ),
            declaration.group_name,
            declaration.base_name,
            is_well_formed,
        )
        is_valid = declaration.is_valid and self._diagnostics.error_count == error_count
        copied_size = self._builder.defaults_size + (
            self._get_size(declaration.group.fields) if declaration.group else 0
        )
        if job.matrix:
            is_valid &= all(item.is_valid for item in job.value_keys)
            layers = [declaration.fields, declaration.generated_fields, *(item.fields for item in job.value_keys)]
            copied_size += sum(self._get_size(layer) for layer in layers if layer)
        return _Prototype(partial_job.job, rules, dependencies, is_valid, copied_size)

    def _get_size(self, fields: Fields) -> int:
        if id(fields) not in self._sizes:
            pairs = fields.node.value if isinstance(fields.node, MappingNode) else ()
            nodes = (node for key, node in pairs if str(key.value).lower() not in ("matrix", "jobs"))
            self._sizes[id(fields)] = sum(1 + compute_expanded_size(node) for node in nodes)
        return self._sizes[id(fields)]

    def _add_job(self, declaration: JobDeclaration, job: ExpandedJob, prototype: _Prototype) -> None:
        self._budget.consume_inherited_values(prototype.copied_size, declaration.node)
        definition, node = prototype.definition, declaration.node
        rules = self._resolver.expand_rules(prototype.rules, job, len(prototype.dependencies.inherited))
        if rules is None or not prototype.is_valid:
            self._diagnostics.invalid_jobs.add(job.name)
        if definition is not None:
            previous_names = list_previous_names(declaration, job)
            definition = replace(
                definition,
                name=job.name,
                group=declaration.group_name,
                matrix=job.matrix,
                upstreams=tuple(located.rule for located in rules or ()),
                renamed_from=previous_names[0] if previous_names else None,
                rename_fallbacks=tuple(previous_names[1:]),
            )
        self.partial_jobs.setdefault(job.name, PartialJob(definition, node, rules or [], self._diagnostics.group))
        self.declared_dependencies[job.name] = prototype.dependencies
