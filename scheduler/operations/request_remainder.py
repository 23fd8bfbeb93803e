"""Plans `rerun --rest-of`: the instances that an earlier request left undone, with that request's options."""

from collections.abc import Mapping
from typing import Any

from tidegate.scheduler.model.records import Request
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.request_outcomes import RUNNING_ACTIONS, find_remaining_ranges
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import InstanceRange

_INHERITED_OPTIONS = ("ignore_deps", "reverse", "max_parallel", "no_batch", "repair", "params", "from_step")
_SELECTING_OPTIONS = ("all", "exclude", "start", "end", "data", "only", "upstream", "downstream")


def inherit_options(request: Request, options: Mapping[str, Any], has_selection: bool) -> dict[str, Any]:
    """Return the options of `request`, overridden by those that `options` sets, or raise `InputError`."""
    if has_selection or any(options.get(name) for name in _SELECTING_OPTIONS):
        raise InputError("--rest-of selects the instances itself, so give no jobs, range or filter with it")
    if request.spec.action not in RUNNING_ACTIONS:
        raise InputError(f"request {request.id} is a `{request.spec.action}`, which runs nothing")
    if options.get("params"):
        raise InputError(f"--rest-of keeps the parameters of request {request.id}; use a new `rerun` to change them")
    inherited = {name: getattr(request.spec, name) for name in _INHERITED_OPTIONS}
    return inherited | {name: value for name, value in options.items() if value}


def plan_remainder(snapshot: ProjectSnapshot, request_id: int) -> list[InstanceRange]:
    """Return the ranges that the request `request_id` left undone. Raise `InputError` if one's job is invalid."""
    ranges = find_remaining_ranges(snapshot, snapshot.get_request(request_id))
    for instance_range in ranges:
        snapshot.resolve_job_name(instance_range.job, require_valid=True)
    return ranges
