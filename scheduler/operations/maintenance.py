"""`prune` and `backup`."""

import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from tidegate.scheduler.model.records import AuditEntry
from tidegate.scheduler.project.project import Project

_MAX_TRUSTED_GAP_SECONDS = 2 * 86400
_GAP_CONFIRMATION_SECONDS = 7 * 86400


def prune_history(project: Project, before: float, actor: str, reason: str | None = None) -> int:
    """Delete the executions that ended before `before`, their logs and unused definitions. Return their count."""
    store = project.get_store()
    if actor == "retention":
        with store.open_read_transaction() as session:
            before -= _compute_unconfirmed_seconds(session.retention.list_daily_end_times(), time.time())
    pruned_count, last_key = 0, None
    while True:
        with store.open_read_transaction() as session:
            keys = session.retention.list_old_executions(before, last_key)
        if not keys:
            break
        # Logs are deleted first, so that a crash leaves no orphaned log.
        for key in keys:
            _remove_logs(project.logs_dir / key.job_id / key.instance_id, key.number)
        with store.open_write_transaction() as session:
            session.retention.delete_executions(keys)
        pruned_count, last_key = pruned_count + len(keys), keys[-1]
    with store.open_write_transaction() as session:
        session.retention.delete_sent_alerts(before)
    with store.open_read_transaction() as session:
        has_unused_definitions = session.retention.has_unused_definitions()
    if has_unused_definitions:
        with store.open_write_transaction() as session:
            session.retention.delete_unused_definitions()
        store.truncate_log()
    if pruned_count or actor != "retention":
        detail = f"{pruned_count} executions from before {time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(before))}"
        store.insert_audit_entry(AuditEntry(time.time(), actor, "prune", None, detail, reason))
    return pruned_count


def create_backup(project: Project, target: Path) -> None:
    """Write a consistent copy of the project's SQLite store to the new file `target`."""
    project.get_store().create_backup(target)


def _compute_unconfirmed_seconds(daily_end_times: list[tuple[float, float]], now: float) -> float:
    """Return the total length of the recent gaps between executions, any of which may be a forward clock jump."""
    ranges = [*((first, last) for first, last in daily_end_times if first <= now), (now, now)]
    return sum(
        gap_end - gap_start
        for (_, gap_start), (gap_end, _) in pairwise(ranges)
        if gap_end - gap_start > _MAX_TRUSTED_GAP_SECONDS and now - gap_end < _GAP_CONFIRMATION_SECONDS
    )


def _remove_logs(directory: Path, execution_number: int) -> None:
    for file in directory.glob(f"{execution_number}-*"):
        file.unlink(missing_ok=True)
    with suppress(OSError):  # other executions still have logs in it
        directory.rmdir()
