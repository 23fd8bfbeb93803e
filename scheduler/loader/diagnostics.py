"""Collects the errors and warnings of one load, as text that is safe to print."""

import re
from collections.abc import Collection, Hashable
from typing import Literal, NamedTuple
lazy import json

from yaml import Node

from tidegate.scheduler.model.definitions import Problem, SourceLocation
from tidegate.scheduler.model.formatting import find_closest_match
from tidegate.signals.escaping import escape_unprintable
lazy from tidegate.scheduler.loader.paste_artifacts import find_invisible_character, find_yaml_artifact

_MAX_PROBLEMS = 10_000  # beyond this, only the first error of each job is kept
_MAX_COMPARISONS = 300_000  # many unknown names among many known ones would take quadratic time
_MAX_MESSAGE_LENGTH = 2_000
_MAX_QUOTED_LENGTH = 100
_MAX_QUOTED_NAME_LENGTH = 250
_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S*@")


def get_source_location(node: Node | SourceLocation) -> SourceLocation:
    """Return the file and line at which `node` starts, or `node` itself if it is a location."""
    return node if isinstance(node, SourceLocation) else SourceLocation(node.start_mark.name, node.start_mark.line + 1)


def quote_value(text: str, max_length: int = _MAX_QUOTED_LENGTH) -> str:
    """Return `text` quoted and truncated for a message, with passwords redacted."""
    text = _redact_passwords(text[:_MAX_MESSAGE_LENGTH])
    return repr(text if len(text) <= max_length else text[:max_length] + "...")


def _redact_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1***@", text)


def format_for_display(text: str) -> str:
    """Return `text` truncated and escaped, with passwords redacted."""
    text = _redact_passwords(text[: 2 * _MAX_MESSAGE_LENGTH])
    if len(text) > _MAX_MESSAGE_LENGTH:
        text = text[:_MAX_MESSAGE_LENGTH] + "..."
    return escape_unprintable(text)


class GroupScope(NamedTuple):
    """The group that is being read."""

    name: str
    node: Node
    jobs_node: Node | None

    def has_key_at(self, source: Node | SourceLocation) -> bool:
        """Return whether `source` is in one of the group's own keys, and not in one of its jobs."""
        return _contains_node(self.node, source) and not _contains_node(self.jobs_node, source)


def _contains_node(parent: Node | None, child: Node | SourceLocation) -> bool:
    if parent is None or isinstance(child, SourceLocation) or parent.start_mark.name != child.start_mark.name:
        return False
    return bool(parent.start_mark.index <= child.start_mark.index < parent.end_mark.index)


class DiagnosticCollector:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.job: str | None = None  # the job to which new problems are attributed
        self.group: GroupScope | None = None  # its jobs report a problem in a key that they share only once
        self.error_count = 0
        self.invalid_jobs: set[str | None] = set()
        self.sources: dict[str, bytes] = {}  # by file name
        self._source_lines: dict[str, list[str]] = {}
        self._comparisons_left = _MAX_COMPARISONS
        self._reported: set[Hashable] = set()

    def get_source_lines(self, file: str) -> list[str]:
        """Return the decoded lines of `file`, of which there is at least one."""
        if file not in self._source_lines:
            data = self.sources.get(file, b"")
            self._source_lines[file] = data.decode(json.detect_encoding(data), "replace").splitlines() or [""]
        return self._source_lines[file]

    def add_error(
        self,
        source: Node | SourceLocation,
        message: str,
        fix: str | None = None,
        *,
        find_artifact: bool = True,
        kind: str | None = None,
    ) -> None:
        """Record an error at `source`, and mark the current job as invalid.

        With `find_artifact`, a paste artifact on the line is named before `fix`. A job or a group records only its
        first error of each `kind` at `source`. By default, each message is its own kind.
        """
        self.error_count += 1
        has_capacity = len(self.problems) < _MAX_PROBLEMS or self.job not in self.invalid_jobs
        if has_capacity and self._mark_reported(source, kind or message):
            fix = self._describe_artifact(get_source_location(source), fix) if find_artifact else fix
            self._add_problem(source, message, fix, "error")
        self.invalid_jobs.add(self.job)

    def add_warning(
        self, source: Node | SourceLocation, message: str, fix: str | None = None, *, kind: str | None = None
    ) -> None:
        """Record a warning at `source`, unless the problem limit is reached or its `kind` is recorded there."""
        if len(self.problems) < _MAX_PROBLEMS and self._mark_reported(source, kind or message):
            self._add_problem(source, message, fix, "warning")

    def _mark_reported(self, source: Node | SourceLocation, kind: str) -> bool:
        """Return whether this is the first problem of `kind` at `source` in the current group or job."""
        key = self.group.name if self.group else self.job, source, kind
        is_first = key not in self._reported
        self._reported.add(key)
        return is_first

    def find_closest_match(self, word: str, candidates: Collection[str]) -> str | None:
        """Return the candidate most similar to `word`, or None if none is close or the comparison budget is spent."""
        if len(candidates) > self._comparisons_left or len(word) > _MAX_QUOTED_NAME_LENGTH:
            return None
        self._comparisons_left -= len(candidates)
        return find_closest_match(word, candidates)

    def suggest_fix(self, word: str, candidates: Collection[str], default_fix: str) -> str:
        """Return a suggestion of the candidate most similar to `word`, or else `default_fix`."""
        match = self.find_closest_match(word, candidates)
        return f"did you mean {quote_value(match, _MAX_QUOTED_NAME_LENGTH)}?" if match else default_fix

    def _describe_artifact(self, location: SourceLocation, fix: str | None) -> str | None:
        """Return `fix`, preceded by any paste artifact on the line, which is the likelier cause of the error."""
        line = "".join(self.get_source_lines(location.file)[location.line - 1 : location.line])[:_MAX_MESSAGE_LENGTH]
        if line.isascii() or not (artifact := find_yaml_artifact(line) or find_invisible_character(line)):
            return fix
        return f"{artifact.message}; {artifact.fix}" + (f". Otherwise: {fix}" if fix else "")

    def _add_problem(
        self, source: Node | SourceLocation, message: str, fix: str | None, severity: Literal["error", "warning"]
    ) -> None:
        location, job = get_source_location(source), self.job
        if self.group and (job is None or self.group.has_key_at(source)):
            message, job = f"group {quote_value(self.group.name)}: {message}", None
        elif job is not None:
            message = f"job {quote_value(job, _MAX_QUOTED_NAME_LENGTH)}: {message}"
        self.problems.append(
            Problem(
                location.file,
                location.line,
                format_for_display(message),
                fix and format_for_display(fix),
                job,
                severity,
            )
        )
