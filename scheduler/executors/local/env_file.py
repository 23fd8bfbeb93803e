"""Reads a step's `env_file`."""

import io
from functools import lru_cache

lazy from dotenv.parser import parse_stream

from tidegate.scheduler.executors.regular_file import read_regular_file
from tidegate.signals.errors import InputError

MAX_ENV_FILE_BYTES = 1_000_000


def read_env_file(path: str) -> dict[str, str]:
    """Return the variables in the dotenv file at `path`. The errors that it raises never quote the file's content."""
    try:
        return _parse_variables(read_regular_file(path, MAX_ENV_FILE_BYTES).decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"env_file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"env_file {path}: it is not UTF-8; save it as UTF-8") from None
    except InputError as error:
        raise InputError(f"env_file {path}: {error}") from None


@lru_cache(maxsize=16)
def _parse_variables(text: str) -> dict[str, str]:
    """`dotenv_values` would skip a malformed line, and the step would run without that variable."""
    variables = {}
    for binding in parse_stream(io.StringIO(text, newline=None)):
        source = binding.original.string
        line_number = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
        if binding.error or (binding.key is not None and binding.value is None):
            raise InputError(f"line {line_number} is not NAME=value")
        if binding.key is None or binding.value is None:
            continue
        if not (binding.key.isascii() and binding.key.isprintable()) or binding.key.startswith("TG_"):
            raise InputError(f"line {line_number} has a name that starts with TG_ or is not printable ASCII")
        variables[binding.key] = binding.value
    return variables
