"""The stored state with which the engine sends one alert for each cause. See `engine/incidents.py`."""

from typing import Any, Literal

from msgspec import Struct

from tidegate.scheduler.model.definitions import NotificationTarget

type CauseKind = Literal["failure", "delay", "limit", "warning", "request"]


class Incident(Struct, tag="incident", omit_defaults=True, eq=False):
    """What one `notify` entry has been sent about one cause, and what it has not been sent yet."""

    kind: CauseKind
    subject: str  # the job at fault, or the name of a limit or of an automatic request
    scope: str  # distinguishes the incidents of one subject: the entry's digest, and the step of a warning
    target: NotificationTarget
    sends_recovered: bool = False
    updated_at: float = 0.0
    last_key: str = ""  # of the last alert
    sent_at: float = 0.0
    sent_events: list[str] = []
    reported: dict[str, tuple[int, float]] = {}  # the cause's boundary and the time, by event and affected job

    pending_key: str = ""
    pending_event: dict[str, Any] | None = None  # the most severe of those that the next alert counts
    pending_counts: dict[str, int] = {}  # by event
    pending_jobs: dict[str, str | None] = {}  # with their owners
    is_urgent: bool = False  # the next alert is exempt from the hourly limit

    boundaries: list[int] = []  # the failed instances of `subject`, in order; empty once it has recovered
    failure_count: int = 0  # 0 if the entry has been sent only the effects on other instances
    ok_boundary: int | None = None  # the instance whose success ends the incident, or the first OK after `boundaries`
    is_recovered: bool = False  # and `recovered` has not been sent yet
    recovered_times: list[float] = []  # of the last `recovered` alerts

    @property
    def key(self) -> str:
        return f"{self.kind} {self.subject} {self.scope}"


class ReportedInstances(Struct, tag="reported", omit_defaults=True):
    """The latest instances of the job `subject` that have raised `event`, whose timers a restart sets again."""

    subject: str
    event: str
    boundaries: list[int] = []  # in order

    @property
    def key(self) -> str:
        return f"reported {self.subject} {self.event}"


type AlertState = Incident | ReportedInstances
