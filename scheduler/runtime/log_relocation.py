"""Moves the log files of a renamed job. This precedes the commit, and is safe to repeat after a crash."""

import logging
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tidegate.scheduler.engine.view import EngineView
from tidegate.scheduler.executors.attempt_spec import build_log_path
from tidegate.scheduler.model.changes import ChangeSet

log = logging.getLogger("tidegate")


def move_logs(logs_directory: Path, engine: EngineView, changes: ChangeSet) -> None:
    """Move the logs that `changes` renames, except those of running attempts, whose runners have the old path."""
    moves = [
        (f"{old_name}/{instance_id}/{attempt.log_name}", build_log_path(instance_id, attempt))
        for old_name, instance_id, attempt in changes.moved_logs
    ]
    for rename in changes.renames:
        moves.append((rename.old_name, rename.new_name))
        if rename.new_name in changes.forgotten:  # `forget` leaves this to the rename that it makes possible
            shutil.rmtree(logs_directory / rename.new_name, ignore_errors=True)
    open_logs = [
        logs_directory / build_log_path(start.instance.id, start.attempt) for start in engine.running_attempts.values()
    ]
    open_paths = {*open_logs, *(parent for path in open_logs for parent in path.parents)}
    for source, target in moves:
        try:
            _merge_into(logs_directory / source, logs_directory / target, open_paths)
        except OSError as error:
            log.error("cannot move the logs of a renamed job from %s to %s: %s", source, target, error)
        for parent in Path(source).parents[:-1]:
            if logs_directory / parent not in open_paths:
                with suppress(OSError):  # it has other logs
                    (logs_directory / parent).rmdir()


def _merge_into(source: Path, target: Path, open_paths: Collection[Path]) -> None:
    if not source.exists() or source == target:
        return
    if source not in open_paths and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)
    elif source.is_dir():
        for child in list(source.iterdir()):
            _merge_into(child, target / child.name, open_paths)
        if source not in open_paths:
            source.rmdir()
    elif source not in open_paths:
        source.unlink()  # both names ran the instance in one fire or request, and one execution is kept
