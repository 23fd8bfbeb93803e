"""Reads the checked-out git commit from the repository's files, so that no attempt waits for a `git` process."""

import os
import re
import subprocess
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from tidegate.scheduler.model.records import Execution

_DISCOVERY_INTERVAL_SECONDS = 1.0
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_READ_INTERVAL_SECONDS = 0.01  # about the time that a step takes to start and read its code


class GitCommitReader:
    """Follows HEAD of the repository that contains `directory`, also when a deployment replaces that directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._commit: str | None = None
        self._read_at = 0.0
        self._inode = 0
        self._expires_at = 0.0
        self._git_directories: tuple[str, str] | None = None

    def record_commit(self, executions: Iterable[Execution], now: float) -> None:
        """Set `commit` on those of `executions` that started at `now`."""
        started = [execution for execution in executions if execution.started_at == now and not execution.commit]
        if started and abs(now - self._read_at) >= _READ_INTERVAL_SECONDS:
            self._commit, self._read_at = self.read_commit(), now
        for execution in started:
            execution.commit = self._commit

    def read_commit(self) -> str | None:
        """Return the ID of the commit, or None without a readable repository that has one."""
        try:
            inode, now = os.stat(self._directory).st_ino, time.monotonic()
            if inode != self._inode or now >= self._expires_at:
                self._git_directories = _find_git_directories(self._directory)
                self._inode, self._expires_at = inode, now + _DISCOVERY_INTERVAL_SECONDS
            commit = _resolve_head(*self._git_directories) if self._git_directories else ""
        except OSError, ValueError, subprocess.SubprocessError:
            return None
        return commit if _OBJECT_ID.fullmatch(commit) else None


def _find_git_directories(directory: Path) -> tuple[str, str] | None:
    """Return the directory with HEAD and the one with the branches. They differ in a linked worktree."""
    directory = directory.resolve()
    for parent in (directory, *directory.parents):
        git_directory = parent / ".git"
        if git_directory.is_file():
            git_directory = parent / _read_line(str(git_directory)).removeprefix("gitdir: ")
        if git_directory.is_dir():
            return str(git_directory), str(git_directory / _read_line(f"{git_directory}/commondir"))
    return None


def _resolve_head(git_directory: str, common_directory: str) -> str:
    head = _read_line(f"{git_directory}/HEAD")
    if not head.startswith("ref: "):
        return head
    reference = head.removeprefix("ref: ")
    if reference == "refs/heads/.invalid":  # the placeholder of the binary reftable format
        tables = tuple(_read_line(f"{path}/reftable/tables.list") for path in (git_directory, common_directory))
        return _run_rev_parse(git_directory, tables)
    if commit := _read_line(f"{common_directory}/{reference}"):
        return commit
    status = os.stat(path := f"{common_directory}/packed-refs")
    return _find_packed_reference(path, reference, (status.st_ino, status.st_mtime_ns))


def _read_line(path: str) -> str:
    """Return the stripped start of a small file, or an empty string if it does not exist."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return ""
    try:
        return os.fsdecode(os.read(descriptor, 8192)).strip()
    finally:
        os.close(descriptor)


@lru_cache(maxsize=1)
def _find_packed_reference(path: str, reference: str, _cache_key: object) -> str:
    with open(path, errors="surrogateescape") as file:
        return next((line.split()[0] for line in file if line.endswith(f" {reference}\n")), "")


@lru_cache(maxsize=1)
def _run_rev_parse(git_directory: str, _cache_key: object) -> str:
    command = ["git", "--git-dir", git_directory, "rev-parse", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True, timeout=5, check=False).stdout.strip()
