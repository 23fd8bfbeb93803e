"""An instance, and the schedule that produces it. Instants are whole seconds since the epoch, in UTC."""

from typing import Literal, NamedTuple

from msgspec import Struct

from tidegate.signals.schedule.business_calendar import BusinessCalendar
from tidegate.signals.time.pinned_offset import PinnedOffset
from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE

Period = Literal["minute", "hour", "day", "month"]


class Instance(NamedTuple):
    """One window of a job. The boundary ends the window, and is the instance's key within its job."""

    boundary: int
    window_start: int
    fires_at: int
    id: str


class FireInterval(Struct, frozen=True):
    """`every`. Fire times equal `phase` modulo `seconds`: instants if `is_elapsed`, else wall times."""

    seconds: int
    phase: int
    is_elapsed: bool

    def __str__(self) -> str:
        units = (("h", HOUR), ("m", MINUTE)) if self.is_elapsed else (("w", 7 * DAY), ("d", DAY))
        return next(f"{self.seconds // length}{unit}" for unit, length in units if not self.seconds % length)


class Schedule(Struct, frozen=True, omit_defaults=True):
    """When instances fire.

    Without `cron` or `every`, each period has an instance that is due at its boundary but never fires.
    """

    cron: str | None
    period: Period
    timezone: str
    pinned_offsets: tuple[PinnedOffset, ...] = ()  # from the store, never from a jobs file
    every: FireInterval | None = None
    calendar: BusinessCalendar | None = None
    business_day: int | None = None  # the position among a month's business days; -1 is the last

    @property
    def has_fires(self) -> bool:
        """Whether instances fire by themselves."""
        return self.cron is not None or self.every is not None


class InstanceRange(NamedTuple):
    """The instances of `job` whose boundaries are in [first, last]."""

    job: str
    first: int
    last: int
