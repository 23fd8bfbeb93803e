"""Builds and validates the request of a run, a re-run, a resume, a repair or a mark, and its plan."""

from collections.abc import Callable, Mapping
from typing import Any

from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.model.operation_options import clean_reason
from tidegate.scheduler.model.params import parse_params, validate_params_declared
from tidegate.scheduler.model.records import MARK_ACTIONS, RequestAction, RequestSpec
from tidegate.scheduler.operations.step_check import validate_from_step
from tidegate.scheduler.operations.zone_check import validate_zone_rules
from tidegate.scheduler.project.job_selection import resolve_jobs
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.range_signals import find_ok_boundaries, subtract_boundaries
from tidegate.scheduler.queries.request_preview import Plan, build_plan, validate_expected_plan
from tidegate.signals.schedule.instance import InstanceRange

type RangePlanner = Callable[[ProjectSnapshot, JobSelection], list[InstanceRange]]


def build_request(
    project: Project,
    action: RequestAction,
    actor: str,
    selected: JobSelection,
    plan_ranges: RangePlanner,
    options: Mapping[str, Any],
) -> tuple[RequestSpec, Plan]:
    """Return the request for the ranges that `plan_ranges` gives, and its plan. Raise `InputError` if it is invalid."""
    stored_options = {name: options[name] for name in RequestSpec.__struct_fields__ if name in options}
    params = stored_options["params"] = parse_params(options.get("params") or {})
    stored_options["reason"] = clean_reason(options.get("reason"))
    with project.open_snapshot() as snapshot:
        ranges = tuple(plan_ranges(snapshot, selected))
        ok_boundaries = find_ok_boundaries(snapshot, ranges) if options.get("skip_ok") else {}
        if ok_boundaries:
            ranges = tuple(subtract_boundaries(snapshot, ranges, ok_boundaries))
        if params and not options.get("rest_of"):
            job_names = {*resolve_jobs(snapshot, selected, "runnable"), *(span.job for span in ranges)}
            validate_params_declared(params, {*snapshot.get_job(name).params for name in job_names})
        spec = RequestSpec(action, actor, ranges, **stored_options)
        validate_zone_rules(project, snapshot, ranges)
        validate_from_step(snapshot, spec, selected)
        plan = build_plan(snapshot, spec, options.get("dry_run", False))
        validate_expected_plan(plan, options.get("expect_plan"))
        plan.skipped_ok = sum(map(len, ok_boundaries.values()))
        filters_by_state = action == "resume" or spec.repair or options.get("only") or options.get("rest_of")
        if not filters_by_state:
            planned = {job_plan.job for job_plan in plan.jobs} | ok_boundaries.keys()
            names = resolve_jobs(snapshot, selected, "valid" if action in MARK_ACTIONS else "runnable")
            plan.jobs_without_instances = [name for name in names if name not in planned]
    return spec, plan
