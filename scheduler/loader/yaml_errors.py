"""Translates libyaml's errors into messages that name the likely fix."""

import re
from itertools import islice

import yaml

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector
from tidegate.scheduler.loader.limits import TOO_DEEP
from tidegate.scheduler.loader.paste_artifacts import find_yaml_artifact
from tidegate.scheduler.model.definitions import SourceLocation

_MAX_LOOKBACK_LINES = 20
_RESERVED_START = re.compile(r"(?:^|[\s,{\[])(?:([\w-]+):|-)\s+([*@%`])(?![\w-]+\s*(?:$|[,\]}#]))|([\w-]+):\s+[@%`]")


def report_syntax_error(error: yaml.MarkedYAMLError, name: str, diagnostics: DiagnosticCollector) -> None:
    """Add `error`, from the file `name`, to `diagnostics` with its most likely line and fix."""
    lines = diagnostics.get_source_lines(name)
    context, problem = error.context or "", error.problem or ""
    # An open quote or a key with no colon is detected only on a later line.
    mark = error.context_mark if "quoted scalar" in context or "simple key" in context else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    for artifact_index in _get_suspect_indexes(lines, index):
        if artifact := find_yaml_artifact(lines[artifact_index][:1000]):
            location = SourceLocation(name, artifact_index + 1)
            diagnostics.add_error(location, f"not valid YAML: {artifact.message}", artifact.fix, find_artifact=False)
            return
    text = lines[index][:1000]
    message = f"not valid YAML: {problem} {context}".rstrip()
    if error.context_mark and error.context_mark.line != index:
        message += f" that begins on line {error.context_mark.line + 1}"

    fix: str | None
    if "\t" in text[: len(text) - len(text.lstrip(" \t-"))]:
        message, fix = "this line is indented with a tab, which YAML does not allow", "indent with spaces"
    elif "\xa0" in text:
        fix = "this line contains a non-breaking space; replace it with an ordinary space"
    elif "nesting depth" in problem:  # newer versions of libyaml have a limit too, and may reach it first
        message, fix = TOO_DEEP, None
    elif "single document" in context:
        message, fix = "the file contains more than one YAML document", "remove this `---`, or use `include`"
    elif "undefined alias" in problem:
        fix = "define the anchor (&name) above its use; if this is text that starts with *, quote it"
    elif reserved := _RESERVED_START.search(text):
        message = "YAML does not allow an unquoted value to start with *, @, % or `"
        fix = 'quote it, as in cron: "*/5 * * * *"' if "cron" in reserved.groups() else "quote it"
    elif "quoted scalar" in context:
        fix = "close the quote; inside double quotes, write a backslash as \\\\"
    elif "flow" in context:
        fix = "close the bracket; if a value contains any of , [ ] { } quote it"
    else:
        fix = "check the indentation and the space after each colon; if a value contains `: ` or a bracket, quote it"
    diagnostics.add_error(SourceLocation(name, index + 1), message, fix, find_artifact=False)


def _get_suspect_indexes(lines: list[str], error_index: int) -> list[int]:
    """Return `error_index` and the index of the content line before it.

    A key with no valid colon starts a multi-line scalar, so libyaml reports the error at the next key.
    """
    earlier = reversed(range(max(0, error_index - _MAX_LOOKBACK_LINES), error_index))
    return [error_index, *islice((index for index in earlier if lines[index].strip(" \t")[:1] not in ("", "#")), 1)]
