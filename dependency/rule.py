"""One entry of `depends_on` that names a job."""

from typing import Literal, NamedTuple

from msgspec import Struct

from tidegate.signals.time.calendar_units import Unit

LAST_DAY = -1


class Offset(Struct, frozen=True):
    count: int
    unit: Unit


class OffsetRange(Struct, frozen=True):
    """`over: -6d..0d`. A single offset is a range with equal ends."""

    first: Offset
    last: Offset


class Lookback(NamedTuple):
    """`over: last 7d`. It is stored as an array, which distinguishes it from an `OffsetRange`."""

    length: int
    unit: Unit


Over = OffsetRange | Lookback | Literal["previous", "latest"]


class WaitTimeout(Struct, frozen=True):
    max_wait: float
    then: Literal["fail", "run"] = "fail"


class DependencyRule(Struct, frozen=True, omit_defaults=True):
    job: str
    over: Over | None = None
    hours: tuple[int, ...] | None = None
    days: tuple[int, ...] | None = None  # 1 to 31, or LAST_DAY
    weekdays: tuple[int, ...] | None = None  # Monday is 0
    need: int | None = None  # None is all
    cutoff: WaitTimeout | None = None
