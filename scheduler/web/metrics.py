"""Prometheus metrics. All are gauges that each scrape reads from the store, so every scheduler reports the same."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tidegate.scheduler.queries.job_history import count_recent_outcomes, get_latest_ok_boundaries
from tidegate.scheduler.queries.missed_deadlines import find_missed_deadlines
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.scheduler.web.app_context import AppContext
from tidegate.signals.time.wall_time import DAY

_STATES = ("waiting", "queued", "running", "failed", "cancelled", "skipped", "stale")


class Metrics(Collector):
    def __init__(self, context: AppContext) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        """Yield every gauge, from one snapshot."""
        with self._context.project.open_snapshot() as snapshot:
            unresolved = UnresolvedInstances(snapshot)
            heartbeat_age = time.monotonic() - self._context.alive_at
            yield _build_gauge(
                "heartbeat_age_seconds", "Since this scheduler's last iteration.", (), {(): heartbeat_age}
            )
            yield _build_gauge(
                "definition_errors", "Errors in the jobs files.", (), {(): len(snapshot.definitions.errors)}
            )
            yield from _collect_work_metrics(unresolved)
            yield from _collect_lateness_metrics(unresolved)
            yield from _collect_outcome_metrics(unresolved)


def _collect_work_metrics(unresolved: UnresolvedInstances) -> Iterator[Metric]:
    snapshot, totals = unresolved.snapshot, unresolved.count_all_states()
    if snapshot.definitions.settings:
        yield _build_gauge("slots", "How many attempts may run at once.", (), {(): snapshot.definitions.settings.slots})
    yield _build_gauge("queue_depth", "Instances that are ready, and wait for a slot.", (), {(): totals["queued"]})
    yield _build_gauge(
        "instances",
        "Instances that are not OK, or are stale.",
        ("state",),
        {(state,): totals[state] for state in _STATES},
    )
    by_job = {(job, state): count for job in unresolved.states for state, count in unresolved.count_states(job).items()}
    yield _build_gauge("job_instances", "The same by job, where there are any.", ("job_id", "state"), by_job)
    paused = {(job,): 1 for job, record in snapshot.jobs.items() if record.paused}
    yield _build_gauge("job_paused", "1 for each paused job.", ("job_id",), paused)
    waits: dict[tuple[str, ...], float] = {}
    for execution in unresolved.open:
        if execution.started_at is None:
            key = execution.job_id, execution.state
            waits[key] = max(waits.get(key, 0), snapshot.now - execution.requested_at)
    yield _build_gauge("oldest_wait_seconds", "The age of the oldest unstarted execution.", ("job_id", "state"), waits)


def _collect_lateness_metrics(unresolved: UnresolvedInstances) -> Iterator[Metric]:
    snapshot, lateness = unresolved.snapshot, {}
    for job, boundary in get_latest_ok_boundaries(snapshot).items():
        definition, next_instance = snapshot.get_job(job), snapshot.get_timeline(job).find_after(boundary)
        if not snapshot.jobs[job].removed and definition.is_active_at(next_instance.boundary):
            lateness[job,] = max(0.0, snapshot.now - next_instance.fires_at)
    yield _build_gauge(
        "lateness_seconds", "How long the instance after the latest OK one has been due.", ("job_id",), lateness
    )
    max_overdue_seconds = {(miss.job,): miss.seconds for miss in reversed(find_missed_deadlines(unresolved))}
    yield _build_gauge(
        "past_deadline_seconds",
        "How far an unfinished scheduled run is past its deadline.",
        ("job_id",),
        max_overdue_seconds,
    )


def _collect_outcome_metrics(unresolved: UnresolvedInstances) -> Iterator[Metric]:
    rows = count_recent_outcomes(unresolved.snapshot, DAY)
    scope = "among the windows that ended in the last 24 hours"
    outcomes = {(row.job, row.state): row.executions for row in rows}
    yield _build_gauge("recent_outcomes", f"Finished executions, {scope}.", ("job_id", "state"), outcomes)
    ok_rows = [row for row in rows if row.state == "ok" and row.longest_run is not None]
    waits = {(row.job,): row.longest_wait for row in ok_rows}
    yield _build_gauge(
        "recent_wait_seconds", f"The longest from request to start of an OK run, {scope}.", ("job_id",), waits
    )
    runs = {(row.job,): row.longest_run for row in ok_rows}
    yield _build_gauge("recent_run_seconds", f"The longest OK run, {scope}.", ("job_id",), runs)


def _build_gauge(name: str, description: str, labels: tuple[str, ...], values: Mapping[Any, Any]) -> Metric:
    family = GaugeMetricFamily(f"tidegate_{name}", description, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
