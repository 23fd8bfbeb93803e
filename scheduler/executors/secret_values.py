"""Reads the values of a step's secrets on the machine that runs it, and lists the forms in which they are masked."""

import json
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, quote_plus

from tidegate.scheduler.executors.regular_file import read_regular_file
from tidegate.scheduler.model.secrets import MAX_SECRET_BYTES, SecretSource
from tidegate.signals.errors import InputError

_MIN_MASKED_LINE_LENGTH = 4  # so that a line such as `}` does not mask ordinary output


def resolve_secrets(
    secrets: Mapping[str, SecretSource], project_directory: Path, variables: Mapping[str, str]
) -> dict[str, str]:
    """Return each secret's value by name. Raise InputError, which never quotes a value, for an unusable source."""
    values = {}
    for name, source in secrets.items():
        path = os.path.join(project_directory, os.path.expanduser(source.file or ""))
        try:
            values[name] = _validate_value(variables.get(source.env) if source.env else _read_secret_file(path))
        except (InputError, OSError) as error:
            subject = f"the variable {source.env}" if source.env else f"the file {path}"
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"secret {name}, from {subject}: {cause}") from None
    return values


def build_mask_patterns(values: Mapping[str, str]) -> dict[bytes, str]:
    """Return the byte strings that reveal one of `values`, each with the name of its secret."""
    return {pattern: name for name, value in values.items() for pattern in _list_printed_forms(value)}


def _read_secret_file(path: str) -> str:
    return read_regular_file(path, MAX_SECRET_BYTES).decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


def _validate_value(value: str | None) -> str:
    if value is None:
        raise InputError("it is not set on the machine that runs the step")
    if not value.strip():
        raise InputError("it is empty")
    if "\0" in value:
        raise InputError("it contains a NUL character, which no environment variable can hold")
    if len(value.encode("utf-8", "surrogateescape")) > MAX_SECRET_BYTES:
        raise InputError(f"it exceeds the limit of {MAX_SECRET_BYTES:,} bytes")
    return value


@lru_cache(maxsize=256)
def _list_printed_forms(value: str) -> list[bytes]:
    """Return `value`, its lines, and its escaped forms in Python, JSON, a URL and a shell trace."""
    value = value.strip()
    encoded = value.encode("utf-8", "surrogateescape")
    lines = [line.strip() for line in value.splitlines()]
    forms = [
        value,
        *(line for line in lines if len(line) >= _MIN_MASKED_LINE_LENGTH),
        " ".join(value.split()),  # by an unquoted `echo`, and in a message
        repr(value)[1:-1],
        repr(f'"{value}')[2:-1],  # inside a string that has both kinds of quotes
        repr(encoded)[2:-1],
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        quote(encoded),
        quote(encoded, safe=""),
        quote_plus(encoded),
        value.replace("'", r"'\''"),
    ]
    lossy_forms = [value.encode(errors=handler) for handler in ("replace", "backslashreplace")]
    return list(dict.fromkeys([*(form.encode("utf-8", "surrogateescape") for form in forms), *lossy_forms]))
