"""A job's `start` and `end`."""


class ActiveRangeMixin:
    """A base for structs that have these two fields. None leaves that side open."""

    __slots__ = ()

    start: int | None
    end: int | None

    def is_active_at(self, boundary: int) -> bool:
        """Return whether the job has an instance there, as far as its `start` and `end` go."""
        return (self.start is None or self.start <= boundary) and (self.end is None or boundary <= self.end)
