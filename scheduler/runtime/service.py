"""`serve`: acquire the leadership whenever possible, and run the event loop and its timers."""

import logging
import os
import threading
import time
from contextlib import closing
from functools import partial

from tidegate.scheduler.executors.celery.executor import WORKERS_LOCATION
from tidegate.scheduler.executors.factory import check_broker
from tidegate.scheduler.model.changes import ChangeSet
from tidegate.scheduler.model.formatting import format_count
from tidegate.scheduler.model.health_problems import clear_problem, report_problem
from tidegate.scheduler.model.kubernetes import parse_cluster_location
from tidegate.scheduler.model.outcome_counts import Tally
from tidegate.scheduler.operations.detached_results import POLL_SECONDS
from tidegate.scheduler.operations.maintenance import prune_history
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.state_directory import STATE_DIRECTORY_VARIABLE, StateLostError
from tidegate.scheduler.runtime.clock_health import ClockErrorReporter
from tidegate.scheduler.runtime.deadline_monitor import MIN_PAUSE_SECONDS, DeadlineMonitor
from tidegate.scheduler.runtime.definition_source import DefinitionSource
from tidegate.scheduler.runtime.detached_collector import DetachedCollector, count_unreachable_attempts
from tidegate.scheduler.runtime.event_logger import EventLogger
from tidegate.scheduler.runtime.event_loop import EventLoop
from tidegate.scheduler.runtime.file_watcher import FileWatcher
from tidegate.scheduler.runtime.late_data_monitor import LATE_DATA_POLL_SECONDS, LateDataMonitor
from tidegate.scheduler.runtime.missing_history_warning import describe_missing_history
from tidegate.scheduler.runtime.state_loss import wait_for_state
from tidegate.scheduler.runtime.timers import ClockJumpLogger, Timers
from tidegate.scheduler.store import Leadership, LeadershipLost, StoreError
from tidegate.signals.errors import TidegateError

log = logging.getLogger("tidegate")

HEARTBEAT_SECONDS = 1.0  # the maximum by which a lost wake-up, a clock jump or a suspended machine delays any work
_WATCHDOG_SECONDS = 1.25  # a heartbeat is overdue
_STANDBY_RETRY_SECONDS = 0.1
_FILE_POLL_SECONDS = 0.25
_RETENTION_SECONDS = 3600.0


