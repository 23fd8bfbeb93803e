"""Previews the upstream instances of a job's next instances, for the dependency editor."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from tidegate.dependency.graph import DependencyEdge
from tidegate.dependency.instance_ranges import build_ranges
from tidegate.dependency.rule import DependencyRule, OffsetRange
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.schedule.instance import Instance

_INSTANCES_PREVIEWED = 3


class Consecutive(Struct):
    first: str
    last: str
    data_start: str
    data_end: str


class Need(Struct):
    job: str
    instances: int
    runs: list[Consecutive]
    required: int | None = None  # the rule's `need`; None is all
    max_wait: float | None = None
    then: str | None = None
    wait_seconds: float = 0  # from the instance's fire time until enough of them are due
    is_past_window: bool = False  # that wait is for data after the instance's own window, which a range includes


class Coming(Struct):
    instance: str
    window_start: str
    window_end: str
    needs: list[Need]


def preview_dependencies(snapshot: ProjectSnapshot, job: str, rules: Sequence[DependencyRule]) -> list[Coming]:
    """Return what the next instances of `job` would require under `rules`."""
    node = replace(snapshot.graph.nodes[job], rules=tuple(rules))
    edges = [DependencyEdge(job, index, node, snapshot.graph.nodes[rule.job]) for index, rule in enumerate(rules)]
    timeline = node.timeline
    results: list[Coming] = []
    instance = snapshot.get_next_instance(job)
    while len(results) < _INSTANCES_PREVIEWED and node.is_active_at(instance.boundary):
        needs = [
            _build_need(snapshot, instance, rule, edge.get_upstream_instances(instance))
            for rule, edge in zip(rules, edges, strict=True)
        ]
        results.append(Coming(instance.id, *timeline.format_window(instance.window_start, instance.boundary), needs))
        instance = timeline.find_after(instance.boundary)
    return results


def _build_need(
    snapshot: ProjectSnapshot, instance: Instance, rule: DependencyRule, selected: Sequence[Instance]
) -> Need:
    job = rule.job
    timeline, runs = snapshot.get_timeline(job), []
    for instance_range in build_ranges(snapshot.graph, job, [item.boundary for item in selected]):
        first, last = timeline.get_instance(instance_range.first), timeline.get_instance(instance_range.last)
        runs.append(Consecutive(first.id, last.id, *timeline.format_window(first.window_start, last.boundary)))
    need = Need(job, len(selected), runs, rule.need and min(rule.need, len(selected)))
    if rule.cutoff:
        need.max_wait, need.then = rule.cutoff.max_wait, rule.cutoff.then
    if selected:
        last_required = selected[(need.required or 0) - 1]
        need.wait_seconds = max(0, last_required.fires_at - instance.fires_at)
        is_after_window = last_required.window_start >= instance.boundary
        need.is_past_window = isinstance(rule.over, OffsetRange) and is_after_window and need.wait_seconds > 0
    return need
