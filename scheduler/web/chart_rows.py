"""Which rows the timeline and the forecast show: the jobs that a search selects, folded by group."""

from collections.abc import Collection, Mapping

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.job_rollup import roll_up_jobs
from tidegate.scheduler.model.job_selectors import SelectorIndex

ROWS_PER_PAGE = 40


def search_jobs(definitions: Mapping[str, JobDefinition], search: str) -> list[str]:
    """Return the jobs that `search` matches as a selector, or else those whose names contain all its words."""
    if not search.strip():
        return list(definitions)
    words = search.casefold().split()
    return SelectorIndex(definitions.values()).find_jobs(search) or [
        name for name in definitions if all(word in name.casefold() for word in words)
    ]


def fold_jobs(names: Collection[str], definitions: Mapping[str, JobDefinition]) -> dict[str, list[str]]:
    """Return `names` by the selector of their row. They are folded if they exceed a page, but never into one row."""
    rows = roll_up_jobs(names, definitions, ROWS_PER_PAGE)
    return rows if len(rows) > 1 else {name: [name] for name in names}
