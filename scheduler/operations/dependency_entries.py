"""Converts between dependency rules and `depends_on` entries in the syntax of the jobs file."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from tidegate.dependency.rule import DependencyRule, WaitTimeout
from tidegate.dependency.rule_syntax import (
    format_days,
    format_hours,
    format_over,
    format_weekdays,
    parse_days,
    parse_hours,
    parse_over,
    parse_weekdays,
)
from tidegate.scheduler.loader.scalar_parsers import NEED
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.errors import InputError
from tidegate.signals.time.durations import format_duration, parse_duration


class Upstream(Struct, frozen=True):
    """One entry of `depends_on` that names a job, a matrix or a group. It cannot express a file or a command."""

    job: str
    over: str | None = None
    hours: list[str] | None = None
    days: list[str] | None = None
    weekdays: list[str] | None = None
    need: str | None = None
    max_wait: str | None = None
    then: Literal["fail", "run"] | None = None


class EntryError(InputError):
    """The value of `key` in the entry at `index` is invalid."""

    def __init__(self, index: int, job: str, key: str, detail: str) -> None:
        super().__init__(detail if key == "job" else f"{job}: {key}: {detail}")
        self.index, self.key, self.detail = index, key, detail


class UpstreamNames:
    """The names that the `depends_on` of a job in `group` can use: those of jobs, matrices and groups."""

    def __init__(self, snapshot: ProjectSnapshot, group: str | None) -> None:
        self._snapshot, self._group = snapshot, group
        self.groups_by_name: dict[str, str | None] = {}
        for job in snapshot.definitions.jobs.values():
            if job.group is not None:
                self.groups_by_name.setdefault(job.group, None)
            self.groups_by_name |= dict.fromkeys((job.base_name, job.name), job.group)

    def resolve_name(self, typed_name: str) -> str:
        """Return the full name for `typed_name`, which is a full name or else a sibling's. Raise `InputError`."""
        name = unicodedata.normalize("NFC", typed_name.removeprefix("/"))
        if name in self.groups_by_name:
            return name
        if self._is_sibling(name) and not typed_name.startswith("/"):
            return f"{self._group}.{name}"
        return self._snapshot.resolve_job_name(name)

    def format_reference(self, full_name: str) -> str:
        """Return the shortest unambiguous text that means `full_name` in the jobs file."""
        short_name = full_name.removeprefix(f"{self._group}.")
        if short_name != full_name and self._is_sibling(short_name) and short_name not in self.groups_by_name:
            return short_name
        return f"/{full_name}" if self._is_sibling(full_name) else full_name

    def _is_sibling(self, name: str) -> bool:
        return self._group is not None and self.groups_by_name.get(f"{self._group}.{name}") == self._group


def parse_entries(
    names: UpstreamNames, upstreams: Sequence[Upstream], current: Sequence[DependencyRule]
) -> list[DependencyRule]:
    """Return the rules that `upstreams` describe, or raise `EntryError`. They may name what `current` names."""
    current_counts, counts, rules = Counter(rule.job for rule in current), Counter[str](), []
    for index, upstream in enumerate(upstreams):
        parse_key = partial(_parse_key, index, upstream)
        job = upstream.job if upstream.job in current_counts else parse_key("job", names.resolve_name)
        counts[job] += 1
        if counts[job] > max(1, current_counts[job]):
            raise EntryError(index, job, "job", f"{job} is listed twice; remove one entry, or edit the file by hand")
        max_wait = parse_key("max_wait", parse_duration)
        rules.append(
            DependencyRule(
                job,
                parse_key("over", parse_over),
                parse_key("hours", parse_hours),
                parse_key("days", parse_days),
                parse_key("weekdays", parse_weekdays),
                parse_key("need", NEED.parse),
                None if max_wait is None else WaitTimeout(max_wait, upstream.then or "fail"),
            )
        )
    return rules


def _parse_key(index: int, upstream: Upstream, key: str, parse: Callable[[Any], Any]) -> Any:
    value = getattr(upstream, key)
    try:
        return parse(value) if value or key == "job" else None
    except InputError as error:
        raise EntryError(index, upstream.job, key, str(error)) from None


def format_entry_keys(rule: DependencyRule) -> dict[str, str]:
    """Return the text of each key that `rule` sets, besides `job`."""
    keys = asdict(to_upstream_entry(rule)) | {"job": None}
    return {key: ",".join(value) if isinstance(value, list) else value for key, value in keys.items() if value}


def to_upstream_entry(rule: DependencyRule) -> Upstream:
    """Return `rule` as a `depends_on` entry."""
    return Upstream(
        rule.job,
        None if rule.over is None else format_over(rule.over),
        format_hours(rule.hours) if rule.hours else None,
        format_days(rule.days) if rule.days else None,
        format_weekdays(rule.weekdays) if rule.weekdays else None,
        None if rule.need is None else "any" if rule.need == 1 else str(rule.need),
        _format_exact_duration(rule.cutoff.max_wait) if rule.cutoff else None,
        "run" if rule.cutoff and rule.cutoff.then == "run" else None,
    )


def _format_exact_duration(seconds: float) -> str:
    rounded = format_duration(seconds)
    return rounded if parse_duration(rounded) == seconds else f"{seconds:f}".rstrip("0").rstrip(".") + "s"
