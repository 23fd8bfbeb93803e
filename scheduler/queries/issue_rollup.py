"""Combines the issues that have one cause in one group or matrix."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from tidegate.scheduler.model.job_rollup import roll_up_jobs
from tidegate.scheduler.model.job_tree import get_root_name
from tidegate.scheduler.model.suggested_command import SuggestedCommand
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.diagnosis import diagnose_staleness
from tidegate.scheduler.queries.issues import Concern, get_issue_detail, rank_issue
from tidegate.scheduler.queries.missed_deadlines import Late

_MAX_LISTED_ISSUES = 5
_MAX_LISTED_DEPENDANTS = 2
_MAX_JOBS_IN_COMMAND = 30


class IssueSet(NamedTuple):
    """The issues with one cause in the group, matrix or job `name`."""

    name: str
    issue_count: int
    instance_count: int
    examples: list[Concern]  # those that block the most instances
    blocked_jobs: dict[str, list[str]]  # by the name of a group, a matrix or a job, the largest first
    command: SuggestedCommand | None  # resolves all of them


def roll_up_issues(snapshot: ProjectSnapshot, issues: list[Concern], limit: int) -> tuple[list[IssueSet], int]:
    """Return the `limit` sets that block the most, then the first set of each other cause, and how many are left."""
    issues_by_key = defaultdict(list)
    for issue in issues:
        issues_by_key[get_root_name(snapshot.get_job(issue.job)), issue.cause].append(issue)
    ranked = sorted(issues_by_key.items(), key=lambda item: rank_issue(item[0][1], item[1]))
    issue_sets, causes = [], set()
    for index, ((name, cause), members) in enumerate(ranked):
        if index < limit or cause not in causes:
            causes.add(cause)
            issue_sets.append(_build_issue_set(snapshot, name, members))
    return issue_sets, len(ranked) - len(issue_sets)


def roll_up_late_instances(snapshot: ProjectSnapshot, late_instances: list[Late]) -> list[tuple[str, list[Late]]]:
    """Return `late_instances` with the name of their group, matrix or job. Forecast misses form separate sets."""
    late_by_key = defaultdict(list)
    for late in late_instances:
        late_by_key[get_root_name(snapshot.get_job(late.job)), late.forecast].append(late)
    return [(name, members) for (name, _), members in late_by_key.items()]


def affects_jobs(issue: Concern, jobs: Collection[str]) -> bool:
    """Return whether `issue` is in one of `jobs`, or blocks one."""
    return issue.job in jobs or any(job in jobs for job in issue.holds_up)


def _build_issue_set(snapshot: ProjectSnapshot, name: str, issues: list[Concern]) -> IssueSet:
    examples = issues[:_MAX_LISTED_ISSUES]
    for issue in examples:
        instance = snapshot.get_timeline(issue.job).find_by_id(issue.last)
        diagnosis = diagnose_staleness(snapshot, issue.job, instance) if instance and issue.cause == "stale" else None
        issue.detail = diagnosis.detail if diagnosis else get_issue_detail(snapshot, issue)
    blocked = [*issue.holds_up for issue in issues]
    labels = roll_up_jobs(blocked, snapshot.definitions.jobs, _MAX_LISTED_DEPENDANTS)
    blocked_jobs = dict(sorted(labels.items(), key=lambda item: -len(item[1])))
    instance_count = sum(issue.instances for issue in issues)
    return IssueSet(name, len(issues), instance_count, examples, blocked_jobs, _merge_commands(snapshot, issues))


def _merge_commands(snapshot: ProjectSnapshot, issues: list[Concern]) -> SuggestedCommand | None:
    """Return one command that resolves all of `issues` and runs nothing that is OK, or None."""
    commands = [issue.suggested_command for issue in issues if issue.suggested_command]
    if len(commands) < len(issues):
        return None
    if len(set(commands)) == 1:
        return commands[0]
    jobs = tuple(dict.fromkeys([*command.jobs for command in commands]))
    # `resume` and `repair` select by state, so a wider selection is harmless.
    labels = tuple(roll_up_jobs(jobs, snapshot.definitions.jobs, _MAX_JOBS_IN_COMMAND))
    operations = {command.operation for command in commands}
    if operations == {"repair"}:
        is_listable = all(command.jobs for command in commands) and len(labels) <= _MAX_JOBS_IN_COMMAND
        return SuggestedCommand("repair", labels if is_listable else ())
    if operations == {"resume"}:
        first, last = min(issue.first for issue in issues), max(issue.last for issue in issues)
        return SuggestedCommand("resume", labels, first, last)
    if commands[0].takes_range and labels == jobs and len({replace(command, jobs=()) for command in commands}) == 1:
        return replace(commands[0], jobs=jobs)
    return None
