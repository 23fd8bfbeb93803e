"""The marker file of a migrated SQLite store. If both copies were used, every window would run twice."""

import os
from pathlib import Path

from tidegate.signals.errors import InputError


def get_marker_path(database_file: Path) -> Path:
    """Return the path of the marker for `database_file`."""
    return database_file.resolve().with_suffix(".moved")


def mark_as_moved(marker: Path, target: str) -> None:
    """Write the redacted URL `target` to `marker`, and sync it to disk."""
    with open(marker, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        print(target, file=file, flush=True)
        os.fsync(file)
    directory = os.open(marker.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def read_destination(marker: Path) -> str:
    """Return the redacted URL in `marker`."""
    return marker.read_text("utf-8", "replace").strip()


def reject_if_moved(marker: Path) -> None:
    """Raise `InputError` if `marker` exists."""
    if marker.exists():
        raise InputError(
            f"this project's store was moved to {read_destination(marker)}; set `database` in the jobs file, or "
            "$TIDEGATE_DATABASE, to its URL. To go back to SQLite as it was before the move, stop "
            f"everything that uses PostgreSQL and delete {marker}"
        )
