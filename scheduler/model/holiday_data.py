"""Chooses between stored and installed holiday data, so that processes with different releases agree on windows."""

from msgspec.structs import replace

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.records import JobRecord


def keep_stored_holidays(job: JobDefinition, record: JobRecord | None) -> JobDefinition:
    """Return `job` with the holiday data in `record`, unless the installed release is newer and has other dates.

    Newer data is an edit of the schedule, so it applies only after the recorded windows.
    """
    calendar, stored_calendar = job.schedule.calendar, record and record.definition.schedule.calendar
    if not (calendar and stored_calendar):
        return job
    installed, stored = calendar.holidays, stored_calendar.holidays
    if installed is None or stored is None or installed == stored or installed.source != stored.source:
        return job
    if installed.release > stored.release and not installed.has_same_days(stored):
        return job
    return replace(job, schedule=replace(job.schedule, calendar=replace(calendar, holidays=stored)))
