"""Filters jobs by text, selector, owner, tag and state, and summarizes the states of a set of jobs."""

from collections.abc import Sequence
from typing import NamedTuple

from tidegate.scheduler.model.counters import sum_counts
from tidegate.scheduler.model.job_selectors import is_literal_name, normalize_selector
from tidegate.scheduler.model.job_tree import JobTreeNode
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.status_grid import STATES_BY_URGENCY, get_most_urgent_state
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances

FILTER_STATES = ("not ok", *reversed(STATES_BY_URGENCY), "not run", "paused")


class JobFilter(NamedTuple):
    """Conditions that must all hold. An empty one holds for every job."""

    text: str = ""  # words, each a part of the name, a glob, `tag:NAME` or `owner:NAME`
    selector: str = ""  # is matched as `text` if it selects no job
    owner: str = ""
    tag: str = ""
    state: str = ""  # one of `FILTER_STATES`


class StateSummary(NamedTuple):
    """The state of one job or of several, over all their instances."""

    state: str | None  # the most urgent; None if there is no signal
    state_count: int  # the instances in `state`, unless that is "ok"
    job_count: int
    paused_count: int


def filter_jobs(unresolved: UnresolvedInstances, job_filter: JobFilter) -> list[str]:
    """Return the jobs that match `job_filter`, in declared order. A removed job is found only by text or selector."""
    snapshot = unresolved.snapshot
    text, selector, owner, tag, state = job_filter
    jobs = [name for name, record in snapshot.jobs.items() if text or selector or not record.removed]
    if selected := set(snapshot.selector_index.find_jobs(selector) if selector else ()):
        jobs = [name for name in jobs if name in selected]
    for word in normalize_selector(text if selected else f"{text} {selector}").split():
        matches = set(() if is_literal_name(word) else snapshot.selector_index.find_jobs(word))
        substring = word.casefold()
        jobs = [name for name in jobs if name in matches or substring in name.casefold()]
    if owner:
        jobs = [name for name in jobs if snapshot.get_job(name).owner == owner]
    if tag:
        jobs = [name for name in jobs if tag in snapshot.get_job(name).tags]
    return [name for name in jobs if _has_state(unresolved, name, state)] if state else jobs


def list_owners_and_tags(snapshot: ProjectSnapshot) -> tuple[list[str], list[str]]:
    """Return the owners and the tags of the jobs that have not been removed, each sorted."""
    jobs = [record.definition for record in snapshot.jobs.values() if not record.removed]
    return sorted({job.owner for job in jobs if job.owner}), sorted({*job.tags for job in jobs})


def summarize_states(unresolved: UnresolvedInstances, jobs: Sequence[str]) -> StateSummary:
    """Return the most urgent state among `jobs`, and how many of them are paused."""
    snapshot = unresolved.snapshot
    counts = sum_counts(unresolved.count_states(job) for job in jobs if job in unresolved.states)
    state = get_most_urgent_state(counts)
    if state is None and any(snapshot.get_signals(job).extent for job in jobs):
        state = "ok"
    return StateSummary(state, counts[state or ""], len(jobs), sum(snapshot.jobs[job].paused for job in jobs))


def split_by_urgency(
    unresolved: UnresolvedInstances, nodes: list[JobTreeNode], limit: int
) -> tuple[list[JobTreeNode], list[str]]:
    """Return the `limit` most urgent of `nodes` in their given order, and the jobs of the others."""
    if len(nodes) <= limit:
        return nodes, []

    def get_urgency(node: JobTreeNode) -> int:
        if not any(job in unresolved.states for job in node.jobs):
            return 0
        return STATES_BY_URGENCY.index(summarize_states(unresolved, node.jobs).state or "ok")

    kept = set(sorted(nodes, key=get_urgency, reverse=True)[:limit])
    return [node for node in nodes if node in kept], [*node.jobs for node in nodes if node not in kept]


def _has_state(unresolved: UnresolvedInstances, job: str, state: str) -> bool:
    if state == "paused":
        return unresolved.snapshot.jobs[job].paused
    if job in unresolved.states and (counts := unresolved.count_states(job)):
        return state == "not ok" or state in counts
    return state == ("ok" if unresolved.snapshot.get_signals(job).extent else "not run")
