"""Refuse a request whose boundaries the running scheduler would read under other time zone rules."""

from collections.abc import Iterable

from tidegate.scheduler.model.zone_rules import find_unstored_rules, get_pinned_offsets
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import InstanceRange
from tidegate.signals.time.zone_names import build_zone
from tidegate.signals.time.zone_offsets import get_zone_offsets
lazy from tidegate.signals.schedule.offset_pinning import find_differences


def validate_zone_rules(project: Project, snapshot: ProjectSnapshot, ranges: Iterable[InstanceRange]) -> None:
    """Raise `InputError` if a running leader, whose rules are the stored ones, has other boundaries in `ranges`."""
    stored_rules = snapshot.reader.read_zone_rules()
    changed_zones = find_unstored_rules(snapshot.jobs, stored_rules).keys() & stored_rules.keys()
    if not changed_zones or not project.get_store().has_leader():
        return
    stored_pins = get_pinned_offsets(snapshot.reader.read_jobs())
    for job, first, last in ranges:
        offsets = snapshot.get_timeline(job).get_offsets_at(last)
        if (zone := offsets.zone.key) in changed_zones:
            scheduler_offsets = get_zone_offsets(build_zone(zone, stored_rules[zone], stored_pins.get(zone, ())))
            if find_differences(scheduler_offsets, offsets, first, last + 1):
                raise InputError(
                    f"the running scheduler has other rules for {zone} than this command, so they disagree on the "
                    f"windows of {job}; install the same version of `tzdata` for both, and restart `serve`"
                )
