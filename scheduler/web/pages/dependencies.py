"""The dependency editor, and the preview of an edit."""

from fastapi import APIRouter, Request, Response

from tidegate.dependency.rule import LAST_DAY, DependencyRule, Lookback, OffsetRange
from tidegate.dependency.rule_syntax import SHORT_WEEKDAYS
from tidegate.scheduler.operations import dependency_editor
from tidegate.scheduler.operations.dependency_entries import EntryError, UpstreamNames, to_upstream_entry
from tidegate.scheduler.web.api.request_models import DependencyEdit
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.templating import render_page

router = APIRouter(prefix="/jobs/{job}", include_in_schema=False)

_CHOICES = {
    "hours": [(hour, f"{hour:02}") for hour in range(24)],
    "days": [*((day, str(day)) for day in range(1, 32)), (LAST_DAY, "last")],
    "weekdays": list(enumerate(SHORT_WEEKDAYS)),
}


@router.get("/dependencies")
@require_role("viewer")
def show_dependencies(request: Request, context: AppContextDependency, job: str) -> Response:
    """Return the dependency editor."""
    with context.project.open_snapshot() as snapshot:
        current = dependency_editor.read_dependencies(context.project, snapshot, job)
        definitions = snapshot.definitions
        definition = definitions.jobs.get(current.job)
        return render_page(
            request,
            "dependencies.html",
            current=current,
            edit=dependency_editor.Edit(current.coming, "", []),
            rules=[(rule, to_upstream_entry(rule)) for rule in definitions.declared_dependencies[current.job].own],
            blank=(DependencyRule(""), to_upstream_entry(DependencyRule(""))),
            errors=[error for error in definitions.errors if error.job == current.job],
            waits=len(definition.waits) if definition else 0,
            jobs=UpstreamNames(snapshot, None).groups_by_name,
            is_lookback=lambda over: isinstance(over, Lookback),
            is_range=lambda over: isinstance(over, OffsetRange),
            choices=_CHOICES,
        )


@router.post("/dependencies/preview")
@require_role("admin")
def preview_dependencies(request: Request, context: AppContextDependency, job: str, body: DependencyEdit) -> Response:
    """Return an HTML fragment with the effect of the edit in `body`, without saving it."""
    try:
        edit = dependency_editor.preview_edit(context.project, job, body.to_entries(), body.version)
    except EntryError as error:
        return render_page(request, "dependency_preview.html", entry_error=error)
    return render_page(request, "dependency_preview.html", edit=edit)
