"""Validation that involves more than one job."""

from collections import defaultdict
from collections.abc import Mapping

from tidegate.dependency.graph import DependencyGraph, JobNode
from tidegate.dependency.validation import check_graph
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.job_builder import PartialJob
from tidegate.signals.schedule.timeline import Timeline


def check_renames(partial_jobs: Mapping[str, PartialJob], diagnostics: DiagnosticCollector) -> None:
    """Report each `renamed_from` whose result would depend on the order or the repetition of the renames."""
    old_names = {
        name: item.job.renamed_from for name, item in partial_jobs.items() if item.job and item.job.renamed_from
    }
    new_names = defaultdict(list)
    for name, old_name in old_names.items():
        new_names[old_name].append(name)
    for name, old_name in old_names.items():
        if old_name == name:
            message, fix = "`renamed_from` is its own name", "give the previous name, or remove the key"
        elif old_name in partial_jobs:
            message = f"`renamed_from` names {quote_value(old_name)}, which is still defined"
            fix = (
                f"to reuse the name, load the rename without a job "
                f"{quote_value(old_name)}, then remove `renamed_from` and "
                "add that job; to swap two names, rename one to a temporary name first"
            )
        elif other := next((new for new in new_names[old_name] if new != name), None):
            message = f"it and {quote_value(other)} both have `renamed_from: {old_name}`"
            fix = "keep the key in the one job that continues the history"
        else:
            continue
        _select_job(partial_jobs[name], diagnostics)
        diagnostics.add_error(partial_jobs[name].node, message, fix, kind="renamed_from")
        diagnostics.invalid_jobs.add(name)
    diagnostics.job = diagnostics.group = None


def check_dependency_graph(
    partial_jobs: Mapping[str, PartialJob], now: float, diagnostics: DiagnosticCollector
) -> None:
    """Report dependency cycles, filters that never match, and long waits."""
    jobs = {name: partial.job for name, partial in partial_jobs.items() if partial.job}
    rules = {name: [r for r in partial_jobs[name].rules if r.is_valid and r.rule.job in jobs] for name in jobs}
    involved = {name for job, job_rules in rules.items() for r in job_rules for name in (job, r.rule.job)}
    graph = DependencyGraph(
        {
            name: JobNode(Timeline.from_schedule(job.schedule), tuple(r.rule for r in rules[name]), job.start, job.end)
            for name, job in jobs.items()
            if name in involved
        }
    )
    for issue in check_graph(graph, int(now)):
        _select_job(partial_jobs[issue.job], diagnostics)
        node, kind = rules[issue.job][issue.rule_index].node, issue.fix
        if issue.severity == "warning":
            diagnostics.add_warning(node, issue.message, issue.fix, kind=kind)
            continue
        diagnostics.add_error(node, issue.message, issue.fix, kind=kind)
        diagnostics.invalid_jobs.add(issue.job)
        for name in issue.jobs:
            _select_job(partial_jobs[name], diagnostics)
            if diagnostics.job not in diagnostics.invalid_jobs:
                message = f"it is in the cycle that is reported for {quote_value(issue.job)}"
                diagnostics.add_error(partial_jobs[name].node, message, issue.fix)
            diagnostics.invalid_jobs.add(name)
    diagnostics.job = diagnostics.group = None


def _select_job(partial_job: PartialJob, diagnostics: DiagnosticCollector) -> None:
    """Attribute new problems to the declaration of `partial_job`, which all the jobs of a matrix share."""
    assert partial_job.job is not None
    diagnostics.job, diagnostics.group = partial_job.job.base_name, partial_job.group
