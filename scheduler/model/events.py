"""The events that `Engine.handle_events` accepts."""

from typing import Any

from msgspec import Struct

from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.changes import CheckCondition
from tidegate.scheduler.model.definitions import Definitions
from tidegate.scheduler.model.records import Request


class ScheduleTick(Struct):
    """A schedule may be due."""


class DefinitionsLoaded(Struct):
    definitions: Definitions


class ConditionResult(Struct):
    check: CheckCondition
    is_ready: bool


class ExecutorLocationChanged(Struct):
    location: str
    locations_by_key: dict[str, str] = {}  # of the running attempts that the adoption has relocated


class DeadlineAtRisk(Struct):
    """A forecast predicts that an instance will miss its deadline."""

    job: str
    boundary: int
    message: str
    details: dict[str, Any]  # additional fields of the alert


# A `Request` stays pending while a rename is waiting to be stored, and must then be sent again.
type Event = (
    AttemptResult
    | Request
    | ScheduleTick
    | DefinitionsLoaded
    | ConditionResult
    | ExecutorLocationChanged
    | DeadlineAtRisk
)
