"""Diagnoses why one instance is not OK, and suggests the command that resolves each cause."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from tidegate.dependency.readiness import WaitKind, WaitReason
from tidegate.dependency.resolution import get_required_instances
from tidegate.scheduler.executors.attempt_spec import build_log_path
from tidegate.scheduler.executors.log_store import read_background_processes, read_pod_status
from tidegate.scheduler.model.fire_rules import should_run_fire
from tidegate.scheduler.model.formatting import format_id_range
from tidegate.scheduler.model.params import resolve_params
from tidegate.scheduler.model.reasons import format_blocking_limit, format_expired_reason, format_wait_reason
from tidegate.scheduler.model.records import Execution
from tidegate.scheduler.model.suggested_command import Operation, SuggestedCommand
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.instance_readiness import ReadinessChecker, is_unfired
from tidegate.scheduler.queries.pauses import describe_pause
from tidegate.scheduler.queries.status import build_batch_detail
from tidegate.scheduler.templates.file_condition import has_matching_file
from tidegate.scheduler.templates.rendering import render_condition_path
from tidegate.signals.errors import InputError
from tidegate.signals.priority import get_priority_kind
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.signal import format_execute_id
lazy from tidegate.scheduler.queries.capacity_diagnosis import CapacityAnalyzer  # it imports the engine
lazy from tidegate.scheduler.queries.late_data import describe_auto_repair
lazy from tidegate.scheduler.store import split_attempt_key

CauseKind = Literal[
    "failed",
    "cancelled",
    "skipped",
    "missing",
    "external",
    "not due",
    "paused",
    "outside wait",
    "no slot",
    "pool",
    "no scheduler",
    "no worker",
    "detached",
    "lost competition",
    "running",
    "stale",
    "definition",
]


class Diagnosis(NamedTuple):
    """One cause. A command that `takes_range` gets its job and range once equal diagnoses have been grouped."""

    cause: CauseKind
    suggested_command: SuggestedCommand | None
    detail: str


_NO_SCHEDULER = Diagnosis(
    "no scheduler", SuggestedCommand("serve", once=True), "nothing else holds it up, but no scheduler is running"
)
_MARK_OK, _CHECK = SuggestedCommand("mark ok"), SuggestedCommand("check")
STALE_DETAIL = "something that it needs has changed since it ran"


def _suggest_rerun(
    snapshot: ProjectSnapshot, job: str, instance: Instance, operation: Operation = "rerun"
) -> SuggestedCommand | None:
    """Return the command that runs `instance`, or None.
    Before its fire time, only `run` is allowed, and only once the window has ended.
    """
    if instance.fires_at <= snapshot.now:
        return SuggestedCommand(operation)
    return SuggestedCommand("run", (job,), instance.id) if instance.boundary <= snapshot.now else None


def diagnose_staleness(snapshot: ProjectSnapshot, job: str, instance: Instance) -> Diagnosis | None:
    """Return the version and upstream changes that make `instance` stale, or None if it is not stale."""
    if instance.boundary not in snapshot.stale.get(job, ()):
        return None
    own_signal = snapshot.get_signals(job).get(instance.boundary)
    changes = []
    if own_signal and (definition := snapshot.get_job(job)).is_version_stale(own_signal):
        changes.append(
            f"it was built with version {own_signal.version}, and the job is at version {definition.version}"
        )
    for edge in snapshot.graph.get_upstream_edges(job):
        if not (required := get_required_instances(edge, instance, snapshot.signal_cache)):
            continue
        get_signal, changes_by_kind = snapshot.get_signals(edge.upstream).get, defaultdict(set)
        for signal in filter(None, (get_signal(upstream.boundary) for upstream in required)):
            if own_signal and own_signal.started_before(signal.changed_stamp):
                changes_by_kind["changed after it started" if signal.digest else "became OK after it"].add(
                    signal.boundary
                )
            elif own_signal and own_signal.is_outdated_by(signal.changed_stamp):
                changes_by_kind["was not OK while it ran"].add(signal.boundary)
        changes_by_kind["is stale"] = snapshot.stale.get(edge.upstream, set())
        for description, boundaries in changes_by_kind.items():
            if changed := [upstream for upstream in required if upstream.boundary in boundaries]:
                changes.append(f"{edge.upstream} {format_id_range(changed[0].id, changed[-1].id)} {description}")
    is_due = instance.fires_at <= snapshot.now
    command = SuggestedCommand("repair", (job,)) if is_due else _suggest_rerun(snapshot, job, instance)
    details = [*(changes or [STALE_DETAIL]), describe_auto_repair(snapshot, job, instance)]
    return Diagnosis("stale", command, "; ".join(filter(None, details)))


def diagnose_superseded(snapshot: ProjectSnapshot, job: str, instance: Instance) -> Diagnosis | None:
    """Return a diagnosis of the latest execution that the signal's owner superseded, if there is one."""
    signal = snapshot.get_signals(job).get(instance.boundary)
    executions = snapshot.reader.read_executions(job, instance.boundary, instance.boundary)
    superseded = next(
        (other for other in reversed(executions) if signal and other.beaten_by == signal.execute_id), None
    )
    if superseded is None:
        return None
    kind = get_priority_kind(superseded.priority)
    if kind == "single" and superseded.state == "discarded":
        detail = f"a single run was {superseded.reason}; to run it all the same, ask for a re-run"
        return Diagnosis("lost competition", _suggest_rerun(snapshot, job, instance), detail)
    name = {"single": "a single run", "schedule": "its scheduled run", "rerun": "an earlier re-run"}[kind]
    return Diagnosis("lost competition", None, f"{name} was {superseded.reason}, which replaces it")


