"""Finds the jobs file and the files that it includes."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from tidegate.signals.errors import InputError
lazy from tidegate.scheduler.loader.diagnostics import format_for_display

_FILE_NAMES = ("tidegate.yaml", "tidegate.yml")


def find_jobs_file(config_option: str | None) -> Path:
    """Return the file that `-c` names, else $TIDEGATE_CONFIG, else the one in the current directory."""
    configured_path = config_option or os.environ.get("TIDEGATE_CONFIG")
    path = _make_absolute(os.path.expanduser(configured_path or "."))
    candidates = [os.path.join(path, name) for name in _FILE_NAMES] if os.path.isdir(path) else [path]
    for candidate in candidates:
        if os.path.exists(candidate):
            return Path(candidate)
    source = " (named by $TIDEGATE_CONFIG)" if configured_path and not config_option else ""
    raise InputError(
        f"there is no jobs file at {candidates[0]}{source}; create one with `tidegate init`, or name one with -c FILE"
    )


def _make_absolute(path: str) -> str:
    """Keep the symbolic links in the shell's $PWD, so that the path follows a link that a deployment swaps."""
    physical_path = os.path.abspath(path)
    logical_path = os.path.normpath(os.path.join(os.environ.get("PWD", ""), path))
    is_equivalent = os.path.isabs(logical_path) and os.path.realpath(logical_path) == os.path.realpath(physical_path)
    return logical_path if is_equivalent else physical_path


def find_matching_files(directory: Path, pattern: str) -> list[Path]:
    """Return the matching files. A path without wildcards is returned even if missing, so that it is reported."""
    pattern = os.path.expanduser(pattern)
    if not glob.has_magic(pattern):
        return [directory / pattern]
    matches = (directory / match for match in sorted(glob.glob(pattern, root_dir=directory, recursive=True)))
    return [match for match in matches if not os.path.isdir(match)]


def get_display_name(file: Path, directory: Path) -> str:
    """Return the printable path of `file`, relative to `directory` if it is inside it."""
    file = Path(os.path.normpath(file))
    return format_for_display(str(file.relative_to(directory) if file.is_relative_to(directory) else file))


def list_files(path: Path, include: Sequence[str]) -> list[Path]:
    """Return the main file `path`, followed by the files that match the `include` patterns."""
    return [path, *(*find_matching_files(path.parent, pattern) for pattern in include)]


def compute_files_signature(path: Path, include: Sequence[str]) -> object:
    """Return a value that changes when any of the files is modified, created or deleted."""
    return tuple((file, _compute_file_signature(file)) for file in list_files(path, include))


def _compute_file_signature(file: Path) -> tuple[int, ...] | None:
    try:
        stat = file.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
