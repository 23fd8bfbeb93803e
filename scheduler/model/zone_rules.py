"""Preserves a store's history across a change of time zone rules.

Records are keyed by boundary, which a change of rules would move. So recorded windows keep the UTC offset that they
had, as `Schedule.pinned_offsets`, and the installed rules apply everywhere else. Each edge of a pinned range is an
ordinary offset transition, for all the jobs in that zone: windows still tile, and no ID is used twice.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.records import JobRecord
from tidegate.signals.schedule.instance import Schedule
from tidegate.signals.schedule.timeline import FOREVER, Timeline
from tidegate.signals.signal import Signal
from tidegate.signals.signal_cache import SignalCache
from tidegate.signals.time.pinned_offset import PinnedOffset
from tidegate.signals.time.wall_time import DAY
from tidegate.signals.time.zone_names import build_zone, load_zone, read_installed_rules
from tidegate.signals.time.zone_offsets import ZoneOffsets, get_zone_offsets
lazy from tidegate.signals.schedule.offset_pinning import compute_pinned_offsets, find_differences, infer_zone_offsets

PinsByZone = Mapping[str, tuple[PinnedOffset, ...]]

_WINDOW_LOOKBACK = 400 * DAY


def get_pinned_offsets(records: Mapping[str, JobRecord]) -> PinsByZone:
    """Return the pinned offsets in `records`, by zone name."""
    return {
        version.schedule.timezone: version.schedule.pinned_offsets
        for record in records.values()
        for version in record.schedule_versions
        if version.schedule.pinned_offsets
    }


def pin_job(job: JobDefinition, pins_by_zone: PinsByZone) -> JobDefinition:
    """Return `job` under the pinned offsets of its zone, as it would be stored."""
    zone, job_pins = job.schedule.timezone, job.schedule.pinned_offsets
    if (pins := pins_by_zone.get(zone, ())) == job_pins:
        return job
    return _convert_job(job, get_zone_offsets(load_zone(zone, job_pins)), pins)


def find_unstored_rules(records: Mapping[str, JobRecord], stored_rules: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the installed TZif file of each zone in `records` for which `stored_rules` has another one, or none."""
    zones = {version.schedule.timezone for record in records.values() for version in record.schedule_versions} - {"UTC"}
    return {zone: tzif for zone in sorted(zones) if (tzif := read_installed_rules(zone)) != stored_rules.get(zone)}


def adopt_installed_rules(
    records: Mapping[str, JobRecord], stored_rules: Mapping[str, bytes], cache: SignalCache
) -> dict[str, JobRecord]:
    """Return the records that change when the installed rules replace `stored_rules`. Their digests are outdated."""
    changed: dict[str, JobRecord] = {}
    for zone in find_unstored_rules(records, stored_rules):
        history = _ZoneHistory(zone, records, cache)
        old_pins = get_pinned_offsets(records).get(zone, ())
        if zone in stored_rules:
            old_offsets = get_zone_offsets(build_zone(zone, stored_rules[zone], old_pins))
        else:  # format 0001 did not store the rules
            old_offsets = infer_zone_offsets(zone, history.read_signals(-FOREVER))
        pins = history.compute_pins(old_offsets)
        for name in history.job_names:
            record = changed.get(name, records[name])
            if (converted := _convert_record(record, zone, old_offsets, pins)) != record:
                changed[name] = converted
    return changed


class _ZoneHistory:
    """The signals and claims that jobs recorded while they were in one zone."""

    def __init__(self, zone: str, records: Mapping[str, JobRecord], cache: SignalCache) -> None:
        self._zone = zone
        self._signal_cache = cache
        self._version_ranges: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._ranges_without_signals: list[tuple[int, int]] = []
        for name, record in records.items():
            last_boundaries = [*(version.previous or 0 for version in record.schedule_versions[1:]), FOREVER]
            for version, last in zip(record.schedule_versions, last_boundaries, strict=True):
                if version.schedule.timezone == zone:
                    first = -FOREVER if version.first is None else version.first
                    self._version_ranges[name].append((first, last))
                    claims = cache.jobs[name].claims.list_within(first, last)
                    self._ranges_without_signals += [(claim.first, claim.last) for claim in claims]
                    self._ranges_without_signals += [(edge, edge) for edge in (first, last) if abs(edge) != FOREVER]
        self.job_names = list(self._version_ranges)

    def read_signals(self, since: int) -> Iterator[Signal]:
        for name, ranges in self._version_ranges.items():
            for first, last in ranges:
                yield from self._signal_cache.source.read_signals(name, max(first, since), last)

    def compute_pins(self, old_offsets: ZoneOffsets) -> tuple[PinnedOffset, ...]:
        extents = [extent for name in self.job_names if (extent := self._signal_cache.jobs[name].extent)]
        edges = [edge for extent in (*extents, *self._ranges_without_signals) for edge in extent]
        if not edges:
            return ()
        new_offsets = get_zone_offsets(load_zone(self._zone))
        differences = find_differences(old_offsets, new_offsets, min(edges) - _WINDOW_LOOKBACK, max(edges) + 1)
        if not differences:
            return ()
        windows = [(signal.window_start, signal.boundary) for signal in self.read_signals(differences[0].start)]
        return compute_pinned_offsets(old_offsets, new_offsets, windows + self._ranges_without_signals)


def _convert_record(
    record: JobRecord, zone: str, old_offsets: ZoneOffsets, pins: tuple[PinnedOffset, ...]
) -> JobRecord:
    versions = tuple(
        replace(version, schedule=_pin_schedule(version.schedule, pins))
        if version.schedule.timezone == zone
        else version
        for version in record.schedule_versions
    )
    if record.definition.schedule.timezone != zone:
        return replace(record, schedule_versions=versions)
    timeline, new_offsets = Timeline(versions), get_zone_offsets(load_zone(zone, pins))
    # A cursor with no signal is outside the pinned ranges, and follows its instance ID.
    cursor, initial_cursor = (
        None if boundary is None else timeline.find_at_or_before(boundary).boundary
        for boundary in _convert_instants((record.cursor, record.initial_cursor), old_offsets, new_offsets)
    )
    definition = _convert_job(record.definition, old_offsets, pins)
    return replace(
        record, definition=definition, schedule_versions=versions, cursor=cursor, initial_cursor=initial_cursor
    )


def _convert_job(job: JobDefinition, old_offsets: ZoneOffsets, pins: tuple[PinnedOffset, ...]) -> JobDefinition:
    new_offsets = get_zone_offsets(load_zone(job.schedule.timezone, pins))
    start, end = _convert_instants((job.start, job.end), old_offsets, new_offsets)
    return replace(job, schedule=_pin_schedule(job.schedule, pins), start=start, end=end)


def _pin_schedule(schedule: Schedule, pins: tuple[PinnedOffset, ...]) -> Schedule:
    return replace(schedule, pinned_offsets=pins)


def _convert_instants(
    instants: Iterable[int | None], old_offsets: ZoneOffsets, new_offsets: ZoneOffsets
) -> Iterator[int | None]:
    """Yield the instants that have the same wall time under `new_offsets` as `instants` under `old_offsets`."""
    for instant in instants:
        if instant is None or old_offsets.get_offset(instant) == new_offsets.get_offset(instant):
            yield instant
        else:
            yield new_offsets.find_first_instant(instant + old_offsets.get_offset(instant))
