"""Reads the rendered `if` of a step as true or false."""

import re

from tidegate.signals.errors import InputError

_WORDS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off", "none", ""), False)
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def parse_condition(text: str) -> bool:
    """Return the truth value of `text`, which is a word such as true or false, or a number. Raise InputError if not."""
    word = text.strip().lower()
    if word in _WORDS:
        return _WORDS[word]
    if _NUMBER.fullmatch(word):
        return float(word) != 0
    raise InputError(
        f"it gives {text[:60]!r}, not true or false; "
        "put the whole comparison in the braces, as in \"{{ steps.count.outputs.rows != '0' }}\""
    )
