"""Compete priority: a letter for the kind of run and a fixed-width UTC timestamp, compared as text."""

from datetime import datetime, timedelta
from functools import lru_cache
from typing import Literal

Kind = Literal["rerun", "schedule", "single"]

_LETTERS: dict[Kind, str] = {"rerun": "X", "schedule": "C", "single": "A"}
_KINDS = {letter: kind for kind, letter in _LETTERS.items()}
_EPOCH = datetime(1970, 1, 1)


def format_compete_priority(kind: Kind, microseconds: int) -> str:
    """Return the priority of a run of `kind` at `microseconds` since the epoch."""
    return f"{_LETTERS[kind]}{_EPOCH + timedelta(microseconds=microseconds):%Y%m%d%H%M%S%f}"


@lru_cache(maxsize=64)
def format_fire_priority(fires_at: int) -> str:
    """Return the priority of a fire. It uses the scheduled time, so that a duplicate fire ties and is rejected."""
    return format_compete_priority("schedule", fires_at * 1_000_000)


@lru_cache(maxsize=64)
def parse_stamp(priority: str) -> int:
    """Return the `microseconds` that `format_compete_priority` was called with."""
    return (datetime.strptime(priority[1:], "%Y%m%d%H%M%S%f") - _EPOCH) // timedelta(microseconds=1)


def get_priority_kind(priority: str) -> Kind:
    """Return the kind of run that `priority` encodes."""
    return _KINDS[priority[0]]