class Service:
    def __init__(self, project: Project, once: bool = False, drain: bool = False, take_ownership: bool = False) -> None:
        """With `once`, run the due instances and exit. With `drain`, the first `stop` waits for running steps."""
        self.project = project
        self.alive_at = time.monotonic()  # of its last heartbeat, or its last attempt to become the leader
        self._once = once
        self._definition_source = DefinitionSource(project, serving=True, take_ownership=take_ownership)
        project.accepts_other_project = take_ownership
        self._event_logger = EventLogger()
        self._clock_error_reporter = ClockErrorReporter()
        self._is_stopping = False
        self._drains_on_stop = drain
        self._is_drain_requested = False
        self._awaited_attempt_count = 0
        self._event_loop: EventLoop | None = None

    def open_store(self) -> None:
        """Raise InputError, before anything changes, if this service may not use the state directory or the store."""
        project = self.project
        check_broker(project.get_settings())
        project.build_pairing().validate_survives_deployment()
        self._definition_source.validate_service()
        project.get_store(create=True)
        if os.environ.get(STATE_DIRECTORY_VARIABLE):
            project.state.record_link(project.path)

    def run(self) -> Tally:
        """Lead or stand by until `stop`, and return the counts of the finished executions."""
        self.open_store()
        with (
            closing(self.project.get_store(create=True).create_leadership()) as leadership,
            closing(DetachedCollector(self.project)) as collector,
            closing(Timers()) as timers,  # each term of leadership has its own, too
        ):
            if not self.project.get_store().is_inside(self.project.state_dir):
                timers.add_periodic_task(POLL_SECONDS, collector.poll_locations)
            if self._once and leadership.is_service_running():
                log.info("a service is already running, and fires what is due")
                return self._event_logger.outcome_counts
            leadership.register_service()
            is_standby = False
            while not self._is_stopping:
                self.alive_at = time.monotonic()
                try:
                    if self._run_leadership_term(leadership):
                        break
                    if self._is_drain_requested:
                        break
                    if not is_standby:
                        log.info("another scheduler is active; standing by")
                    is_standby = True
                    clear_problem("database")
                except StateLostError as error:
                    if self._once:
                        raise
                    leadership.close()
                    wait_for_state(self.project, error, lambda: self._is_stopping or self._is_drain_requested)
                    if self._is_stopping or self._is_drain_requested:
                        break
                    leadership.register_service()
                except (LeadershipLost, StoreError) as error:
                    if self._once:
                        raise
                    log.error("%s", error)
                    if self._is_drain_requested and not self._awaited_attempt_count:
                        break
                    cause = "cannot be used" if isinstance(error, StoreError) else "lease was lost"
                    report_problem("database", f"the database {cause}; the log of `serve` has the error")
                    time.sleep(HEARTBEAT_SECONDS)
                time.sleep(_STANDBY_RETRY_SECONDS)
        return self._event_logger.outcome_counts

    def stop(self) -> None:
        """End `run`, from any thread or a signal handler. Running steps continue, for the next scheduler to adopt."""
        if self._drains_on_stop and not self._is_drain_requested:
            self._is_drain_requested = True
            if event_loop := self._event_loop:
                event_loop.wake()
            return
        self._is_stopping = True
        if event_loop := self._event_loop:
            event_loop.alert_timeout_seconds = 0.5
            event_loop.request_interrupt()

    def _run_leadership_term(self, leadership: Leadership) -> bool:
        """Return whether it acquired the leadership."""
        self.project.state.verify_files()
        self._definition_source.observe_files()
        event_loop = self._event_loop = EventLoop(
            self.project, leadership, serving=True, definition_source=self._definition_source
        )
        if not event_loop.acquire_leadership():
            return False
        with (
            closing(event_loop),
            closing(self._clock_error_reporter),
            closing(Timers()) as timers,
            self.project.get_store().translate_errors(),
        ):
            timers.add_periodic(HEARTBEAT_SECONDS, event_loop.alert_sender.wake)
            if self._once:
                self._run_until_drained(event_loop)
                self._apply_retention(event_loop)
            else:
                with closing(DeadlineMonitor(event_loop)) as deadline_monitor:
                    self._run_until_stopped(event_loop, timers, deadline_monitor)
        return True

    def _run_until_drained(self, event_loop: EventLoop) -> None:
        engine, late_data_monitor = event_loop.engine, LateDataMonitor(event_loop)
        while self._should_continue(event_loop):
            self._log_iteration(event_loop, changes := event_loop.run_iteration(HEARTBEAT_SECONDS))
            late_data_monitor.handle_changes(changes)
            is_idle = engine.is_drained or (not changes.executions and self._only_unreachable_attempts_run(event_loop))
            if is_idle and not engine.has_imminent_wait_timeout() and not late_data_monitor.submit_due_requests():
                break
        self._event_logger.outcome_counts.blocked = engine.count_open_executions()

    def _run_until_stopped(self, event_loop: EventLoop, timers: Timers, deadline_monitor: DeadlineMonitor) -> None:
        heartbeat = threading.Event()

        def send_heartbeat() -> None:
            heartbeat.set()
            event_loop.post_schedule_tick()
            event_loop.notify_pending_requests()

        timers.add_periodic(HEARTBEAT_SECONDS, send_heartbeat)
        timers.add_periodic(HEARTBEAT_SECONDS, ClockJumpLogger().check_clock)
        timers.add_periodic_task(_FILE_POLL_SECONDS, FileWatcher(self.project, event_loop.request_reload).poll_files)
        timers.add_periodic_task(_RETENTION_SECONDS, partial(self._apply_retention, event_loop))
        timers.add_periodic_task(MIN_PAUSE_SECONDS, deadline_monitor.refresh_forecast)
        late_data_monitor = LateDataMonitor(event_loop)
        timers.add_periodic_task(LATE_DATA_POLL_SECONDS, late_data_monitor.poll_due_requests)
        set_wakeup = partial(timers.set_wakeup, callback=event_loop.wake)
        while self._should_continue(event_loop):
            changes = event_loop.run_iteration(_WATCHDOG_SECONDS, set_wakeup)
            clear_problem("database")
            self._log_iteration(event_loop, changes)
            deadline_monitor.handle_changes(changes)
            late_data_monitor.handle_changes(changes)
            if changes.loaded:
                jobs = event_loop.engine.jobs.values()
                timelines = (job.timeline for job in jobs if job.record.cursor is not None and not job.record.removed)
                timers.set_timelines(timelines, event_loop.post_schedule_tick)
            if heartbeat.is_set():
                heartbeat.clear()
                self.alive_at = time.monotonic()
                event_loop.prepare_runners_for_fires()
            elif time.monotonic() - self.alive_at >= _WATCHDOG_SECONDS:
                timers.recheck_clock()

    def _should_continue(self, event_loop: EventLoop) -> bool:
        """Return whether to run another iteration. During a drain, results are committed and no attempt starts."""
        if self._drains_on_stop and not self._is_stopping:
            # Attempts on workers or in a cluster do not depend on this process.
            locations = (start.attempt.location or "" for start in event_loop.engine.running_attempts.values())
            attempt_count = sum(name != WORKERS_LOCATION and not parse_cluster_location(name) for name in locations)
            self._awaited_attempt_count = attempt_count
            if self._is_drain_requested and (not attempt_count or self._only_unreachable_attempts_run(event_loop)):
                self.stop()
            elif self._is_drain_requested and event_loop.engine.dispatching:
                event_loop.engine.dispatching = False
                log.info(
                    "waiting for %s; a second signal exits at once", format_count(attempt_count, "running attempt")
                )
        return not self._is_stopping

    def _only_unreachable_attempts_run(self, event_loop: EventLoop) -> bool:
        engine = event_loop.engine
        if (
            not engine.running_attempts
            or engine.has_pending_expansions
            or engine.has_pending_condition_checks
            or any(key not in event_loop.adopted_keys for key in engine.running_attempts)
        ):
            return False
        return len(engine.running_attempts) == count_unreachable_attempts(self.project)

    def _log_iteration(self, event_loop: EventLoop, changes: ChangeSet) -> None:
        self._event_logger.log_changes(event_loop.engine, changes)
        self._clock_error_reporter.update(event_loop.engine)
        if changes.loaded:
            self._event_logger.log_definitions_load(event_loop.engine, self.project.get_definitions())
        if changes.schedules_begun:
            for line in describe_missing_history(
                event_loop.engine, changes.schedules_begun, self.project.format_command
            ):
                log.warning("%s", line)

    def _apply_retention(self, event_loop: EventLoop) -> None:
        if (retention := event_loop.engine.settings.retention) is not None:
            try:
                prune_history(self.project, time.time() - retention, actor="retention")
            except (TidegateError, OSError) as error:
                log.error("retention could not be applied: %s", error)
