"""Text formatting that messages, logs and pages share."""

from collections.abc import Iterable
lazy from difflib import get_close_matches

from tidegate.signals.escaping import escape_unprintable


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_counts(counts: Iterable[tuple[str, int]]) -> str:
    """Return text such as "3 ok, 1 failed" for the (label, count) pairs in `counts`, without those that are 0."""
    return ", ".join(f"{count:,} {label}" for label, count in counts if count)


def format_work(instance_count: int, run_count: int) -> str:
    """Return "N instances", followed by "in M runs" if the two differ."""
    suffix = "" if run_count == instance_count else f" in {format_count(run_count, 'run')}"
    return format_count(instance_count, "instance") + suffix


def format_id_range(first: str, last: str) -> str:
    """Return "FIRST to LAST", or one instance ID if both are equal."""
    return first if first == last else f"{first} to {last}"


def format_job_range(job: str, first: str, last: str, instance_count: int) -> str:
    """Return `job` and its ID range, followed by `instance_count` if that is more than 1."""
    return f"{job} {format_id_range(first, last)}" + (f" ({instance_count:,})" if instance_count > 1 else "")


def format_job_names(names: list[str], limit: int = 5) -> str:
    """Return the first `limit` names, followed by a count of the others."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def build_range_arguments(first: str, last: str) -> list[str]:
    """Return the command-line arguments that select the instance IDs from `first` to `last`."""
    return [first] if first == last else ["--from", first, "--to", last]


def escape_unprintable_lines(text: str) -> str:
    """Return `text` with unprintable characters escaped, except line breaks."""
    return "\n".join(map(escape_unprintable, text.split("\n")))


def find_closest_match(word: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate most similar to `word`, ignoring case, or None if none is close."""
    by_lower = {name.lower(): name for name in candidates}
    return next((by_lower[match] for match in get_close_matches(word.lower(), by_lower, n=1)), None)


def format_attribution(actor: str, reason: str | None) -> str:
    """Return "by ACTOR", followed by `reason` if there is one."""
    return f"by {actor}: {reason}" if reason else f"by {actor}"
