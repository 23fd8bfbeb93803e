"""Combines many jobs into their groups and matrices, so that output about them stays short."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.formatting import format_count


def roll_up_jobs(names: Iterable[str], definitions: Mapping[str, JobDefinition], limit: int) -> dict[str, list[str]]:
    """Return `names` by label, in order. A label is the name of a group, of a matrix, or of a single job.

    This is the finest level with at most `limit` labels, or else the level of groups. A job that `definitions` lacks
    is its own label.
    """
    names = list(dict.fromkeys(names))
    if len(names) <= limit:
        return {name: [name] for name in names}
    for by_group in (False, True):
        names_by_label = defaultdict(list)
        for name in names:
            job = definitions.get(name)
            names_by_label[name if job is None else (by_group and job.group) or job.base_name].append(name)
        if len(names_by_label) <= limit:
            break
    return {label if len(members) > 1 else members[0]: members for label, members in names_by_label.items()}


def format_label(label: str, members: list[str]) -> str:
    """Return `label` followed by the number of its `members`, or the name of its only member."""
    return members[0] if len(members) == 1 else f"{label} ({format_count(len(members), 'job')})"


def format_labels(names: Iterable[str], definitions: Mapping[str, JobDefinition], limit: int) -> tuple[list[str], int]:
    """Return the text of at most `limit` labels of `names`, and the number of the other jobs."""
    labels = list(roll_up_jobs(names, definitions, limit).items())
    return [format_label(*label) for label in labels[:limit]], sum(len(members) for _, members in labels[limit:])


def format_rolled_up_jobs(names: Iterable[str], definitions: Mapping[str, JobDefinition], limit: int = 5) -> str:
    """Return at most `limit` labels of `names` on one line, followed by the number of the other jobs."""
    labels, omitted_count = format_labels(names, definitions, limit)
    text = ", ".join(labels)
    return f"{text} and {format_count(omitted_count, 'more job')}" if omitted_count else text
