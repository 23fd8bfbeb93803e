"""The events of the simulation.

To add a kind, subclass `Event` in any module of this package: give it a `weight`, `generate` and `apply`.
"""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import ClassVar

from msgspec import Struct


class Event(Struct, frozen=True):
    """Plain data, so a regression test can list the same events that a seed generates."""

    weight: ClassVar[float] = 0  # relative frequency in a seeded run; 0 is for explicit lists only

    @classmethod
    def generate(cls, harness):
        """Return an event drawn from `harness.rng`, or None if this kind does not apply to the current state."""
        return cls()

    def apply(self, harness):
        """Change `harness`. One iteration follows."""
        raise NotImplementedError


@cache
def get_event_kinds():
    """Return the direct subclasses of `Event` in this package, sorted so that import order cannot change a seed."""
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    kinds = (kind for kind in Event.__subclasses__() if kind.__module__.startswith(__name__))
    return sorted(kinds, key=lambda kind: kind.__name__)


def generate_events(harness, count):
    """Yield `count` events, or None for an idle iteration. Each is generated after the previous one is applied."""
    kinds = get_event_kinds()
    for kind in harness.rng.choices(kinds, [kind.weight for kind in kinds], k=count):
        yield kind.generate(harness)
