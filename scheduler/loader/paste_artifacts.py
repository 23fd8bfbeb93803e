"""Detects text that web pages, word processors and merges leave in a file, to name the cause of an error."""

import re
import unicodedata
from typing import NamedTuple

_INVISIBLE = "\xa0\xad\u1680\u2000-\u200b\u200e\u200f\u202a-\u202f\u205f\u2060\u3000\ufeff"
_INVISIBLE_CHARACTER = re.compile(f"[{_INVISIBLE}]")
# In the indentation, in a key, or next to the colon or dash that YAML needs an ASCII space after.
_INVISIBLE_IN_SYNTAX = re.compile(rf"^[ \t-]*[\w-]*(?::[ \t]*)?([{_INVISIBLE}])|[\w-]:([{_INVISIBLE}])")
_FULL_LINE_ARTIFACTS = (
    (r"\s*(```|~~~)", "this line is a Markdown code fence", "remove the opening and the closing fence"),
    (r"(<{7} |={7}$|>{7} )", "this line is a merge conflict marker", "resolve the conflict"),
    (r"(?i)\s*<(!doctype|html)\b", "this file is an HTML page", "download the raw file instead"),
    (r"\{\\rtf", "this file is in Rich Text Format", "save it as plain text"),
)
_LOOKALIKES = (
    (r"(?:^\s*|[:,\[{-]\s*)([\u2018\u2019\u201c\u201d\u201e])", "a typographic quote", "a straight quote"),
    (r"^[\s-]*[\w-]+\s*(\uff1a)", "a full-width colon", "an ASCII colon and a space"),
    (r"^\s*([\u2010-\u2015\u2022\u2212])\s", "a typographic dash or bullet", "a hyphen"),
)


class Artifact(NamedTuple):
    message: str
    fix: str


def find_full_line_artifact(line: str) -> Artifact | None:
    """Return the artifact that all of `line` is, such as a code fence, or None."""
    return next((Artifact(*texts) for pattern, *texts in _FULL_LINE_ARTIFACTS if re.match(pattern, line)), None)


def find_invisible_character(line: str) -> Artifact | None:
    """Return a description of the first invisible character in `line`, or None."""
    match = _INVISIBLE_CHARACTER.search(line)
    return _describe_invisible_character(match[0], match.start()) if match else None


def find_yaml_artifact(line: str) -> Artifact | None:
    """Return an artifact that changes how YAML parses `line`. Comments and the inside of values are not searched."""
    if line.lstrip(" \t").startswith("#"):
        return None
    if match := _INVISIBLE_IN_SYNTAX.search(line):
        return _describe_invisible_character(match[0][-1], match.end() - 1)
    for pattern, name, replacement in _LOOKALIKES:
        if match := re.search(pattern, line):
            return Artifact(f"column {match.start(1) + 1} has {name} ({match[1]})", f"replace it with {replacement}")
    return find_full_line_artifact(line)


def _describe_invisible_character(character: str, index: int) -> Artifact:
    name = unicodedata.name(character).lower().replace("no-break", "non-breaking")
    fix = "replace it with an ordinary space" if character.isspace() else "delete it"
    return Artifact(f"column {index + 1} has a {name} (U+{ord(character):04X})", fix)
