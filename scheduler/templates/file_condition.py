"""Tests the `file` of a `depends_on` entry."""

import glob
import os
from pathlib import Path


def has_matching_file(directory: Path, path: Path) -> bool:
    """Return whether `path` exists as written, or as a glob matches a file. `directory` is never read as a glob."""
    if os.path.exists(path):
        return True
    pattern = str(path.relative_to(directory) if path.is_relative_to(directory) else path)
    return any(os.path.exists(directory / match) for match in glob.iglob(pattern, root_dir=directory, recursive=True))
