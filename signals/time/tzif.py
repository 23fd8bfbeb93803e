"""Write a TZif file (RFC 9636) that overrides a zone's UTC offset over some ranges. zoneinfo only reads the format."""

import struct
from collections.abc import Sequence
from datetime import datetime, timedelta
from io import BytesIO
from zoneinfo import ZoneInfo

from tidegate.signals.time.pinned_offset import PinnedOffset
from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE, YEARS, to_day_number
from tidegate.signals.time.zone_offsets import ZoneOffsets

# Magic and version, then the counts of UT indicators, standard indicators, leap seconds, transitions, types and bytes
# of abbreviations.
_HEADER = struct.Struct(">5s15x6L")
_TIME_TYPE = struct.Struct(">lBB")
_EARLIEST = to_day_number(YEARS.start - 50, 1, 1) * DAY


def override_offsets(tzif: bytes, pinned_offsets: Sequence[PinnedOffset]) -> bytes:
    """Return `tzif` with each of `pinned_offsets`, which are sorted and disjoint, in force over its range."""
    zone = ZoneInfo.from_file(BytesIO(tzif))
    explicit = [_EARLIEST, *(instant for instant in _read_transitions(tzif) if instant > _EARLIEST)]
    # The footer's rule applies only after the last transition, so its transitions are listed up to the last override.
    from_footer = [item.at for item in ZoneOffsets(zone).list_transitions(explicit[-1], pinned_offsets[-1].end)]
    edges = [instant for pinned in pinned_offsets for instant in (pinned.start, pinned.end)]
    transitions = sorted({*explicit, *from_footer, *edges})

    type_indexes: dict[tuple[int, bool, str], int] = {}
    indexes = bytes(
        type_indexes.setdefault(_get_time_type(zone, pinned_offsets, instant), len(type_indexes))
        for instant in transitions
    )
    time_types = abbreviations = b""
    for offset, is_dst, abbreviation in type_indexes:
        time_types += _TIME_TYPE.pack(offset, is_dst, len(abbreviations))
        abbreviations += abbreviation.encode() + b"\0"
    return b"".join(
        [
            _HEADER.pack(tzif[:5], 0, 0, 0, 0, 1, 1) + _TIME_TYPE.pack(0, 0, 0) + b"\0",  # an empty version 1 block
            _HEADER.pack(tzif[:5], 0, 0, 0, len(transitions), len(type_indexes), len(abbreviations)),
            struct.pack(f">{len(transitions)}q", *transitions) + indexes + time_types + abbreviations,
            tzif[tzif.rindex(b"\n", 0, -1) :],
        ]
    )


def _read_transitions(tzif: bytes) -> tuple[int, ...]:
    """Return the transition times of the 64-bit block, which follows the version 1 block."""
    _, ut_count, standard_count, leap_count, time_count, type_count, byte_count = _HEADER.unpack_from(tzif)
    start = _HEADER.size + ut_count + standard_count + 8 * leap_count + 5 * time_count + 6 * type_count + byte_count
    return struct.unpack_from(f">{_HEADER.unpack_from(tzif, start)[4]}q", tzif, start + _HEADER.size)


def _get_time_type(zone: ZoneInfo, pinned_offsets: Sequence[PinnedOffset], instant: int) -> tuple[int, bool, str]:
    """Return the UTC offset, the DST flag and the abbreviation at `instant`."""
    for start, end, offset in pinned_offsets:
        if start <= instant < end:
            hours, seconds = divmod(abs(offset), HOUR)
            return offset, False, f"{'-' if offset < 0 else '+'}{hours:02}{seconds // MINUTE:02}".removesuffix("00")
    local = datetime.fromtimestamp(instant, zone)
    return int((local.utcoffset() or timedelta()).total_seconds()), bool(local.dst()), local.tzname() or ""
