"""Which `notify` entries receive an event, and the fields that identify its subject."""

from collections.abc import Sequence
from typing import Any, NamedTuple
lazy from urllib.parse import quote

from tidegate.scheduler.engine.entities import JobState
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.definitions import ALERT_EVENTS, NotificationTarget
from tidegate.scheduler.model.job_selectors import matches_selector
from tidegate.signals.schedule.instance import Instance


class Recipient(NamedTuple):
    """A command or URL, with the union of its entries that select a job."""

    target: NotificationTarget  # without `events` and `select`
    position: int  # of its first entry, which is part of an alert's key
    select: tuple[str, ...]  # of that entry
    events: frozenset[str]


def list_recipients(state: EngineState, jobs: Sequence[JobState]) -> list[Recipient]:
    """Return the distinct recipients of the alerts about `jobs`, from the project's entries and their own."""
    job_entries = (entry for job in jobs for entry in job.record.definition.notify)
    recipients: dict[NotificationTarget, Recipient] = {}
    for position, entry in enumerate(dict.fromkeys([*state.settings.notify, *job_entries])):
        definitions = (job.record.definition for job in jobs)
        if not entry.select or any(matches_selector(job, item) for job in definitions for item in entry.select):
            target = entry.destination
            recipient = recipients.get(target) or Recipient(target, position, entry.select, frozenset())
            recipients[target] = recipient._replace(events=recipient.events.union(entry.events or ALERT_EVENTS))
    return list(recipients.values())


def build_instance_event(job: JobState, instance: Instance, event: str, message: str) -> dict[str, Any]:
    """Return the body of an alert about `instance`. The sender makes its `link` absolute."""
    window_start, window_end = job.timeline.format_window(instance.window_start, instance.boundary)
    return {
        "event": event,
        "message": f"{job.name} {instance.id} {message}",
        "job": job.name,
        "instance": instance.id,
        "window_start": window_start,
        "window_end": window_end,
        "link": f"/jobs/{quote(job.name, safe='')}/instances/{quote(instance.id, safe='')}",
        **build_owner_fields([job]),
    }


def build_owner_fields(jobs: Sequence[JobState]) -> dict[str, Any]:
    """Return `owner` if `jobs` have one owner, `owners` if they have several, and otherwise no field."""
    owners = sorted({owner for job in jobs if (owner := job.record.definition.owner)})
    return {"owners": owners} if len(owners) > 1 else {"owner": owners[0]} if owners else {}
