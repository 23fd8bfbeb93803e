"""Ranges of instances that a request owns, and whose signal rows are not yet written.

A claim makes a request of any size take effect at once: a claimed instance counts as INITED, regardless of its row.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from tidegate.signals.schedule.timeline import Timeline

_get_first = attrgetter("first")
_get_last = attrgetter("last")


class RangeClaim(Struct, frozen=True, gc=False):
    job_id: str
    first: int  # `first` and `last` are instance boundaries, and inclusive
    last: int
    request: int
    number: int
    priority: str
    cancelled: bool = False  # acquires no more signals; instances without one must still be recorded as cancelled


class ClaimSet:
    """One job's claims, which are disjoint and sorted by time."""

    def __init__(self) -> None:
        self.all: list[RangeClaim] = []

    def add(self, claim: RangeClaim) -> None:
        """Insert `claim`, which must overlap no other claim."""
        insort(self.all, claim, key=_get_first)

    def find_covering(self, boundary: int) -> RangeClaim | None:
        """Return the claim that contains `boundary`, or None."""
        index = bisect_left(self.all, boundary, key=_get_last)
        if index < len(self.all) and self.all[index].first <= boundary:
            return self.all[index]
        return None

    def find_active(self, boundary: int) -> RangeClaim | None:
        """Return the claim that makes the instance at `boundary` count as INITED, if there is one."""
        claim = self.find_covering(boundary)
        return None if claim is None or claim.cancelled else claim

    def list_within(self, first: int, last: int) -> list[RangeClaim]:
        """Return the claims that overlap [first, last], clipped to that range."""
        return [
            replace(claim, first=max(claim.first, first), last=min(claim.last, last))
            for claim in self.all[self._find_overlapping(first, last)]
        ]

    def list_active(self, first: int, last: int) -> list[RangeClaim]:
        """Return the claims of `list_within` that make their instances count as INITED."""
        return [claim for claim in self.list_within(first, last) if not claim.cancelled]

    def iter_from(self, first: int) -> Iterator[RangeClaim]:
        """Yield the claims that end at or after the boundary `first`, clipped to start no earlier."""
        for index in range(bisect_left(self.all, first, key=_get_last), len(self.all)):
            yield replace(self.all[index], first=max(self.all[index].first, first))

    def remove_range(self, first: int, last: int, timeline: Timeline) -> tuple[list[RangeClaim], list[RangeClaim]]:
        """Remove [first, last]. Return the claims that overlapped it, and their remainders."""
        indexes = self._find_overlapping(first, last)
        overlapping = self.all[indexes]
        remainders = []
        if overlapping and overlapping[0].first < first:
            remainders.append(replace(overlapping[0], last=timeline.find_before(first).boundary))
        if overlapping and overlapping[-1].last > last:
            remainders.append(replace(overlapping[-1], first=timeline.find_after(last).boundary))
        self.all[indexes] = remainders
        return overlapping, remainders

    def _find_overlapping(self, first: int, last: int) -> slice:
        return slice(bisect_left(self.all, first, key=_get_last), bisect_right(self.all, last, key=_get_first))
