"""The rows of the activity page: requests with their ranges, and audit entries folded by operation."""

import re
from itertools import groupby, islice
from typing import NamedTuple

from tidegate.scheduler.model.records import AuditEntry, RequestSpec
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.request_status import Progress, get_request_status
from tidegate.scheduler.store import ActivityFilter
from tidegate.signals.schedule.timeline import FOREVER

_REQUESTS_PER_PAGE, _OPERATIONS_PER_PAGE = 20, 50
_MAX_ENTRIES_PER_PAGE = 10_000
_MAX_LISTED_RANGES, _MAX_LISTED_ENTRIES = 3, 20
_REQUEST_NUMBER = re.compile(r"^request (\d+)\b|\(request (\d+)\)$")
_ID_RANGE = re.compile(r"(\d{6,12}[a-z]?)(?: to (\d{6,12}[a-z]?))?(?=,| \(|$)")


class IdRange(NamedTuple):
    job: str
    first: str
    last: str


class RequestRow(NamedTuple):
    progress: Progress
    ranges: list[IdRange]  # of its first jobs


class AuditItem(NamedTuple):
    job: str | None
    id_range: IdRange | None
    detail: str  # without `id_range` and the request's number


class AuditRow(NamedTuple):
    """The consecutive entries that one operation has written."""

    id: int  # of the oldest
    at: str
    actor: str
    action: str
    reason: str | None
    request: int | None
    entry_count: int
    items: list[AuditItem]  # of the first entries


def list_request_rows(
    snapshot: ProjectSnapshot, criteria: ActivityFilter, before_id: int | None
) -> tuple[list[RequestRow], bool]:
    """Return one page of the matching requests, newest first, and whether there are older ones."""
    ids = list(islice(snapshot.session.activity.iter_request_ids(criteria, before_id), _REQUESTS_PER_PAGE + 1))
    requests = map(snapshot.get_request, ids[:_REQUESTS_PER_PAGE])
    rows = [RequestRow(get_request_status(snapshot, item), _list_ranges(snapshot, item.spec)) for item in requests]
    return rows, len(ids) > _REQUESTS_PER_PAGE


def list_audit_rows(
    snapshot: ProjectSnapshot, criteria: ActivityFilter, before_id: int | None
) -> tuple[list[AuditRow], bool]:
    """Return one page of the matching audit entries, newest first, and whether there are older ones."""
    rows: list[AuditRow] = []
    entries, entry_count = snapshot.session.activity.iter_audit_entries(criteria, before_id), 0
    for (at, actor, action, reason, request), group in groupby(entries, lambda item: _get_operation_key(item[1])):
        if len(rows) == _OPERATIONS_PER_PAGE or entry_count >= _MAX_ENTRIES_PER_PAGE:
            return rows, True
        members = list(group)[::-1]
        entry_count += len(members)
        items = [_build_item(snapshot, entry) for _, entry in members[:_MAX_LISTED_ENTRIES]]
        rows.append(
            AuditRow(members[0][0], snapshot.format_iso(at), actor, action, reason, request, len(members), items)
        )
    return rows, False


def has_audit_entries(snapshot: ProjectSnapshot, job: str) -> bool:
    """Return whether the audit log has an entry for `job`, which may be a forgotten job."""
    return bool(snapshot.reader.read_audit_entries([job], 1))


def _get_operation_key(entry: AuditEntry) -> tuple[float, str, str, str | None, int | None]:
    match = _REQUEST_NUMBER.search(entry.detail)
    return entry.at, entry.actor, entry.action, entry.reason, int(match[1] or match[2]) if match else None


def _build_item(snapshot: ProjectSnapshot, entry: AuditEntry) -> AuditItem:
    detail, id_range = _REQUEST_NUMBER.sub("", entry.detail).strip(), None
    if entry.job_id and entry.job_id in snapshot.jobs and (match := _ID_RANGE.match(entry.detail)):
        detail, id_range = detail[match.end() :].lstrip(", "), IdRange(entry.job_id, match[1], match[2] or match[1])
    return AuditItem(entry.job_id, id_range, detail)


def _list_ranges(snapshot: ProjectSnapshot, spec: RequestSpec) -> list[IdRange]:
    bounds: dict[str, tuple[int, int]] = {}
    for job, first, last in spec.spans:
        if job in bounds or (len(bounds) < _MAX_LISTED_RANGES and job in snapshot.jobs):
            earliest, latest = bounds.get(job, (first, last))
            bounds[job] = min(earliest, first), max(latest, last)
    return [
        IdRange(job, *(snapshot.get_timeline(job).find_at_or_before(boundary).id for boundary in boundaries))
        for job, boundaries in bounds.items()
        if max(map(abs, boundaries)) < FOREVER  # a cancel may name a job without a range
    ]
