"""Time zones. Names and rules come from the `tzdata` package only, so that every machine computes the same windows.

`ZoneInfo(name)` prefers the operating system's rules, and its search path is global state of the importing program.
"""

from functools import cache
from io import BytesIO
from pathlib import Path
from zoneinfo import ZoneInfo
lazy from difflib import get_close_matches

import tzdata  # type: ignore[import-untyped]

from tidegate.signals.errors import InputError
from tidegate.signals.time.pinned_offset import PinnedOffset
lazy from tidegate.signals.time.tzif import override_offsets

_TZDATA_DIRECTORY = Path(tzdata.__file__).parent


class Zone(ZoneInfo):
    """A `ZoneInfo` that keeps the TZif file that it was built from."""

    tzif: bytes


def load_zone(name: str, pinned_offsets: tuple[PinnedOffset, ...] = ()) -> Zone:
    """Return the zone with the IANA name `name`, under the installed rules except within `pinned_offsets`."""
    return build_zone(name, read_installed_rules(name), pinned_offsets)


@cache
def build_zone(name: str, tzif: bytes, pinned_offsets: tuple[PinnedOffset, ...]) -> Zone:
    """Return the zone `name` with the rules in `tzif`, overridden within `pinned_offsets`."""
    if pinned_offsets:
        tzif = override_offsets(tzif, pinned_offsets)
    zone = Zone.from_file(BytesIO(tzif), key=name)
    zone.tzif = tzif
    return zone


@cache
def read_installed_rules(name: str) -> bytes:
    """Return the zone's TZif file. A process keeps the rules that it first read, even if tzdata is then upgraded."""
    return (_TZDATA_DIRECTORY / "zoneinfo" / name).read_bytes()


def find_zone(name: str) -> str:
    """Return the IANA name that matches `name` in any letter case. Raise InputError if there is none."""
    normalized = name.strip().lower().replace(" ", "_")
    if normalized == "utc":  # the default, which should not cost a read of the list
        return "UTC"
    zones = _load_zone_names()
    if normalized in zones:
        return zones[normalized]
    spellings = {key.rpartition("/")[2]: zone for key, zone in zones.items()} | zones
    matches = get_close_matches(normalized[:64], spellings, n=1, cutoff=0.75)
    fix = f"did you mean {spellings[matches[0]]}?" if matches else "use an IANA name such as America/New_York or UTC"
    raise InputError(f"unknown time zone {name!r}: {fix}")


@cache
def _load_zone_names() -> dict[str, str]:
    # The system's list contains stray files such as `localtime`, which is a different zone on each machine.
    names = (_TZDATA_DIRECTORY / "zones").read_text().split()
    return {zone.lower(): zone for zone in sorted(names) if zone != "Factory"}
