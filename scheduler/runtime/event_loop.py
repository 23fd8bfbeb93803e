"""The event loop: collect events, pass them to the engine, commit once, and only then perform the actions."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing

from tidegate.scheduler.engine.engine import Engine
from tidegate.scheduler.executors.attempt_spec import build_attempt_spec
from tidegate.scheduler.executors.celery.executor import WORKERS_LOCATION
from tidegate.scheduler.executors.factory import open_router
from tidegate.scheduler.executors.router import ExecutorRouter
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec, ExecutorChanges
from tidegate.scheduler.model.changes import ChangeSet, CheckCondition, StartAttempt
from tidegate.scheduler.model.definitions import Definitions, Settings
from tidegate.scheduler.model.dispatch_scope import DispatchScope
from tidegate.scheduler.model.events import (
    ConditionResult,
    DefinitionsLoaded,
    Event,
    ExecutorLocationChanged,
    ScheduleTick,
)
from tidegate.scheduler.model.health_problems import clear_problem, report_problem
from tidegate.scheduler.model.records import Rename, Request
from tidegate.scheduler.model.secrets import list_source_variables
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.runtime.alert_sender import AlertSender
from tidegate.scheduler.runtime.condition_poller import ConditionPoller
from tidegate.scheduler.runtime.definition_source import DefinitionSource
from tidegate.scheduler.runtime.git_commit import GitCommitReader
from tidegate.scheduler.runtime.log_relocation import move_logs
from tidegate.scheduler.store import Leadership, StoreError
from tidegate.signals.errors import InputError
from tidegate.signals.escaping import escape_unprintable

log = logging.getLogger("tidegate")

_COMMIT_RETRY_SECONDS = 0.5
_PREPARE_AHEAD_SECONDS = 3.0


class EventLoop:
    """One term of leadership: `acquire_leadership`, then `run_iteration` repeatedly, then `close`.

    After an exception its state is invalid. Close it; the next one recovers from the store.
    """

    engine: Engine
    adopted_keys: set[str]  # of the attempts that were running at the takeover
    _definitions: Definitions

    def __init__(
        self,
        project: Project,
        leadership: Leadership,
        serving: bool,
        dispatching: bool = True,
        scope: DispatchScope | None = None,
        definition_source: DefinitionSource | None = None,
    ) -> None:
        self.project = project
        self._state_directory = project.state
        self.interrupted = False  # a stop was requested, so a failed commit is no longer retried
        self.alert_timeout_seconds = 10.0
        self.empty_wakeup_count = 0  # wake-ups that came with no pending request
        self._leadership = leadership
        self._serving = serving
        self._definition_source = definition_source or DefinitionSource(project, serving)
        self._git_commit_reader = GitCommitReader(project.directory)
        self._dispatching = dispatching
        self._scope = scope
        self._resources = ExitStack()
        self._router: ExecutorRouter | None = None
        self._inbox: deque[Event] = deque()
        self._is_reload_requested = False
        self._is_first_iteration = True
        self._has_pending_requests = True
        self._spec_failures: list[AttemptResult] = []
        self._hidden_variables = ""  # see `HIDDEN_VARIABLES`

    def acquire_leadership(self) -> bool:
        """Try once to become the leader and adopt the unfinished work. Return whether that succeeded."""
        if not self._leadership.acquire(self.notify_pending_requests, self.wake):
            return False
        try:
            self._resources.callback(self._leadership.release)
            self._recover_state()
        except BaseException:
            self.close()
            raise
        return True

    def run_iteration(self, timeout: float, set_wakeup: Callable[[float], None] | None = None) -> ChangeSet:
        """Wait up to `timeout` seconds for events, handle them, and return the committed changes.

        The engine's next timer is passed to `set_wakeup`, which must then `wake` this loop, or else shortens the wait.
        """
        assert self._router is not None
        engine = self.engine
        if self._spec_failures or self._has_pending_requests:
            timeout = 0.0
        elif (due_at := engine.get_next_iteration_time()) is not None and (delay := due_at - time.time()) < timeout:
            if set_wakeup and delay > 0:
                set_wakeup(due_at)
            else:
                timeout = max(0.0, delay)
        # Requests come before the first poll, which may start an adopted attempt that one of them stops.
        results = [] if self._is_first_iteration else self._router.poll(timeout)
        self._is_first_iteration = False
        self._state_directory.verify_files()

        for result in results:
            if result.message:
                result.message = escape_unprintable(result.message)
        events: list[Event] = [*reversed(self._spec_failures), *results]
        self._spec_failures.clear()
        while self._inbox:
            events.append(self._inbox.popleft())
        requests = self._read_pending_requests() if self._has_pending_requests else []
        if requests or self._is_reload_requested:  # the author of a request expects the current files
            events += self._reload_definitions()
            events += requests
        changes = engine.handle_events(events, time.time())
        self._git_commit_reader.record_commit(changes.executions.values(), engine.now)

        if changes.renames or changes.moved_logs:
            move_logs(self.project.logs_dir, engine, changes)
        specs = []
        if changes.starts:
            starts = [(start, spec) for start in changes.starts if (spec := self._try_build_attempt_spec(start))]
            self._router.assign_locations(specs := [spec for _, spec in starts])
            for start, spec in starts:
                start.attempt.location = spec.location
        self._commit(changes, self._router.stage_changes(specs, results))
        for warning in changes.warnings:
            log.warning("%s", warning)
        if changes.renames:
            self._restart_engine(changes.renames)
        elif engine.has_postponed_renames and changes.loaded:
            self._has_pending_requests = True  # the engine accepts none before it has tried to store a rename

        self._router.acknowledge_results(results)
        if specs:
            self._router.start(specs)
        for key in changes.stops:
            self._router.stop(key)
        for check in changes.condition_checks if self._dispatching else ():
            self._condition_poller.start(check)
        if changes.alerts:
            self.alert_sender.wake()
        return changes

    def post_event(self, *events: Event) -> None:
        """Queue `events` for the same iteration. Safe from any thread."""
        self._inbox.extend(events)
        self.wake()

    def post_schedule_tick(self) -> None:
        """Make the engine check its schedules. Safe from any thread."""
        self.post_event(ScheduleTick())

    def notify_pending_requests(self) -> None:
        """Read the pending requests in the next iteration. Safe from any thread."""
        self._has_pending_requests = True
        self.wake()

    def wake(self) -> None:
        """End the current or next wait. Safe from any thread and from a signal handler."""
        if self._router:
            self._router.wake()

    def request_interrupt(self) -> None:
        """Set `interrupted` and end the current wait. Safe from any thread and from a signal handler."""
        self.interrupted = True
        self.wake()

    def request_reload(self) -> None:
        """Load the jobs files in the next iteration. Safe from any thread."""
        self._is_reload_requested = True
        self.wake()

    def prepare_runners(self, count: int) -> None:
        """Spawn runners for `count` attempts in advance."""
        assert self._router is not None
        self._router.prepare_runners(count, self._hidden_variables)

    def prepare_runners_for_fires(self) -> None:
        """Spawn runners for the fires of the next few seconds."""
        until, next_fires = self.engine.now + _PREPARE_AHEAD_SECONDS, self.engine.get_next_fires()
        if next_fires and next_fires[0][0] <= until:
            fire_count = sum(fires_at <= until for fires_at, _ in next_fires)
            self.prepare_runners(len(self.engine.running_attempts) + fire_count)

    def close(self) -> None:
        """Release the leadership and all resources. Running attempts continue."""
        self._resources.close()

    def _recover_state(self) -> None:
        project, resources = self.project, self._resources
        store = self._store = project.get_store(create=True)
        self._state_directory.verify_files()
        self._definitions = project.get_definitions()
        try:
            settings = project.get_settings()
        except InputError:
            if self._dispatching:
                raise
            settings = Settings(slots=1)  # a cancel or a pause must work even while the jobs file is broken
        self._hidden_variables = " ".join(list_source_variables(settings.secrets))
        definitions = self._definition_source.select_definitions(self._definitions, self._leadership, is_reload=False)
        self.alert_sender = AlertSender(store, project, polls_store=not self._serving)
        resources.callback(lambda: self.alert_sender.close(self.alert_timeout_seconds))
        self._condition_poller = ConditionPoller(project, self._post_condition_result)
        resources.callback(self._condition_poller.close)
        if store.is_postgres:
            with store.open_write_transaction() as session:
                session.identity.reset_location_if_restored()
        router = open_router(
            store,
            self._leadership,
            settings,
            project.path,
            project.state_dir,
            project.state.location,
            lambda: self.engine.settings,
        )
        resources.callback(router.close)

        with store.translate_errors():
            self._writer = resources.enter_context(closing(store.create_writer(self._leadership)))
            self._reader = self._writer.create_reader()
            snapshot = self._reader.read_recovery_snapshot()
            self.engine = Engine(snapshot, self._reader, definitions, settings, time.time(), self._serving, self._scope)
        self.engine.dispatching = self._dispatching
        if self.engine.running_attempts and not self._serving:
            self._reject_if_running_elsewhere(snapshot.metadata.executor_location)

        running = self.engine.running_attempts
        self.adopted_keys = set(running)
        specs = [spec for start in running.values() if (spec := self._try_build_attempt_spec(start))]
        router.adopt_attempts(specs, is_restored=not snapshot.metadata.executor_location)
        relocated = {spec.key: spec.location for spec in specs if spec.location != running[spec.key].attempt.location}
        location = WORKERS_LOCATION if settings.broker else project.state.location
        self._inbox.append(ExecutorLocationChanged(location, relocated))
        self._router = router

    def _reject_if_running_elsewhere(self, last_location: str) -> None:
        """A command must not lead while it cannot collect a running attempt, since it could wait indefinitely."""
        project = self.project
        with self._store.open_read_transaction() as session:
            locations = set(session.detached_attempts.get_locations_by_key().values())
        if self._store.is_postgres:
            locations.add(last_location)
        if locations := locations - {"", WORKERS_LOCATION, project.state.location}:
            raise InputError(
                f"steps that were started in {', '.join(sorted(locations))} may still be running, and cannot be "
                f"followed from here. Start `tidegate serve` there. If that machine is gone, run "
                f"`{project.format_command('serve', '--once')}` here, and then "
                f"`{project.format_command('abandon', '--all')}`"
            )

    def _restart_engine(self, renames: list[Rename]) -> None:
        for rename in renames:
            log.info("moved the history of %s to %s", rename.old_name, rename.new_name)
        with self._store.translate_errors():
            self._reader = self._writer.create_reader()
            self.engine.restart(self._reader.read_recovery_snapshot(), self._reader)
        self._is_first_iteration = self._has_pending_requests = True

    def _read_pending_requests(self) -> list[Request]:
        self._has_pending_requests = False
        with self._store.translate_errors():
            requests = self._reader.read_pending_requests()
        self.empty_wakeup_count += not requests
        return requests

    def _reload_definitions(self) -> list[Event]:
        self._is_reload_requested = False
        definitions = self.project.get_definitions()
        if definitions is self._definitions:
            return []
        self._definitions = definitions
        if definitions.settings:
            self._hidden_variables = " ".join(list_source_variables(definitions.settings.secrets))
        return [
            DefinitionsLoaded(self._definition_source.select_definitions(definitions, self._leadership, is_reload=True))
        ]

    def _commit(self, changes: ChangeSet, executor_changes: ExecutorChanges) -> None:
        is_reported = False
        while True:
            try:
                self._writer.commit(changes, executor_changes)
                break
            except StoreError as error:
                if self.interrupted:
                    raise
                if not is_reported:
                    log.error("%s. Nothing starts until it can be written; running steps keep their results", error)
                    report_problem("database", "commits to the database fail; the log of `serve` has the error")
                is_reported = True
                time.sleep(_COMMIT_RETRY_SECONDS)
        if is_reported:
            log.info("the database can be written again")
            clear_problem("database")

    def _try_build_attempt_spec(self, start: StartAttempt) -> AttemptSpec | None:
        try:
            return build_attempt_spec(start, self._hidden_variables)
        except InputError as error:
            self._spec_failures.append(
                AttemptResult(start.key, "failed", time.time(), message=escape_unprintable(f"env: {error}"))
            )
            return None

    def _post_condition_result(self, check: CheckCondition, ready: bool) -> None:
        self.post_event(ConditionResult(check, ready))
