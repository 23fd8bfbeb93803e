"""The activity page: the requests and the audit trail, with filters."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from tidegate.scheduler.model.job_selectors import normalize_selector
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.activity import has_audit_entries, list_audit_rows, list_request_rows
from tidegate.scheduler.store import ActivityFilter
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.templating import render_page
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.time_parsing import parse_range

router = APIRouter(include_in_schema=False)

_FIELDS = ("job", "user", "action", "q", "from", "to")
_MAX_FIELD_LENGTH = 300
_ACTIONS = ("rerun", "resume", "run", "mark", "cancel", "pause", "unpause", "edit", "forget", "rewind", "prune", "user")

type Cursor = Annotated[int | None, Query(ge=1, lt=2**31)]


@router.get("/activity")
@require_role("viewer")
def show_activity(
    request: Request, context: AppContextDependency, before_request: Cursor = None, before_entry: Cursor = None
) -> Response:
    """Return the requests and the audit entries that match the filters and precede the two cursors."""
    query = {field: request.query_params.get(field, "").strip() for field in _FIELDS}
    with context.project.open_snapshot() as snapshot:
        criteria, errors = _parse_filter(snapshot, query)
        requests, has_older_requests = ([], False) if errors else list_request_rows(snapshot, criteria, before_request)
        audit, has_older_entries = ([], False) if errors else list_audit_rows(snapshot, criteria, before_entry)
        return render_page(
            request,
            "activity.html",
            query=query,
            errors=errors,
            actions=dict.fromkeys(filter(None, (*_ACTIONS, query["action"]))),
            zone=snapshot.zone.key,
            known_jobs=snapshot.jobs,
            requests=requests,
            audit=audit,
            cursors={"before_request": before_request, "before_entry": before_entry},
            has_older_requests=has_older_requests,
            has_older_entries=has_older_entries,
        )


def _parse_filter(snapshot: ProjectSnapshot, query: dict[str, str]) -> tuple[ActivityFilter, dict[str, str]]:
    """Return the filter that `query` describes, and an error message for each invalid field."""
    errors, times, jobs = {}, {}, None
    for field, text in query.items():
        try:
            if len(text) > _MAX_FIELD_LENGTH or not text.isprintable():
                raise InputError(f"use at most {_MAX_FIELD_LENGTH} printable characters")
            if text and field == "job":
                jobs = _find_jobs(snapshot, normalize_selector(text))
            elif text and field in ("from", "to"):
                times[field] = parse_range(text, snapshot.zone, snapshot.now)
        except InputError as error:
            errors[field] = str(error)
    first = times["from"][0] if "from" in times else None
    end = (times["to"][1] // 60 + 1) * 60 if "to" in times else None  # the whole of its last minute
    if first is not None and end is not None and end <= first:
        errors["to"] = "this is before From"
    return ActivityFilter(jobs, query["user"], query["action"], query["q"], first, end), errors


def _find_jobs(snapshot: ProjectSnapshot, text: str) -> set[str]:
    """Return the jobs that the selector `text` matches, or else a forgotten job, or else those that contain it."""
    if names := snapshot.selector_index.find_jobs(text):
        return set(names)
    if has_audit_entries(snapshot, text):
        return {text}
    if partial_matches := {name for name in snapshot.jobs if text.lower() in name.lower()}:
        return partial_matches
    raise InputError(snapshot.selector_index.format_no_match(text))
