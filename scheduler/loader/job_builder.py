"""Builds and validates a job from its merged keys."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from yaml import Node

from tidegate.scheduler.loader.batch_validation import check_batch_steps
from tidegate.scheduler.loader.calendar_builder import build_calendars
from tidegate.scheduler.loader.dependency_builder import LocatedRule, build_dependencies
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, GroupScope, quote_value
from tidegate.scheduler.loader.key_specs import JOB_OPTIONS, TOP_DEFAULTS
from tidegate.scheduler.loader.kubernetes_builder import check_image_steps
from tidegate.scheduler.loader.limits import ParseBudget
from tidegate.scheduler.loader.notify_builder import build_notification_targets, list_notify_selectors
from tidegate.scheduler.loader.params_builder import build_params
from tidegate.scheduler.loader.schedule_builder import ScheduleBuilder, align_start, build_bound, build_bounds
from tidegate.scheduler.loader.secret_builder import attach_secrets, check_secret_names
from tidegate.scheduler.loader.step_builder import ACTION_KEYS, build_steps
from tidegate.scheduler.loader.step_condition_validation import check_step_conditions, iter_conditions
from tidegate.scheduler.loader.template_validation import check_verbatim_keys, find_undeclared_name
from tidegate.scheduler.loader.value_types import INVALID, Fields, LocatedValue
from tidegate.scheduler.loader.yaml_document import compute_expanded_size
from tidegate.scheduler.model.definitions import JobDefinition, Settings
from tidegate.scheduler.model.params import Params
from tidegate.scheduler.templates.rendering import (
    check_template,
    is_template,
    list_referenced_steps,
    list_type_mismatches,
    render_instance_template,
)
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import Schedule
from tidegate.signals.schedule.timeline import Timeline


class PartialJob(NamedTuple):
    """A job that may have errors. Validation continues on it, so that one error does not hide the next."""

    job: JobDefinition | None  # None without a schedule
    node: Node
    rules: list[LocatedRule]
    group: GroupScope | None = None


class JobBuilder:
    def __init__(
        self, root: Fields, settings: Settings, now: float, budget: ParseBudget, diagnostics: DiagnosticCollector
    ) -> None:
        self._root = root
        self._settings = settings
        self.notify_selectors = list_notify_selectors(root)  # checked once all jobs are known
        self._now = now
        self._budget = budget
        self._diagnostics = diagnostics
        self._schedules = ScheduleBuilder(build_calendars(root, diagnostics), now, diagnostics)
        self._template_errors: dict[tuple[object, ...], str | None] = {}  # by text, dimensions and parameters
        self.defaults = _get_defaults(root)
        self.defaults_size = compute_expanded_size(root.values["defaults"].node) if "defaults" in root.values else 0

    def check_defaults(self) -> None:
        """Report and discard invalid defaults, so that jobs do not repeat the errors. Call this once, first."""
        defaults, diagnostics = self.defaults, self._diagnostics
        if defaults is None:
            return
        error_count = diagnostics.error_count
        if "renamed_from" in defaults.values:
            message = "`renamed_from` cannot be a default"
            diagnostics.add_error(defaults.nodes["renamed_from"], message, "move it into the job that was renamed")
        zone = self._get_zone(defaults)
        self._schedules.check_shared_keys(defaults, zone)
        build_bounds(defaults, zone, diagnostics)
        build_bound(defaults, "version_since", zone, diagnostics)
        build_steps(defaults, self._budget, diagnostics)
        build_dependencies(defaults, diagnostics)
        build_notification_targets(defaults, diagnostics)
        self._check_declared(defaults)
        self._check_templates(defaults, "", None, {}, build_params(defaults, diagnostics))
        if diagnostics.error_count > error_count:
            defaults.values = defaults.select_values(frozenset({"timezone"}))
            for key in [key for key in ACTION_KEYS if key in defaults.nodes][1:]:
                defaults.remove_keys(key)

    def build_job(self, name: str, job: Fields, explicit: Fields, matrix: Mapping[str, str]) -> PartialJob:
        """Return the job with the keys in `job`, and report its problems. `explicit` has those it does not inherit."""
        diagnostics, name_node = self._diagnostics, job.node
        if job.values.get("external"):
            self._strip_external(job, explicit)
        elif not (job.values.get("depends_on") or job.is_invalid("depends_on", "external") or _has_action(job)):
            self._report_no_steps(explicit)
        zone = self._get_zone(job)
        schedule = self._schedules.build_schedule(job, zone)
        start, end = build_bounds(job, zone, diagnostics)
        start = align_start(schedule, start)
        version_since = build_bound(job, "version_since", zone, diagnostics)
        steps = attach_secrets(build_steps(job, self._budget, diagnostics), job, self._settings.secrets, diagnostics)
        rules, conditions = build_dependencies(job, diagnostics)
        notify = build_notification_targets(job, diagnostics)
        self.notify_selectors += list_notify_selectors(job)
        self._check_declared(job)
        params = build_params(job, diagnostics)
        self._check_templates(job, name, schedule, matrix, params)
        check_verbatim_keys(job, {"matrix": matrix, "params": params}, diagnostics)
        check_batch_steps(job, diagnostics)
        check_image_steps(steps, job, diagnostics)
        check_step_conditions(job, diagnostics)
        if schedule is None:
            return PartialJob(None, name_node, rules)
        upstreams = tuple(located.rule for located in rules)
        definition = JobDefinition(
            name,
            schedule,
            steps,
            upstreams,
            conditions,
            start,
            end,
            notify=notify,
            params=params,
            version_since=version_since,
            **job.select_values(JOB_OPTIONS),
        )
        return PartialJob(definition, name_node, rules)

    def _get_zone(self, job: Fields) -> str:
        return str(job.values.get("timezone", self._settings.timezone))

    def _report_no_steps(self, explicit: Fields) -> None:
        fix = "add `run`, `call` or `steps`, or set `external: true`; if this is intended, write `steps: []`"
        if empty := [key for key in ACTION_KEYS if key in explicit.cleared]:
            self._diagnostics.add_error(explicit.node, f"`{empty[0]}` is empty, so it has nothing to do", fix)
        else:
            self._diagnostics.add_warning(
                explicit.node, "it has nothing to do, so each instance is OK as soon as it starts", fix
            )

    def _strip_external(self, job: Fields, explicit: Fields) -> None:
        for key in ACTION_KEYS:
            if explicit.values.get(key):
                self._diagnostics.add_error(
                    explicit.nodes[key], "an external job runs nothing", f"remove `{key}` or `external`"
                )
        if explicit.values.get("depends_on"):
            self._diagnostics.add_warning(
                explicit.nodes["depends_on"], "an external job waits for nothing", "remove `depends_on`"
            )
        job.remove_keys(*ACTION_KEYS, "depends_on", "env", "params")

    def _check_declared(self, job: Fields) -> None:
        if not self._root.is_invalid("secrets"):
            check_secret_names(job, self._settings.secrets, self._diagnostics)
        if fix := self._suggest_fix_for_undeclared(job, "tenant", self._settings.tenants, "{share: 0.5}"):
            message = f"the tenant {quote_value(job.values['tenant'])} has no share, so nothing limits it"
            self._diagnostics.add_warning(job.nodes["tenant"], message, fix)
        for fields in (job, *job.values.get("steps", ())):
            if fix := self._suggest_fix_for_undeclared(fields, "pool", self._settings.pools, "2"):
                self._diagnostics.add_error(
                    fields.nodes["pool"], f"unknown pool {quote_value(fields.values['pool'])}", fix
                )

    def _suggest_fix_for_undeclared(
        self, fields: Fields, key: str, declared: Collection[str], example: str
    ) -> str | None:
        name = fields.values.get(key)
        if name is None or name in declared or self._root.is_invalid(f"{key}s"):
            return None
        default_fix = f"declare it at the top of the main file, as in {key}s: {{{name}: {example}}}"
        return self._diagnostics.suggest_fix(name, declared, default_fix)

    def _check_templates(
        self, job: Fields, name: str, schedule: Schedule | None, matrix: Mapping[str, str], params: Params
    ) -> None:
        for text, node in _iter_templates(job):
            name_error = name and find_undeclared_name(text, matrix, params)  # each job may declare those of `defaults`
            if (
                error := name_error
                or self._find_template_error(text, name, schedule, matrix, params)
                or _find_step_error(text, job, name)
            ):
                self._diagnostics.add_error(node, error)
            elif name:
                for message, fix in list_type_mismatches(text):
                    self._diagnostics.add_warning(node, message, fix)

    def _find_template_error(
        self, text: str, name: str, schedule: Schedule | None, matrix: Mapping[str, str], params: Params
    ) -> str | None:
        if (key := (text, *matrix, *params.items())) in self._template_errors:
            return self._template_errors[key]
        try:
            if schedule is None or list_referenced_steps(text) is not None:  # outputs are unknown until a run
                check_template(text)
            else:
                timeline = Timeline.from_schedule(schedule)
                render_instance_template(
                    text, name, timeline.find_last_fired(self._now), timeline, matrix=matrix, params=params
                )
                self._template_errors[key] = None
        except InputError as error:
            self._template_errors[key] = str(error)
        return self._template_errors.get(key)


def _get_defaults(root: Fields) -> Fields | None:
    """Return `defaults`, merged over the job keys that are at the top level of the file."""
    defaults: Fields | None = root.values.get("defaults")
    if not (values := root.select_values(TOP_DEFAULTS)):
        return defaults
    defaults = defaults or Fields(root.node, {}, {})
    return Fields(defaults.node, values | defaults.values, {key: root.nodes[key] for key in values} | defaults.nodes)


def _find_step_error(text: str, job: Fields, job_name: str) -> str | None:
    """Return the error in a valid template's use of `steps`, if any. `job_name` is empty for `defaults`."""
    referenced_names = list_referenced_steps(text)
    if referenced_names is None:
        return None
    if any("file" in entry.values and entry.values["file"].value == text for entry in job.values.get("depends_on", ())):
        return "a `file` condition is checked before any step runs, so it cannot use `steps`"
    step_names = {step.values.get("name") for step in job.values.get("steps", ())}
    unknown_name = next((name for name in referenced_names if job_name and name not in step_names), None)
    return unknown_name and f"the template reads the outputs of {unknown_name!r}, which is not a step of this job"


def _has_action(job: Fields) -> bool:
    return not job.nodes.keys().isdisjoint(ACTION_KEYS)


def _iter_templates(job: Fields) -> Iterator[LocatedValue]:
    texts = [entry.values["file"] for entry in job.values.get("depends_on", ()) if "file" in entry.values]
    for fields in (job, *job.values.get("steps", ())):
        texts += fields.values.get("env", {}).values()
    texts += iter_conditions(job)
    return (located for located in texts if located is not INVALID and is_template(located.value))
