"""Writes the service's log: one line for each event, but none for each successful instance of a backfill."""

import logging

from tidegate.scheduler.engine.view import EngineView
from tidegate.scheduler.model.changes import ChangeSet
from tidegate.scheduler.model.definitions import Definitions
from tidegate.scheduler.model.outcome_counts import Tally
from tidegate.scheduler.model.records import Execution
from tidegate.signals.time.durations import format_duration

log = logging.getLogger("tidegate")

_MAX_PROBLEMS_LOGGED = 20
_MAX_LINES_PER_FLUSH = 1000
_MAX_FLUSH_DELAY_SECONDS = 1.5


class EventLogger:
    def __init__(self) -> None:
        self.outcome_counts = Tally()
        self._unlogged_executions: list[Execution] = []
        self._flushed_at = 0.0
        self._initial_endpoints: tuple[str | None, ...] | None = None

    def log_changes(self, engine: EngineView, changes: ChangeSet) -> None:
        """Count and log the executions and requests that ended in `changes`."""
        outcome_counts, ended = self.outcome_counts, self._unlogged_executions
        for execution in changes.executions.values():
            if execution.ended_at is not None:
                if execution.state == "ok":
                    outcome_counts.ok += 1
                elif execution.state in ("failed", "cancelled"):
                    outcome_counts.failed += 1
                elif execution.state not in ("skipped", "unchanged"):
                    outcome_counts.superseded += 1
                if execution.request is None or execution.state == "failed":
                    ended.append(execution)
        if not ended:
            self._flushed_at = engine.now
        # A log line costs a third of an instance's overhead, so logging is deferred until a burst has started.
        elif (
            engine.active_count <= len(engine.running_attempts)
            or abs(engine.now - self._flushed_at) >= _MAX_FLUSH_DELAY_SECONDS
        ):
            self._flushed_at = engine.now
            _log_ended_executions(ended)
            ended.clear()
        for request in changes.requests.values():
            if request.state != "open":
                counts = f"{request.ok} of {request.total} OK" if request.number else request.message or "applied"
                counts += f", {request.unchanged} unchanged" if request.unchanged else ""
                subject = f"{request.spec.action} by {request.spec.actor}"
                log.info("request %d (%s) is %s: %s", request.id, subject, request.state, counts)

    def log_definitions_load(self, engine: EngineView, definitions: Definitions) -> None:
        """Log the problems in `definitions`, and the number of scheduled jobs."""
        for problem in definitions.problems[:_MAX_PROBLEMS_LOGGED]:
            level = logging.ERROR if problem.severity == "error" else logging.WARNING
            fix = f"\n  fix: {problem.fix}" if problem.fix else ""
            log.log(level, "%s:%d: %s%s", problem.file, problem.line, problem.message, fix)
        endpoints = engine.settings.database, engine.settings.broker, engine.settings.state_directory
        self._initial_endpoints = self._initial_endpoints or endpoints
        if endpoints != self._initial_endpoints:
            log.error(
                "`database`, `broker` or `state_directory` has changed; this service uses the old value until it "
                "is restarted"
            )
        job_count = sum(not job.record.removed for job in engine.jobs.values())
        error_note = "; what is invalid keeps its last valid definition" if definitions.errors else ""
        log.info(
            "scheduling %d job%s on %d slots%s", job_count, "s" * (job_count != 1), engine.settings.slots, error_note
        )


def _log_ended_executions(executions: list[Execution]) -> None:
    for execution in executions[:_MAX_LINES_PER_FLUSH]:
        started_at, ended_at = execution.started_at, execution.ended_at
        duration_note = f" in {format_duration(max(0.0, ended_at - started_at))}" if started_at and ended_at else ""
        reason = execution.reason or ""
        # The reason of a superseded execution already names its state: "discarded by ...".
        outcome = reason if reason and (execution.beaten_by or execution.state == "cancelled") else execution.state
        detail = f": {reason}" if reason and outcome != reason else ""
        level = logging.ERROR if execution.state == "failed" else logging.INFO
        log.log(level, "%s %s %s%s%s", execution.job_id, execution.instance_id, outcome, duration_note, detail)
    if len(executions) > _MAX_LINES_PER_FLUSH:
        log.info("and %d more ended", len(executions) - _MAX_LINES_PER_FLUSH)