class InstanceDiagnoser:
    """Diagnoses why the instances of one snapshot are not OK yet."""

    def __init__(self, project: Project, snapshot: ProjectSnapshot) -> None:
        self._project = project
        self._snapshot = snapshot
        self._readiness_checker = ReadinessChecker(snapshot)
        self._describe_pause = cache(partial(describe_pause, snapshot))

    def diagnose_instance(
        self, job: str, instance: Instance, owner: Execution | None
    ) -> tuple[list[Diagnosis], list[WaitReason]]:
        """Return the diagnoses of an instance that is waiting or has no `owner`, and its unmet upstreams."""
        condition_count = len(self._snapshot.get_job(job).waits)
        details = [self._describe_unmet_condition(job, instance, owner, index) for index in range(condition_count)]
        reasons = self._readiness_checker.find_wait_reasons(job, instance, lambda index: bool(details[index]))
        conditions = [details[reason.condition_index] for reason in reasons if reason.kind == "condition"]
        diagnoses = self._iter_diagnoses(job, instance, owner, {reason.kind: reason for reason in reasons}, conditions)
        return list(diagnoses), [reason for reason in reasons if reason.kind == "upstream"]

    def _iter_diagnoses(
        self,
        job: str,
        instance: Instance,
        owner: Execution | None,
        reasons: dict[WaitKind, WaitReason],
        unmet_conditions: list[str],
    ) -> Iterator[Diagnosis]:
        snapshot, record, timeline = self._snapshot, self._snapshot.jobs[job], self._snapshot.get_timeline(job)
        state, is_due = snapshot.signal_cache.get_state(job, instance.boundary), instance.fires_at <= snapshot.now
        if "removed" in reasons:
            detail = "it is no longer in the jobs file; put it back, or go on without it"
            yield Diagnosis("definition", _MARK_OK if is_due else None, detail)
            return
        if undefined := reasons.get("undefined upstream"):
            yield Diagnosis("definition", _CHECK, f"it needs {undefined.job}, which has no valid definition")
        elif job not in snapshot.definitions.jobs and state != "open" and is_due:
            yield Diagnosis("definition", _CHECK, "it accepts no request until its definition is fixed")
        if "external" in reasons:
            if state != "open" or owner:
                detail = (
                    self._describe_failed_mark(job, instance)
                    if state == "failed"
                    else "nothing outside has marked it OK"
                )
                yield Diagnosis("external", _MARK_OK, detail)
            return

        if owner and "premature" in reasons:
            detail = f"it is due at {timeline.format_iso(instance.fires_at)}, and was fired by a clock that was ahead"
            yield Diagnosis("not due", SuggestedCommand("rewind"), detail)
        runs_when_unpaused = False
        if "paused" in reasons:
            yield Diagnosis("paused", SuggestedCommand("unpause", (job,)), self._describe_pause(job))
            if is_due and record.cursor is not None:
                next_instance = timeline.find_after(instance.boundary)
                runs_when_unpaused = should_run_fire(record.definition, instance, next_instance, snapshot.now)
        if state != "open" and not runs_when_unpaused:
            diagnosis = self._diagnose_missing_result(job, instance, state)
            # Its own command would only wait for the unmet condition.
            yield diagnosis._replace(suggested_command=None) if unmet_conditions else diagnosis
        for detail in unmet_conditions:
            command = _suggest_rerun(snapshot, job, instance, "resume" if state in ("failed", "cancelled") else "rerun")
            yield Diagnosis("outside wait", command and replace(command, ignore_deps=True), detail)

    def _describe_failed_mark(self, job: str, instance: Instance) -> str:
        executions = self._snapshot.reader.read_executions(job, instance.boundary, instance.boundary)
        reason = next((execution.reason for execution in reversed(executions) if execution.state == "failed"), None)
        return (
            f"it was marked failed{reason.removeprefix('marked')}"
            if reason and reason.startswith("marked by")
            else "it was marked failed"
        )

    def _diagnose_missing_result(self, job: str, instance: Instance, state: str | None) -> Diagnosis:
        snapshot = self._snapshot
        if state in ("failed", "cancelled"):
            kind: CauseKind = "failed" if state == "failed" else "cancelled"
            return Diagnosis(kind, _suggest_rerun(snapshot, job, instance, "resume"), "its executions have been pruned")
        command = _suggest_rerun(snapshot, job, instance)
        if state == "skipped":
            return Diagnosis("skipped", command, "its fire was missed")
        if instance.fires_at > snapshot.now:
            note = "; its window has ended, so a single run can go early" if command else ""
            return Diagnosis(
                "not due", command, f"it is due at {snapshot.get_timeline(job).format_iso(instance.fires_at)}{note}"
            )
        if not snapshot.get_job(job).schedule.has_fires:
            return Diagnosis("missing", command, "it has no cron, so it runs only on request")
        if is_unfired(snapshot, job, instance) and snapshot.jobs[job].cursor is not None:
            if snapshot.jobs[job].paused:
                catchup = snapshot.get_job(job).catchup
                return Diagnosis("missing", command, f"it fell due in the pause, and `catchup: {catchup}` may skip it")
            return Diagnosis("missing", command, "no service has fired it")
        return Diagnosis("missing", command, "it has never run")

    def _describe_unmet_condition(self, job: str, instance: Instance, owner: Execution | None, index: int) -> str:
        """Return why the job's `waits[index]` is unmet, or "" if it is not known to be."""
        snapshot, definition = self._snapshot, self._snapshot.get_job(job)
        condition = definition.waits[index]
        if condition.file is None:
            # A query never runs the command, so it relies on the reason that the engine has stored.
            reason = WaitReason("condition", job, condition_index=index, timeout=condition.cutoff)
            if owner:
                is_unmet = owner.reason == format_wait_reason(reason, definition)
            elif condition.cutoff and (execution := snapshot.get_signal_execution(job, instance.boundary)):
                is_unmet = execution.reason == format_expired_reason(reason, definition)
            else:
                is_unmet = False
            description = condition.format_description(definition.waits)
            return f"{description} has not succeeded; fix that, or go without it" if is_unmet else ""
        execution = owner or snapshot.get_signal_execution(job, instance.boundary)
        params = resolve_params(definition.params, execution.params if execution else None)
        try:
            timeline = snapshot.get_timeline(job)
            path = render_condition_path(
                self._project.directory, condition.file, job, instance, timeline, definition.matrix, params
            )
        except InputError as error:
            return f"{condition} has no name for this instance: {error}"
        return (
            ""
            if has_matching_file(self._project.directory, path)
            else f"{path} does not exist; supply it, or go without it"
        )

    def diagnose_ready_instance(self, owner: Execution | None) -> Diagnosis:
        """Return the diagnosis of an instance that meets every requirement and is not queued yet."""
        if owner and (diagnosis := self._find_detached_attempt(owner)):
            return diagnosis
        if not self._has_scheduler:
            return _NO_SCHEDULER
        return Diagnosis("running", None, (owner and owner.reason) or "its request has not reached it yet")

    def diagnose_active_instance(self, owner: Execution, protected: set[tuple[str, int]]) -> Diagnosis:
        """Return the diagnosis of a queued or running `owner`. Its command cancels no instance in `protected`."""
        if diagnosis := self._find_detached_attempt(owner):
            return diagnosis
        if not self._has_scheduler:
            return _NO_SCHEDULER
        batch = build_batch_detail(self._snapshot, owner) if owner.state == "running" else None
        first_id = batch.first if batch else owner.instance_id
        key_prefix = f"{format_execute_id(owner.job_id, first_id, owner.number)}."
        if queue := next((queue for key, queue in self._unserved_queues.items() if key.startswith(key_prefix)), None):
            return Diagnosis(
                "no worker", SuggestedCommand("worker", queue=queue), f"no worker serves the queue {queue}"
            )
        if owner.state == "running" and (detail := self._describe_attempt_wait(owner, first_id)):
            return Diagnosis("running", None, detail)
        if owner.state == "queued" and self._capacity_analyzer is None:
            return Diagnosis(
                "no slot", None, "it waits for capacity; the limit cannot be named until the jobs file is fixed"
            )
        analyzer = self._capacity_analyzer
        if analyzer is None or not analyzer.is_waiting_for_capacity(owner):
            note = (
                f", in a batch of {batch.instances:,}: {batch.first} to {batch.last}"
                if batch and batch.instances > 1
                else ""
            )
            return Diagnosis("running", None, f"it is under way{note}")
        limit = analyzer.find_blocking_limit(owner)
        kind: CauseKind = "pool" if limit and limit.scope == "pool" and limit.cause == "full" else "no slot"
        detail = format_blocking_limit(limit)
        if limit is None or (candidate := analyzer.find_preemption_candidate(owner, limit, protected)) is None:
            return Diagnosis(kind, None, detail)
        detail += f"; wait, or free capacity by cancelling {candidate.job_id} {candidate.instance_id}"
        return Diagnosis(kind, SuggestedCommand("cancel", (candidate.job_id,), candidate.instance_id), detail)

    def _describe_attempt_wait(self, owner: Execution, first_id: str) -> str | None:
        reader = self._snapshot.reader
        for attempt in reader.read_instance_attempts(owner.job_id, owner.boundary):
            if attempt.state == "running":
                path = build_log_path(first_id, attempt)
                if pod_status := read_pod_status(self._project.logs_dir / path):
                    return f"step {attempt.step}: {pod_status}"
                local_processes = read_background_processes(self._project.logs_dir / path)
                remote_attempts = self._snapshot.session.remote_attempts
                if processes := local_processes or remote_attempts.get_background_processes(path):
                    return f"step {attempt.step} has exited, and waits for {processes}"
        return None

    def _find_detached_attempt(self, owner: Execution) -> Diagnosis | None:
        """The attempt may belong to `owner`, or to an execution that it replaced."""
        batch = build_batch_detail(self._snapshot, owner) if owner.state == "running" else None
        first_id = batch.first if batch else owner.instance_id
        if (location := self._detached_locations.get((owner.job_id, first_id))) is None:
            return None
        detail = (
            f"a step that was started in {location} may still be running. Its result is recorded when `serve` runs "
            "on that machine; abandon it only if its processes are gone"
        )
        return Diagnosis("detached", SuggestedCommand("abandon", (owner.job_id,), first_id), detail)

    @cached_property
    def _detached_locations(self) -> dict[tuple[str, str], str]:
        return {
            split_attempt_key(key): location
            for key, location in self._snapshot.session.detached_attempts.get_locations_by_key().items()
        }

    @cached_property
    def _unserved_queues(self) -> dict[str, str]:
        return self._snapshot.session.remote_attempts.find_unserved_queues()

    @cached_property
    def _has_scheduler(self) -> bool:
        return self._project.get_store().has_leader()

    @cached_property
    def _capacity_analyzer(self) -> CapacityAnalyzer | None:
        """It is None while the settings are invalid, because only a running scheduler has the last valid ones."""
        try:
            settings = self._project.get_settings()
        except InputError:
            return None
        return CapacityAnalyzer(self._snapshot, settings, self._project.get_store().is_service_running())
