"""Recomputes the `outdated` flags that an edit of the definitions invalidates, from the stamps of the signals."""

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from itertools import accumulate

from tidegate.dependency.graph import DependencyEdge, DependencyGraph
from tidegate.dependency.resolution import get_dependent_instances, get_required_instances
from tidegate.scheduler.model.records import JobRecord
from tidegate.signals.signal import Signal, Stamps, has_stamp
from tidegate.signals.signal_cache import SignalCache

SignalKey = tuple[str, int]  # job name and boundary


def find_outdated_changes(
    old: Mapping[str, JobRecord],
    new: Mapping[str, JobRecord],
    graph: DependencyGraph,
    signal_cache: SignalCache,
    uncommitted: Mapping[SignalKey, Signal | None],
) -> dict[SignalKey, bool]:
    """Return the flags that are valid for the records `old` and differ for `new`, with their new values.

    `graph` is that of `new`, and `uncommitted` overrides the stored signals. History is read only for jobs whose
    edges differ, and for their upstreams.
    """
    edited = {name for name, record in new.items() if record is not old.get(name)}
    affected = edited | {edge.job for name in edited for edge in graph.get_downstream_edges(name)}

    @cache
    def read_stamps(job: str) -> dict[int, Stamps]:
        by_boundary = {stamps.boundary: stamps for stamps in signal_cache.source.read_stamps(job)}
        for (name, boundary), signal in uncommitted.items():
            if name == job and signal is None:
                by_boundary.pop(boundary, None)
            elif name == job and signal:
                by_boundary[boundary] = Stamps.from_signal(signal)
        return by_boundary

    new_and_old = {**new, **old}  # an upstream that only `new` has is without history, so it changes no flag
    changes: dict[SignalKey, bool] = {}
    for job in sorted(affected & old.keys()):
        old_keys, new_keys = _get_edge_keys(old[job], new_and_old), _get_edge_keys(new[job], new)
        if old_keys == new_keys or signal_cache.jobs[job].extent is None:
            continue
        own_stamps = read_stamps(job)
        flagged = {boundary for boundary, stamps in own_stamps.items() if stamps.outdated}
        may_clear_flags = bool(flagged) and not set(old_keys) <= set(new_keys)
        outdated = set() if may_clear_flags else set(flagged)
        for edge in graph.get_upstream_edges(job):
            is_added = new_keys[edge.rule_index] not in old_keys
            if (may_clear_flags or is_added) and signal_cache.jobs[edge.upstream].extent is not None:
                outdated.update(_find_outdated(edge, own_stamps, read_stamps(edge.upstream), signal_cache))
        changes |= {(job, boundary): boundary in outdated for boundary in sorted(outdated ^ flagged)}
    return changes


def _get_edge_keys(record: JobRecord, records: Mapping[str, JobRecord]) -> list[Hashable]:
    """Return, for each rule, everything that decides which signals it pairs. `need` and `max_wait` do not."""

    def get_node_key(node: JobRecord | None) -> Hashable:
        return node and (node.definition.name, node.schedule_versions, node.definition.start, node.definition.end)

    return [
        (get_node_key(record), get_node_key(records.get(rule.job)), rule.over, rule.hours, rule.days, rule.weekdays)
        for rule in record.definition.upstreams
    ]


def _find_outdated(
    edge: DependencyEdge, own_stamps: dict[int, Stamps], upstream: dict[int, Stamps], signal_cache: SignalCache
) -> Iterator[int]:
    """Yield the boundaries in `own_stamps` that a change or rewrite of a required instance in `upstream` outdates."""
    for boundary, stamps in own_stamps.items():
        if (
            stamps.overlapped_stamps
            and (instance := edge.node.timeline.find_at_or_before(boundary)).boundary == boundary
        ):
            required = (upstream.get(other.boundary) for other in get_required_instances(edge, instance, signal_cache))
            if any(other and has_stamp(stamps.overlapped_stamps, other.changed_stamp) for other in required):
                yield boundary
    started = {
        stamps.boundary: stamps.started_stamp for stamps in own_stamps.values() if stamps.started_stamp is not None
    }
    boundaries = sorted(started)
    # Suffix minima. They rule out most upstream instances without the much slower calendar arithmetic.
    earliest_start = list(accumulate((started[boundary] for boundary in reversed(boundaries)), min))[::-1]
    for boundary, window_start, _, changed_stamp, *_ in upstream.values():
        lower_bound = boundary if edge.job == edge.upstream else window_start
        index = bisect_right(boundaries, lower_bound) if edge.never_looks_ahead else 0
        if changed_stamp is None or index == len(boundaries) or earliest_start[index] >= changed_stamp:
            continue
        instance = edge.upstream_node.timeline.find_at_or_before(boundary)
        for dependant in get_dependent_instances(edge, instance, signal_cache) if instance.boundary == boundary else ():
            if started.get(dependant.boundary, changed_stamp) < changed_stamp:
                yield dependant.boundary
