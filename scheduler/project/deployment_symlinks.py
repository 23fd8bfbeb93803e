"""Symbolic links that a deployment tool, such as git-sync, points at each new revision of a checkout."""

import os
from contextlib import suppress
from pathlib import Path

from tidegate.signals.errors import InputError


def find_deployment_symlink(project_directory: Path) -> Path | None:
    """Return the link in the path of `project_directory` that looks like `current -> releases/42`."""
    for link in (project_directory, *project_directory.parents):
        # No deployment swaps the home directory or one of its parents.
        if not link.is_symlink() or Path(os.path.expanduser("~")).is_relative_to(link):
            continue
        target, parent = link.resolve(), link.parent.resolve()
        is_beside_target = parent != parent.parent and target.is_relative_to(parent)
        if target.name != link.name and (link == project_directory or is_beside_target or (target / ".git").exists()):
            return link
    return None


def validate_survives_swap(project_directory: Path, path: Path, key: str) -> None:
    """Raise `InputError` if `path`, the value of `key`, is reached through the link and is inside the revision."""
    link = find_deployment_symlink(project_directory)
    if link is None or not path.is_relative_to(link):
        return
    target = link.resolve()
    replaced_directory = target.parent if target.parent.name == ".worktrees" else target  # git-sync empties it
    if path.resolve().is_relative_to(replaced_directory):
        raise InputError(
            f"{path} is behind the symbolic link {link}, so a deployment that swaps the link would lose the history. "
            f"Set {key} to an absolute path outside the checkout, and move any existing state there. If the link "
            f"never changes, use the path {path.resolve()}"
        )


def is_newer_release(jobs_file: Path, previous_jobs_file: Path) -> bool:
    """Return whether the files are in sibling directories, and a link such as `current` points at `jobs_file`'s."""
    release, previous_release = jobs_file.parent.resolve(), previous_jobs_file.parent
    if jobs_file.name != previous_jobs_file.name or previous_release.is_symlink():
        return False
    if release.parent != previous_release.resolve().parent:
        return False
    for directory in release.parents[:2]:
        with suppress(OSError), os.scandir(directory) as entries:
            if any(entry.is_symlink() and Path(entry).resolve() == release for entry in entries):
                return True
    return False
