"""Resolves the names in `depends_on`, which may be those of siblings, groups and matrices, into jobs."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from tidegate.scheduler.loader.dependency_builder import LocatedRule
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.job_declarations import DeclarationCollector, ExpandedJob, JobDeclaration
from tidegate.scheduler.loader.limits import ParseBudget


class UpstreamResolver:
    def __init__(
        self,
        collector: DeclarationCollector,
        all_files_read: bool,
        budget: ParseBudget,
        diagnostics: DiagnosticCollector,
    ) -> None:
        self._all_files_read = all_files_read
        self._budget = budget
        self._diagnostics = diagnostics
        self._unexpanded_names = collector.unexpanded_names
        self._groups: dict[str, str | None] = {}  # by the name of a job or a matrix
        self._members: dict[str, list[JobDeclaration]] = {name: [] for name in collector.group_names}
        self._match_indexes: dict[tuple[int, tuple[str, ...]], dict[tuple[str, ...], list[str]]] = {}
        self._unknown_name_fixes: dict[tuple[str, str | None], str] = {}
        self._group_names = frozenset(collector.group_names)
        for declaration in collector.declarations:
            group = self._groups[declaration.base_name] = declaration.group_name
            if group is not None:
                self._members[group].append(declaration)
            if not declaration.jobs or declaration.jobs[0].matrix:
                self._members.setdefault(declaration.base_name, []).append(declaration)
                self._groups.update((job.name, group) for job in declaration.jobs)

    def qualify_rule(self, located: LocatedRule, group: str | None) -> LocatedRule:
        """Return `located`, as written in `group`, with the full name of a job, a matrix or a group."""
        name = located.rule.job
        if name.startswith("/"):
            name, group = name[1:], None
        elif group is not None and self._groups.get(f"{group}.{name}") == group:
            if name != group and self._is_known(name):
                kind = "group" if name in self._group_names else "job"
                self._diagnostics.add_warning(
                    located.node,
                    f"{quote_value(name)} means the sibling {group}.{name}, which hides a top-level {kind}",
                    f"write /{name} for the top-level {kind}, or {group}.{name} for the sibling",
                )
            name = f"{group}.{name}"
        elif group is not None and self._has_unexpanded_prefix(f"{group}.{name}"):
            name = name if self._is_known(name) else f"{group}.{name}"
        if not self._is_known(name) and not self._has_unexpanded_prefix(name):
            self._report_unknown_name(located, name, group)
        return located if name == located.rule.job else located._replace(rule=replace(located.rule, job=name))

    def expand_rules(
        self, rules: Sequence[LocatedRule], job: ExpandedJob, group_rule_count: int
    ) -> list[LocatedRule] | None:
        """Return a rule for each job that the qualified `rules` of `job` stand for, or None if some are unknown."""
        if not (self._members or self._unexpanded_names):  # the files have no group or matrix
            return list(rules)
        expanded = []
        for index, located in enumerate(rules):
            rule = located.rule
            if rule.job in self._unexpanded_names:
                return None
            members = self._members.get(rule.job)
            names = [rule.job] if members is None else self._match_members(members, job, located)
            if names is None:
                return None
            # No instance can wait for itself, so a rule for a whole group omits the job that has it.
            if rule.over is None and (index < group_rule_count or rule.job in self._group_names):
                names = [name for name in names if name != job.name]
            if members is None:
                expanded += [located] * len(names)
            else:
                self._budget.consume_dependencies(len(names), located.node)
                expanded += [LocatedRule(replace(rule, job=name), located.node, located.is_valid) for name in names]
        if len(rules) > 1 and (group_rule_count or any(located.rule.job in self._members for located in rules)):
            return list({located.rule: located for located in expanded}.values())
        return expanded

    def _match_members(
        self, members: Sequence[JobDeclaration], job: ExpandedJob, located: LocatedRule
    ) -> list[str] | None:
        """Return the jobs of `members` that agree with `job` in each shared dimension, or None after an error."""
        names: list[str] = []
        shared_values = {}
        for member in members:
            if not member.jobs:
                return None
            dimensions = tuple(dimension for dimension in member.jobs[0].matrix if dimension in job.matrix)
            shared_values.update({dimension: job.matrix[dimension] for dimension in dimensions})
            names += self._get_match_index(member, dimensions).get(tuple(map(job.matrix.__getitem__, dimensions)), ())
        if names:
            return names
        upstream = quote_value(located.rule.job)
        if not members:
            self._diagnostics.add_error(located.node, f"it depends on the group {upstream}, which has no jobs")
            return None
        values = " and ".join(f"{dimension}={value}" for dimension, value in shared_values.items())
        self._diagnostics.add_error(
            located.node,
            f"it depends on {upstream}, which has no job with {values}",
            "add that value to the upstream's matrix, or give the value its own `depends_on`",
            kind="unmatched value",
        )
        return None

    def _get_match_index(self, member: JobDeclaration, dimensions: tuple[str, ...]) -> dict[tuple[str, ...], list[str]]:
        key = id(member), dimensions
        if key not in self._match_indexes:
            index = self._match_indexes[key] = defaultdict(list)
            for job in member.jobs:
                index[tuple(map(job.matrix.__getitem__, dimensions))].append(job.name)
        return self._match_indexes[key]

    def _is_known(self, name: str) -> bool:
        return name in self._groups or name in self._members

    def _has_unexpanded_prefix(self, name: str) -> bool:
        """Return whether `name` may be a job of a group or a matrix that an error left unexpanded."""
        return bool(self._unexpanded_names) and any(
            name[:index] in self._unexpanded_names for index, character in enumerate(name) if character == "."
        )

    def _report_unknown_name(self, located: LocatedRule, name: str, group: str | None) -> None:
        diagnostics = self._diagnostics
        if (name, group) not in self._unknown_name_fixes:
            members = self._members[group] if group is not None else ()
            siblings = [member.base_name.removeprefix(f"{group}.") for member in members]
            fix = diagnostics.suggest_fix(name, siblings, "") or diagnostics.suggest_fix(name, self._groups, "")
            self._unknown_name_fixes[name, group] = fix or diagnostics.suggest_fix(
                name, self._group_names, "define that job, or remove the dependency"
            )
        message, fix = f"it depends on an unknown job, {quote_value(name)}", self._unknown_name_fixes[name, group]
        if self._all_files_read:
            diagnostics.add_error(located.node, message, fix)
        else:
            diagnostics.add_warning(located.node, f"{message}, unless that is in a file that could not be read", fix)
