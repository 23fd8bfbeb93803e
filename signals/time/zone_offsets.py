"""A zone's UTC offsets and transitions as integers, and conversion between instants and wall times."""

from bisect import bisect_left
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tidegate.signals.time.wall_time import DAY, MINUTE, check_in_range, to_date

_BLOCK_SECONDS = 64 * DAY
_SECOND = timedelta(seconds=1)
_MINUTES_OF_DAY = [f"T{hour:02}:{minute:02}:" for hour in range(24) for minute in range(60)]
_SECONDS = [f"{second:02}" for second in range(60)]


class OffsetTransition(NamedTuple):
    """At the instant `at`, the UTC offset changes from `before` to `after`."""

    at: int
    before: int
    after: int

    @property
    def repeat_ends(self) -> int:
        """The instant at which wall times stop repeating after a backward transition."""
        return self.at + max(self.before - self.after, 0)


class ZoneOffsets:
    def __init__(self, zone: ZoneInfo) -> None:
        self.zone = zone
        self._epoch = datetime(1970, 1, 1, tzinfo=zone)

    def get_offset(self, instant: int) -> int:
        """Return the UTC offset at `instant`, in seconds."""
        offset, transitions = self._get_block(instant // _BLOCK_SECONDS)
        for transition in transitions:
            if transition.at <= instant:
                offset = transition.after
        return offset

    def list_transitions(self, start: int, end: int) -> list[OffsetTransition]:
        """Return the transitions in [start, end)."""
        check_in_range(end)
        return [
            transition
            for index in range(start // _BLOCK_SECONDS, end // _BLOCK_SECONDS + 1)
            for transition in self._get_block(index)[1]
            if start <= transition.at < end
        ]

    def find_first_instant(self, wall_time: int) -> int:
        """Return the first instant whose local time is `wall_time`, or the end of the gap that skips it."""
        instant = wall_time - self.get_offset(wall_time - DAY)
        for transition in self.list_transitions(wall_time - DAY + 1, wall_time + DAY):
            if instant >= transition.at:
                instant = max(wall_time - transition.after, transition.at)
        return instant

    def format_iso(self, instant: int) -> str:
        """Return `instant` in ISO 8601, with the offset."""
        offset = self.get_offset(instant)
        wall_time = instant + offset
        day, minute, second = (
            _format_iso_date(wall_time // DAY),
            _MINUTES_OF_DAY[wall_time % DAY // MINUTE],
            _SECONDS[wall_time % MINUTE],
        )
        return f"{day}{minute}{second}{_format_iso_offset(offset)}"

    @lru_cache(maxsize=32768)  # noqa: B019 (these objects live as long as the process)
    def _get_block(self, index: int) -> tuple[int, tuple[OffsetTransition, ...]]:
        """Return the offset just before block `index`, and the transitions within the block.

        zoneinfo does not expose transitions, so this searches for them. No zone has two within a day.
        """
        start = index * _BLOCK_SECONDS
        check_in_range(start)
        initial_offset = before = self._read_offset(start - 1)
        transitions = []
        for day in range(start, start + _BLOCK_SECONDS, DAY):
            after = self._read_offset(day + DAY - 1)
            if after != before:
                transitions.append(
                    OffsetTransition(self._find_first_with_offset(after, range(day, day + DAY)), before, after)
                )
                before = after
        return initial_offset, tuple(transitions)

    def _find_first_with_offset(self, offset: int, instants: range) -> int:
        return instants[bisect_left(instants, True, key=lambda instant: self._read_offset(instant) == offset)]

    def _read_offset(self, instant: int) -> int:
        utc = self._epoch + timedelta(0, instant)
        # Datetimes of one zone subtract as wall times. Unlike `utcoffset`, this needs no `fold`, which freezegun drops.
        return (self.zone.fromutc(utc) - utc) // _SECOND


@cache
def get_zone_offsets(zone: ZoneInfo) -> ZoneOffsets:
    """Return the shared `ZoneOffsets` of `zone`."""
    return ZoneOffsets(zone)


@lru_cache(maxsize=4096)
def _format_iso_date(day: int) -> str:
    return to_date(day).isoformat()


@cache
def _format_iso_offset(offset: int) -> str:
    minutes, seconds = divmod(abs(offset), MINUTE)
    text = f"{'-' if offset < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"
    return f"{text}:{seconds:02}" if seconds else text
