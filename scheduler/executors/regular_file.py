"""Reads a small file that a user or a step provides."""

import os
import stat

from tidegate.signals.errors import InputError


def read_regular_file(path: str, max_bytes: int, limit_description: str = "") -> bytes:
    """Return the content of `path`. Raise InputError unless it is a regular file of at most `max_bytes`, or OSError."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # a named pipe would block the scheduler
        raise InputError("it is not a regular file")
    if status.st_size > max_bytes:
        raise InputError(f"it has {status.st_size:,} bytes. The limit is {limit_description or f'{max_bytes:,} bytes'}")
    with open(path, "rb") as file:
        return file.read()
