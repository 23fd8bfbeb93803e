"""The plan page: a form, and the dry run of its values."""

from fastapi import APIRouter, Request, Response

from tidegate.scheduler.model.job_rollup import format_rolled_up_jobs
from tidegate.scheduler.model.job_selectors import SelectorIndex
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.plan_form import ACTION_LABELS, FIELDSETS, PlanForm
from tidegate.scheduler.web.plan_table import build_plan_table
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.templating import PageNumber, render_page
from tidegate.signals.errors import InputError

router = APIRouter(include_in_schema=False)


@router.get("/plan")
@require_role("viewer")
def show_plan(request: Request, context: AppContextDependency, within: str = "", number: PageNumber = 1) -> Response:
    """Return the plan form, with the result of a dry run of its values."""
    form, definitions = PlanForm(request.query_params), context.project.get_definitions()
    values: dict[str, object] = {"plan": None, "problem": None, "errors": {}, "declared_params": {}}
    if form.action == "repair" or form.get_texts("jobs") or form.is_checked("all"):
        try:
            body = form.build_body()
            plan = getattr(context.tidegate, form.operation)(**body.to_arguments() | {"dry_run": True}).plan
        except InputError as error:
            values |= {"problem": str(error), "errors": form.find_field_errors(definitions)}
        else:
            job_plans = {job_plan.job: job_plan for job_plan in plan.jobs}
            instance_counts = {job_plan.job: job_plan.instances for job_plan in plan.jobs}
            planned_jobs = [definitions.jobs[job] for job in job_plans if job in definitions.jobs]
            values |= {
                "plan": plan,
                "body": body.model_dump(by_alias=True, exclude_defaults=True) | {"expect_plan": plan.digest},
                "table": build_plan_table(instance_counts, job_plans.__getitem__, definitions.jobs, within, number),
                "declared_params": {**job.params for job in planned_jobs},
            }
    else:
        values["errors"] = form.find_field_errors(definitions)
    return render_page(
        request,
        "plan.html",
        form=form,
        action_labels=ACTION_LABELS,
        fieldsets=FIELDSETS,
        selectors=SelectorIndex(definitions.jobs.values()).list_selectors(),
        format_jobs=lambda jobs, limit=3: format_rolled_up_jobs(jobs, definitions.jobs, limit),
        query={name: form.get_texts(name) for name in form.query if name not in ("page", "within")},
        **values,
    )
