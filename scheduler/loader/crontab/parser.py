"""Parses crontab lines as cron does."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tidegate.scheduler.loader.paste_artifacts import find_full_line_artifact, find_invisible_character
from tidegate.signals.errors import InputError

_LINE_END = re.compile(r"\r\n?|\n")
_SETTING = re.compile(r"""(["']?)(?P<name>[^\s="']+)\1[ \t]*=[ \t]*(?P<value>.*)""")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
# A leading dash is cronie's way to keep a run out of the system log.
_ENTRY = re.compile(r"-?(?P<cron>@\S+|[\d*~]\S*(?:[ \t]+\S+){4})[ \t]+(?P<rest>\S.*)")
_USER = re.compile(r"(?P<user>\w[\w.@$-]*)[ \t]+(?P<rest>\S.*)")
_BEFORE_INPUT = re.compile(r"(?:\\.?|[^%\\])*+")


class Comment(NamedTuple):
    text: str  # with its `#`, or empty for a blank line


class Setting(NamedTuple):
    name: str
    value: str


class Entry(NamedTuple):
    cron: str
    user: str | None  # only a system crontab names one
    command: str
    input_lines: list[str]
    mails_only_failures: bool  # cronie's `-n`


@contextmanager
def add_line_number_to_errors(line_number: int, line: str) -> Iterator[None]:
    """Prefix an InputError with `line_number`, and name any paste artifact in `line` as its cause."""
    try:
        yield
    except InputError as error:
        artifact = find_full_line_artifact(line) or find_invisible_character(line)
        cause = f"{artifact.message}; {artifact.fix}" if artifact else error
        raise InputError(f"line {line_number}: {cause}") from None


def split_lines(data: bytes) -> list[str]:
    """Return the decoded lines of `data`, detecting its Unicode encoding."""
    try:
        return _LINE_END.split(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line_number}: this is not {error.encoding.upper()} text; save the file as UTF-8"
        ) from None


def parse_line(line: str, system: bool) -> Comment | Setting | Entry:
    """Return the parsed `line`. In a `system` crontab, a user name follows the time fields."""
    line = line.lstrip(" \t")
    if "\0" in line:
        raise InputError("it contains a NUL character; is this file a crontab?")
    if line.startswith("#") or not line.strip():
        return Comment(line.rstrip())
    if setting := _SETTING.fullmatch(line):
        return Setting(setting["name"], _unquote_value(setting["value"].rstrip(" \t")))
    if entry_match := _ENTRY.fullmatch(line):
        return _parse_entry(" ".join(entry_match["cron"].lower().split()), entry_match["rest"], system)
    raise InputError("expected five time fields and a command, as in `0 2 * * * ./backup.sh`, or NAME=value")


def _unquote_value(value: str) -> str:
    if not value.startswith(("'", '"')):
        return value
    if not _QUOTED.fullmatch(value):
        raise InputError("a value that opens with a quote must end with it, and have nothing after it")
    return value[1:-1]


def _parse_entry(cron: str, text: str, system: bool) -> Entry:
    if re.match(r"[*?](/\d+)?[ \t]", text):
        raise InputError("there are more than five time fields; cron has none for seconds or the year")
    user = None
    if system:
        if not (user_match := _USER.fullmatch(text)):
            raise InputError("expected a user and a command after the time; for a user's crontab, omit --system")
        user, text = user_match["user"], user_match["rest"]
    text, mail_options = re.subn(r"^-n[ \t]+", "", text)
    command = _BEFORE_INPUT.findall(text)[0]
    if not command.strip():
        raise InputError(r"there is no command before the %; write \% for a percent sign")
    input_lines = [_unescape_percent(line) for line in re.split(r"(?<!\\)%", text[len(command) + 1 :])]
    if not input_lines[-1]:
        input_lines.pop()
    return Entry(cron, user, _unescape_percent(command), input_lines, mail_options > 0)


def _unescape_percent(text: str) -> str:
    return text.replace(r"\%", "%")
