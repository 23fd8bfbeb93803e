"""Simulate another release of tzdata, by giving a zone the rules of another one."""

from contextlib import contextmanager
from unittest.mock import patch

from tidegate.scheduler.loader.schedule_builder import parse_fixed_range
from tidegate.scheduler.model import zone_rules
from tidegate.signals.schedule.calendar import get_calendar
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.time import zone_names

# Around November 2026, these have the rules that tzdata 2025b gave to their keys.
RULES_OF_2025B = {"America/Vancouver": "America/Los_Angeles", "Africa/Casablanca": "Etc/GMT-1"}


def clear_calendar_caches():
    for function in (get_calendar, Timeline.from_schedule, parse_fixed_range):
        function.cache_clear()


@contextmanager
def substitute_rules(substitutes):
    """Give each zone in `substitutes` the rules of the zone that it maps to. The dict may change within the block."""
    read_installed_rules = zone_names.read_installed_rules

    def read_substitute(name):
        return read_installed_rules(substitutes.get(name, name))

    with (
        patch.object(zone_names, "read_installed_rules", read_substitute),
        patch.object(zone_rules, "read_installed_rules", read_substitute),
    ):
        clear_calendar_caches()
        try:
            yield
        finally:
            clear_calendar_caches()
