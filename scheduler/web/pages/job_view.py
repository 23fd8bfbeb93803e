"""The query parameters that the grid and the graph share: the filters, and what is folded."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from fastapi import Depends, Query

from tidegate.scheduler.model.job_tree import JobTreeNode
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.job_filters import FILTER_STATES, JobFilter, list_owners_and_tags

_MAX_JOBS_OPEN_BY_DEFAULT = 30


class JobView(NamedTuple):
    """Which jobs a page shows, and which of their groups and matrices are open."""

    job_filter: JobFilter
    fold: str  # "all", "none", or empty to open everything only if there are few jobs
    opened: list[str]  # exceptions to `fold`
    closed: list[str]
    problems: list[str]  # the messages for the parameters that were ignored

    @property
    def filter_query(self) -> dict[str, object]:
        """The query parameters of the filters."""
        return dict(zip(("q", "job", "owner", "tag", "state"), self.job_filter, strict=True))

    @property
    def query(self) -> dict[str, object]:
        """The query parameters that reproduce this view."""
        return self.filter_query | {"fold": self.fold, "open": self.opened, "closed": self.closed}

    def build_open_predicate(self, job_count: int) -> Callable[[JobTreeNode], bool]:
        """Return a function that tells whether a node is open on a page with `job_count` jobs."""
        is_default_open = self.fold == "none" or (not self.fold and job_count <= _MAX_JOBS_OPEN_BY_DEFAULT)
        opened, closed = {*self.opened, self.job_filter.selector}, set(self.closed)
        return lambda node: node.name not in closed and (is_default_open or node.name in opened)

    def build_toggle_query(self, name: str, is_open: bool) -> dict[str, object]:
        """Return the `open` and `closed` parameters that toggle the node `name`."""
        opened, closed = ([other for other in names if other != name] for names in (self.opened, self.closed))
        if not is_open:
            opened.append(name)
        else:
            closed.append(name)
        return {"open": opened, "closed": closed}

    def build_form_values(self, snapshot: ProjectSnapshot) -> dict[str, object]:
        """Return the values that the filter form's template needs."""
        owners, tags = list_owners_and_tags(snapshot)
        has_branches = any(record.definition.group or record.definition.matrix for record in snapshot.jobs.values())
        return {"view": self, "owners": owners, "tags": tags, "states": FILTER_STATES, "has_branches": has_branches}


async def _parse_job_view(
    opened: Annotated[list[str], Query(alias="open", default_factory=list)],
    closed: Annotated[list[str], Query(default_factory=list)],
    q: str = "",
    job: str = "",
    owner: str = "",
    tag: str = "",
    state: str = "",
    fold: str = "",
) -> JobView:
    problems = []
    if state and state not in FILTER_STATES:
        problems.append(f"{state!r} is not a state, so jobs in any state are shown; choose one from the list")
        state = ""
    job_filter = JobFilter(q.strip(), job.strip(), owner, tag, state)
    return JobView(job_filter, fold if fold in ("all", "none") else "", opened, closed, problems)


JobViewDependency = Annotated[JobView, Depends(_parse_job_view)]
