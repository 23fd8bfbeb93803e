"""The selector syntax: a name, a group, a matrix job, a glob, `tag:NAME` or `owner:NAME`. It needs only definitions."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Self
lazy import fnmatch

from msgspec import Struct

from tidegate.scheduler.model.definitions import Definitions, JobDefinition
from tidegate.scheduler.model.formatting import find_closest_match, format_job_names

_LABEL_PREFIXES = ("tag:", "owner:")
_GLOB_CHARACTER = re.compile(r"[*?\[]")
_MAX_LISTED_KEYS = 20


class JobSelection(Struct, frozen=True):
    """The jobs that match any of `selectors`, or every job with `all_jobs`, less those that match any of `exclude`."""

    selectors: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    all_jobs: bool = False


def normalize_selector(selector: str) -> str:
    """Return `selector` in NFC, the form in which names are stored."""
    return unicodedata.normalize("NFC", selector)


def get_label_prefix(selector: str) -> str:
    """Return the "tag:" or "owner:" with which `selector` starts, or an empty string."""
    return next((prefix for prefix in _LABEL_PREFIXES if selector.startswith(prefix)), "")


def is_literal_name(selector: str) -> bool:
    """Return whether `selector` is neither a glob, a tag nor an owner."""
    return not (get_label_prefix(selector) or _GLOB_CHARACTER.search(selector))


def matches_selector(job: JobDefinition, selector: str) -> bool:
    """Return whether `selector` selects `job`. To test many jobs, use a `SelectorIndex`."""
    return bool(SelectorIndex([job]).find_jobs(selector))


class SelectorIndex:
    """The names of jobs, indexed by each literal selector that matches them."""

    def __init__(self, jobs: Iterable[JobDefinition], invalid_names: Iterable[str] = ()) -> None:
        """Index `jobs`. An invalid job's group and matrix are unknown, so any dotted prefix of its name matches it."""
        self._names_by_key: dict[str, list[str]] = defaultdict(list)
        for job in jobs:
            keys = [job.group, job.base_name, job.name, job.owner and f"owner:{job.owner}"]
            for key in filter(None, dict.fromkeys(keys + [f"tag:{tag}" for tag in job.tags])):
                self._names_by_key[key].append(job.name)
        for name in invalid_names:
            for dot in re.finditer(r"\.|$", name):
                self._names_by_key[name[: dot.start()]].append(name)

    @classmethod
    def from_definitions(cls, definitions: Definitions) -> Self:
        """Return the index of the valid and the invalid jobs of `definitions`."""
        return cls(definitions.jobs.values(), (name for name in definitions.locations if name not in definitions.jobs))

    def find_jobs(self, selector: str) -> list[str]:
        """Return the names of the jobs that `selector` matches, which may be none."""
        selector = normalize_selector(selector)
        if selector in self._names_by_key or not _GLOB_CHARACTER.search(selector):
            return list(self._names_by_key.get(selector, ()))
        keys = fnmatch.filter(self._list_keys(get_label_prefix(selector)), selector)
        return list(dict.fromkeys([*self._names_by_key[key] for key in keys]))

    def list_selectors(self) -> list[str]:
        """Return every selector that matches a job and is not a glob."""
        return list(self._names_by_key)

    def format_no_match(self, selector: str) -> str:
        """Return the error message for a `selector` that matches no job, with a suggestion."""
        prefix = get_label_prefix(selector)
        kind, value = prefix.removesuffix(":") or "job", selector.removeprefix(prefix)
        subject = f"there is no job named {selector!r}" if is_literal_name(selector) else f"no job matches {selector!r}"
        values = [key.removeprefix(prefix) for key in self._list_keys(prefix)]
        if suggestion := self._find_suggestion(prefix, _GLOB_CHARACTER.sub("", value), values):
            return f"{subject}; did you mean {suggestion}?"
        if not prefix and value[:4].isdigit():
            return f"{subject}; one instance ID may follow the jobs; for several, use --from and --to"
        if not values:
            return f"{subject}; there are {f'no {kind}s' if prefix else 'none'}"
        if not prefix and len(values) > _MAX_LISTED_KEYS:
            return f"{subject}; `tidegate jobs` lists the jobs"
        return f"{subject}; the {kind}s are {format_job_names(values, _MAX_LISTED_KEYS)}"

    def _list_keys(self, prefix: str) -> list[str]:
        return [key for key in self._names_by_key if get_label_prefix(key) == prefix]

    def _find_suggestion(self, prefix: str, value: str, values: list[str]) -> str | None:
        """Prefer `value` with another prefix, then a job of that name in a group, then a similar spelling."""
        for other_prefix in (*_LABEL_PREFIXES, ""):
            if other_prefix + value in self._names_by_key:
                return other_prefix + value
        if not prefix and (members := [name for name in values if name.endswith(f".{value}")]):
            return members[0] if len(members) == 1 else f"'*.{value}', which matches {format_job_names(members, 3)}"
        closest_match = find_closest_match(value, values)
        return closest_match and prefix + closest_match
