"""Compute the ranges in which recorded windows must keep their UTC offset after a change of zone rules."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tidegate.signals.schedule.instance_ids import ParsedId, get_period_start, parse_id
from tidegate.signals.signal import Signal
from tidegate.signals.time.pinned_offset import PinnedOffset
from tidegate.signals.time.wall_time import DAY, HOUR
from tidegate.signals.time.zone_names import load_zone
from tidegate.signals.time.zone_offsets import ZoneOffsets, get_zone_offsets

# `ZoneOffsets` assumes that transitions are more than a day apart.
_TRANSITION_GAP = DAY + 2 * HOUR


class _Sample(NamedTuple):
    boundary: int
    window_start: int
    parsed_id: ParsedId


def find_differences(old_offsets: ZoneOffsets, new_offsets: ZoneOffsets, start: int, end: int) -> list[PinnedOffset]:
    """Return the ranges within [start, end) in which the offsets differ, each with its old offset."""
    instants = [item.at for offsets in (old_offsets, new_offsets) for item in offsets.list_transitions(start, end)]
    return [
        PinnedOffset(low, high, old_offsets.get_offset(low))
        for low, high in pairwise(sorted({start, *instants, end}))
        if old_offsets.get_offset(low) != new_offsets.get_offset(low)
    ]


def compute_pinned_offsets(
    old_offsets: ZoneOffsets, new_offsets: ZoneOffsets, windows: Iterable[tuple[int, int]]
) -> tuple[PinnedOffset, ...]:
    """Return the overrides of `new_offsets` that preserve the ends that `windows` have under `old_offsets`."""

    def move_edge(edge: int, direction: int) -> int:
        """Return `edge`, moved outwards until it adds no transition that is close to another."""
        while old_offsets.get_offset(edge) != new_offsets.get_offset(edge):
            low, high = edge - _TRANSITION_GAP + 1, edge + _TRANSITION_GAP
            nearby = [item.at for offsets in (old_offsets, new_offsets) for item in offsets.list_transitions(low, high)]
            if not nearby:
                break
            edge = (max if direction > 0 else min)(nearby) + direction * _TRANSITION_GAP
        return edge

    padded = _merge_ranges(
        (_get_next_hour(old_offsets, start) - _TRANSITION_GAP, _get_next_hour(old_offsets, end))
        for start, end in windows
    )
    ranges = _merge_ranges((move_edge(start, -1), move_edge(end, 1)) for start, end in padded)
    return tuple(pinned for start, end in ranges for pinned in find_differences(old_offsets, new_offsets, start, end))


def infer_zone_offsets(zone: str, signals: Iterable[Signal]) -> ZoneOffsets:
    """Return offsets under which each of `signals` has its ID, for a store that did not record its zone rules."""
    samples = sorted(
        _Sample(signal.boundary, signal.window_start, parsed_id)
        for signal in signals
        if (parsed_id := parse_id(signal.instance_id))
    )
    with suppress(ZoneInfoNotFoundError):
        system_offsets = get_zone_offsets(ZoneInfo(zone))  # the store was written with these, unless updated since
        if all(_is_consistent(system_offsets, sample) for sample in samples):
            return system_offsets

    # An ID is the wall time at its boundary, so the two give the offset.
    installed_offsets = get_zone_offsets(load_zone(zone))
    pins: list[PinnedOffset] = []
    previous_end = None
    for offset, group in groupby(
        samples,
        lambda sample: None if _is_consistent(installed_offsets, sample) else sample.parsed_id.wall - sample.boundary,
    ):
        group_samples = list(group)
        end = group_samples[-1].boundary + HOUR - group_samples[-1].parsed_id.wall % HOUR
        if offset is not None:
            start = group_samples[0].window_start - _TRANSITION_GAP
            if previous_end is not None:
                start = max(start, min(previous_end, group_samples[0].boundary))
            if pins and pins[-1].end > start:
                pins[-1] = pins[-1]._replace(end=start)
            if end > start:
                pins.append(PinnedOffset(start, end, offset))
        previous_end = end
    if pins and pins[-1].end == previous_end:
        # The old rules did not end with the last signal, and `compute_pinned_offsets` chooses where they do.
        pins[-1] = pins[-1]._replace(end=previous_end + 2 * _TRANSITION_GAP)
    return get_zone_offsets(load_zone(zone, tuple(pins)))


def _is_consistent(offsets: ZoneOffsets, sample: _Sample) -> bool:
    period, wall_time, fold = sample.parsed_id
    actual = sample.boundary + offsets.get_offset(sample.boundary)
    if fold:
        return get_period_start(period, actual) == wall_time and offsets.find_first_instant(actual) != sample.boundary
    return actual == wall_time or offsets.find_first_instant(wall_time) == sample.boundary


def _get_next_hour(offsets: ZoneOffsets, instant: int) -> int:
    return instant + HOUR - (instant + offsets.get_offset(instant)) % HOUR


def _merge_ranges(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sort the ranges, and join those that are less than `_TRANSITION_GAP` apart."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start - merged[-1][1] < _TRANSITION_GAP:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
