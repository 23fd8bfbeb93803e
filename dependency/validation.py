"""Errors in the dependencies between jobs, found before anything runs."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple, get_args

from tidegate.dependency.calendar_filters import CalendarFilter
from tidegate.dependency.cycle_detection import (
    HORIZON,
    Component,
    DependencyCycle,
    find_cycles,
    find_cyclic_components,
    get_component_edges,
)
from tidegate.dependency.graph import DependencyEdge, DependencyGraph
from tidegate.dependency.intervals import get_interval_between
from tidegate.dependency.rule import Lookback, OffsetRange
from tidegate.dependency.window_mapping import WindowMapping, map_to_upstream_interval, map_to_upstream_intervals
from tidegate.signals.schedule.instance import Instance, Period
from tidegate.signals.time.durations import format_duration

_PERIOD_RANKS = {period: rank for rank, period in enumerate(get_args(Period))}
_MAX_NAMED = 8
_WAIT_SAMPLES = 3
_FILTER_SAMPLES = 5000
_MAX_REQUIRED = 200_000


class GraphDiagnostic(NamedTuple):
    job: str
    rule_index: int
    message: str
    fix: str | None
    severity: Literal["error", "warning"]
    jobs: tuple[str, ...]  # The jobs that the problem invalidates; empty for a warning.


def check_graph(graph: DependencyGraph, now: int) -> list[GraphDiagnostic]:
    """Return everything but unknown jobs, which `graph.unknown_upstreams` lists."""
    edges = [*graph.get_upstream_edges(job) for job in graph.nodes]
    errors = [*_find_width_errors(edges, now), *_find_filter_errors(edges, now), *_find_cycle_errors(graph, edges, now)]
    invalid = {*error.jobs for error in errors}
    return [*errors, *_find_long_waits([edge for edge in edges if edge.job not in invalid], now)]


def _get_edge_pattern(edge: DependencyEdge) -> Hashable:
    return edge.mapping.pattern, edge.rule.hours, edge.rule.days, edge.rule.weekdays


def _find_width_errors(edges: Sequence[DependencyEdge], now: int) -> Iterator[GraphDiagnostic]:
    """Yield the scheduler looks at every instance that is needed, and other jobs wait while it does."""
    for edge in edges:
        if edge.mapping.upstream_timeline.period == "minute" and isinstance(edge.rule.over, OffsetRange | Lookback):
            start, end = map_to_upstream_interval(edge.mapping, edge.mapping.downstream_timeline.find_at_or_after(now))
            if (count := edge.mapping.upstream_timeline.count_between(start + 1, end)) > _MAX_REQUIRED:
                message = f"`over` picks {count:,} instances of {edge.upstream!r}, and the most is {_MAX_REQUIRED:,}"
                fix = f"depend on an hourly or daily job that rolls {edge.upstream!r} up"
                yield GraphDiagnostic(edge.job, edge.rule_index, message, fix, "error", (edge.job,))


def _find_filter_errors(edges: Sequence[DependencyEdge], now: int) -> Iterator[GraphDiagnostic]:
    ever_matches: dict[Hashable, bool] = {}
    for edge in edges:
        if edge.filter is None:
            continue
        pattern = _get_edge_pattern(edge)
        if pattern not in ever_matches:
            ever_matches[pattern] = _can_filter_match(edge.mapping, edge.filter, now)
        if ever_matches[pattern]:
            continue
        keys = " and ".join(f"`{key}`" for key in ("hours", "days", "weekdays") if getattr(edge.rule, key) is not None)
        fix = "change the filter, or widen `over`"
        if edge.rule.hours is not None and edge.mapping.upstream_timeline.period in ("day", "month"):
            fix = f"remove `hours`: it matches boundaries, and those of {edge.upstream!r} are at midnight"
        message = f"the filter on {keys} never matches an instance of {edge.upstream!r} that this dependency picks"
        yield GraphDiagnostic(edge.job, edge.rule_index, message, fix, "error", (edge.job,))


def _can_filter_match(mapping: WindowMapping, calendar_filter: CalendarFilter, now: int) -> bool:
    selected = map_to_upstream_intervals(mapping, get_interval_between(mapping.downstream_timeline, now, now + HORIZON))
    match_results = (matches for interval in selected for _, matches in calendar_filter.split_interval(interval))
    return any(islice(match_results, _FILTER_SAMPLES))


def _find_cycle_errors(graph: DependencyGraph, edges: Sequence[DependencyEdge], now: int) -> Iterator[GraphDiagnostic]:
    valid_signatures = set()
    for component in find_cyclic_components(edges):
        signature = _compute_component_signature(component, now)
        if signature in valid_signatures:
            continue
        errors = [_describe_cycle(cycle) for cycle in find_cycles(graph, component, now)]
        errors += _find_missing_starts(component, {*error.jobs for error in errors}, now)
        if not errors:
            valid_signatures.add(signature)
        yield from errors


def _compute_component_signature(component: Component, now: int) -> Hashable:
    """Equal for groups of jobs in which the search for cycles would find the same."""
    numbers = {job: number for number, job in enumerate(component)}
    signature = []
    for edge in get_component_edges(component):
        start = None if edge.node.start is None else max(edge.node.start, now)
        signature.append((numbers[edge.job], numbers[edge.upstream], _get_edge_pattern(edge), start, edge.node.end))
    return tuple(signature)


def _describe_cycle(cycle: DependencyCycle) -> GraphDiagnostic:
    first = cycle.edges[0].edge
    jobs = tuple(dict.fromkeys(wait.edge.job for wait in cycle.edges))
    names = [f"{edge.job} {instance.id}" for edge, instance in cycle.edges]
    if cycle.endless:
        message = f"a loop reaches forward without end: {_join_names([*names, f'a later {first.job}'], ' waits for ')}"
    else:
        message = f"a loop makes an instance wait for itself: {_join_names([*names, names[0]], ' waits for ')}"
    fix = "remove one of these dependencies, or point it at an earlier window, as with `over: previous`"
    return GraphDiagnostic(first.job, first.rule_index, message, fix, "error", jobs)


def _find_missing_starts(component: Component, invalid: set[str], now: int) -> Iterator[GraphDiagnostic]:
    without_start = (
        edge
        for edge in get_component_edges(component)
        if edge.job != edge.upstream and edge.node.start is None and edge.job not in invalid
    )
    for cycle in find_cyclic_components(without_start):
        edge = next((edge for edge in get_component_edges(cycle) if _needs_earlier_instance(edge, now)), None)
        if edge is not None:
            message = f"the loop through {_join_names(list(cycle), ', ')} reaches back to earlier windows without end"
            fix = "give one of these jobs a `start`"
            yield GraphDiagnostic(edge.job, edge.rule_index, message, fix, "error", tuple(cycle))


def _needs_earlier_instance(edge: DependencyEdge, now: int) -> bool:
    downstream_timeline, upstream_timeline, _, _ = edge.mapping
    return edge.mapping.only_looks_back or any(
        upstream_timeline.find_after(map_to_upstream_interval(edge.mapping, instance)[0]).boundary < instance.boundary
        for instance in downstream_timeline.list_limited(now, now + HORIZON, _WAIT_SAMPLES)
    )


def _find_long_waits(edges: Sequence[DependencyEdge], now: int) -> Iterator[GraphDiagnostic]:
    may_wait: dict[Hashable, bool] = {}
    examples: dict[tuple[WindowMapping, CalendarFilter | None], tuple[Instance, Instance] | None] = {}
    for edge in edges:
        pattern = edge.mapping.pattern
        if pattern not in may_wait:
            may_wait[pattern] = _can_wait_long(edge.mapping, now)
        if not may_wait[pattern]:
            continue
        key = (edge.mapping, edge.filter)
        if key not in examples:
            examples[key] = _find_long_wait(*key, now)
        if example := examples[key]:
            instance, upstream = example
            message = (
                f"{edge.job} waits for {edge.upstream} longer than its own period: {upstream.id} is not due until "
                f"{format_duration(upstream.fires_at - instance.fires_at)} after {instance.id}"
            )
            fix = "if what has already run will do, use `over: latest`"
            yield GraphDiagnostic(edge.job, edge.rule_index, message, fix, "warning", ())


def _can_wait_long(mapping: WindowMapping, now: int) -> bool:
    """Return whether a long wait is possible.
    An instance is due within one period of its boundary, so that takes a longer period or a later boundary.
    """
    if mapping.over == "latest":
        return False
    if _PERIOD_RANKS[mapping.upstream_timeline.period] > _PERIOD_RANKS[mapping.downstream_timeline.period]:
        return True
    return any(
        map_to_upstream_interval(mapping, instance)[1] > instance.boundary
        for instance in _sample_long_wait_candidates(mapping, now)
    )


def _find_long_wait(
    mapping: WindowMapping, calendar_filter: CalendarFilter | None, now: int
) -> tuple[Instance, Instance] | None:
    """Return an instance and a required upstream instance that is not due until after the job's next fire."""
    downstream_timeline, upstream_timeline, _, _ = mapping
    for instance in _sample_long_wait_candidates(mapping, now):
        start, end = map_to_upstream_interval(mapping, instance)
        next_fire = downstream_timeline.find_after(instance.boundary).fires_at
        while end > start and (upstream := upstream_timeline.find_at_or_before(end)).fires_at > next_fire:
            if calendar_filter is None or calendar_filter.matches_boundary(end):
                return instance, upstream
            end = upstream.window_start
    return None


def _sample_long_wait_candidates(mapping: WindowMapping, now: int) -> list[Instance]:
    """Sample the next instances, and those just after an upstream window ends, where the wait is longest."""
    upcoming = mapping.downstream_timeline.list_limited(now, now + HORIZON, _WAIT_SAMPLES)
    upstream = mapping.upstream_timeline.find_after(now)
    if upstream.boundary <= upcoming[0].boundary:
        return upcoming
    return [
        mapping.downstream_timeline.find_at_or_after(upstream.boundary),
        mapping.downstream_timeline.find_after(upstream.boundary),
        *upcoming,
    ]


def _join_names(names: Sequence[str], separator: str) -> str:
    if len(names) > _MAX_NAMED:
        names = [*names[: _MAX_NAMED - 2], f"{len(names) - _MAX_NAMED + 1:,} more", names[-1]]
    return separator.join(names)
