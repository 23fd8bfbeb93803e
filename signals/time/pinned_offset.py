"""A UTC offset that overrides the installed zone rules within a time range."""

from typing import NamedTuple


class PinnedOffset(NamedTuple):
    """The UTC offset under which the windows in [start, end) were recorded, before the zone's rules changed."""

    start: int
    end: int
    offset: int
