"""Tidegate: a scheduler for hourly and daily data jobs.

    import tidegate

    with tidegate.Tidegate("tidegate.yaml") as project:
        report = project.rerun("daily", start="2026-03-01", end="2026-03-07", upstream=True)

These names and the command line are public. The subpackages are not.
"""

# Lazy, so that a step which only needs `Context` does not import the scheduler.
lazy from tidegate.context import Context
lazy from tidegate.scheduler.api import Tidegate
lazy from tidegate.scheduler.model.definitions import Problem
lazy from tidegate.scheduler.model.users import NewUser, User
lazy from tidegate.scheduler.operations.rewind_planner import RewoundJob
lazy from tidegate.scheduler.queries.job_listing import JobListing
lazy from tidegate.scheduler.queries.request_preview import Plan
lazy from tidegate.scheduler.queries.request_report import Report
lazy from tidegate.scheduler.queries.root_causes import Cause, Explanation
lazy from tidegate.scheduler.queries.status import InstanceDetail, InstanceStatus
lazy from tidegate.signals.errors import InputError, TidegateError

__all__ = [
    "Cause",
    "Context",
    "Explanation",
    "InputError",
    "InstanceDetail",
    "InstanceStatus",
    "JobListing",
    "NewUser",
    "Plan",
    "Problem",
    "Report",
    "RewoundJob",
    "Tidegate",
    "TidegateError",
    "User",
]
