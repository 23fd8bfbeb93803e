"""Submits a request and waits for it: as the scheduler if there is none, and otherwise by polling the store."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from tidegate.scheduler.executors.factory import check_broker
from tidegate.scheduler.model.dispatch_scope import DispatchScope
from tidegate.scheduler.model.outcome_counts import Tally
from tidegate.scheduler.model.records import Request, RequestSpec
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.runtime.event_loop import EventLoop
from tidegate.scheduler.store import Leadership, LeadershipLost
from tidegate.signals.errors import InputError
from tidegate.signals.escaping import escape_unprintable

OnProgress = Callable[[Request], None]

_REPORT_INTERVAL_SECONDS = 0.1
_ACCEPTANCE_TIMEOUT_SECONDS = 10.0
_HANDOVER_SECONDS = 5 * _REPORT_INTERVAL_SECONDS  # several polls of a command that waits for the leadership
_MIN_TERM_SECONDS = 1.0
_MAX_TERM_SECONDS = 60.0
_WAKEUPS_BEFORE_HANDOVER = 5  # a waiting command sends one for each poll
_MAX_IDLE_HANDOVERS = 4  # without progress, after which the command of the blocking run is assumed to have exited


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during the wait for a request. The message gives the request's state."""


def submit_request(
    project: Project, spec: RequestSpec, wait: bool, on_progress: OnProgress | None = None, others: Tally | None = None
) -> Request:
    """Store `spec`, and return the request once it is done or blocked or, without `wait`, once it is applied.

    `others` counts the executions of other requests and of schedules that ended while this process was the scheduler.
    """
    _validate_request_spec(project, spec)
    store = project.get_store(create=True)
    with closing(store.create_leadership()) as leadership:
        with store.open_write_transaction() as session:
            request = session.requests.insert_request(spec, time.time())
        monitor = _RequestMonitor(project, leadership, request, wait, on_progress)
        leadership.wake_leader()
        try:
            request = monitor.wait_for_request()
        except InputError as error:
            # This process could not become the scheduler. A request that was rejected here must not run later.
            with store.open_write_transaction() as session:
                session.requests.withdraw_request(monitor.request.id, escape_unprintable(str(error)))
            raise
        except KeyboardInterrupt:
            if not monitor.runs_steps or leadership.is_service_running():
                raise Interrupted(f"stopped waiting; request {monitor.request.id} continues") from None
            # A second Ctrl-C only ends the wait for the steps to stop.
            with suppress(Interrupted):
                submit_request(
                    project, RequestSpec("cancel", spec.actor, spec.spans, request=monitor.request.id), wait=True
                )
            raise Interrupted(f"cancelled the remainder of request {monitor.request.id}") from None
    if others is not None:
        others.ok, others.failed = monitor.others["ok"], monitor.others["failed"]
    if request.state == "refused":
        raise InputError(request.message)
    if not wait and request.lost < request.total:
        # Its progress at this point depends on timing, and must not determine the exit code.
        return replace(request, state="open", ok=0, unchanged=0, failed=0, lost=0)
    return request


def _validate_request_spec(project: Project, spec: RequestSpec) -> None:
    """Refuse, before `spec` is stored, files that differ from those of the store's owner."""
    store = project.get_store()
    project.state.verify_files()
    if store.exists and spec.action in ("pause", "unpause", "cancel"):
        with closing(store.create_leadership()) as leadership:
            if leadership.is_service_running():
                return  # the service applies it, and this process loads and runs nothing
    with project.read_ownership() as ownership:
        ownership.validate_command()


class _RequestMonitor:
    def __init__(
        self, project: Project, leadership: Leadership, request: Request, wait: bool, on_progress: OnProgress | None
    ) -> None:
        self.request = request
        self.runs_steps = wait and request.spec.action in ("rerun", "resume", "run")
        self.others: Counter[str] = Counter()  # by state
        self._project = project
        self._leadership = leadership
        self._wait = wait
        self._on_progress = on_progress or (lambda request: None)
        self._scope = DispatchScope(request.id) if self.runs_steps else None
        self._is_blocked_by_other_work = False
        self._is_handing_over = False
        self._idle_handover_counts: Counter[object] = Counter()  # by the scope's `blocking_steps`
        self._has_stopped_work = False  # as the scheduler, it has waited for all that it could stop
        self._is_broker_checked = False
        self._term_seconds = _MIN_TERM_SECONDS

    def wait_for_request(self) -> Request:
        started_at, poll_seconds = time.monotonic(), 0.002
        while True:
            if not self._leadership.is_service_running():
                self._try_to_lead()
            if self._is_handing_over:
                self._is_handing_over = False
                time.sleep(_HANDOVER_SECONDS)
                # Workers also wake the leader, so back off if no command has taken over.
                backoff = min(2 * self._term_seconds, _MAX_TERM_SECONDS)
                self._term_seconds = _MIN_TERM_SECONDS if self._leadership.has_leader() else backoff
            if self._is_blocked_by_other_work:
                # The stored request stays open, since any scheduler that dispatches the other work completes it.
                return replace(self.request, state="blocked")
            with self._project.get_store().open_read_transaction() as session:
                reader = session.reader
                self.request = reader.refresh_request(self.request)
                is_stopping = self._stops_work and reader.is_stopping(span.job for span in self.request.spec.spans)
            self._on_progress(self.request)
            if self._is_finished() and not is_stopping:
                return self.request
            if not self._wait and time.monotonic() - started_at > _ACCEPTANCE_TIMEOUT_SECONDS:
                return self.request  # it is stored, and the scheduler applies it later
            time.sleep(poll_seconds)
            poll_seconds = min(poll_seconds * 1.5, _REPORT_INTERVAL_SECONDS)

    @property
    def _stops_work(self) -> bool:
        return self._wait and not (self.runs_steps or self._has_stopped_work)

    def _is_finished(self) -> bool:
        return self.request.state != "pending" and not (self._wait and self.request.state == "open")

    def _try_to_lead(self) -> None:
        if self.runs_steps and not self._is_broker_checked:
            check_broker(self._project.get_settings())
            self._is_broker_checked = True
        event_loop = EventLoop(
            self._project, self._leadership, serving=False, dispatching=self.runs_steps, scope=self._scope
        )
        with _handle_interrupt_between_iterations(event_loop):
            if event_loop.acquire_leadership():
                with closing(event_loop), suppress(LeadershipLost):
                    self._run_event_loop(event_loop)
            elif self.runs_steps:
                self._leadership.wake_leader()  # tells the leading command that this one is waiting

    def _run_event_loop(self, event_loop: EventLoop) -> None:
        engine = event_loop.engine
        # Only valid settings say where a step runs, and which variables it must not inherit.
        engine.starts_cleanup = self._project.get_definitions().settings is not None
        if self.runs_steps:
            event_loop.prepare_runners(1)
        with self._project.get_store().open_read_transaction() as session:
            self.request = session.reader.refresh_request(self.request)
        reported_at, led_since = 0.0, time.monotonic()
        while not event_loop.interrupted:
            changes = event_loop.run_iteration(_REPORT_INTERVAL_SECONDS)
            self.request = changes.requests.get(self.request.id, self.request)
            for execution in changes.executions.values():
                if execution.request != self.request.id and execution.ended_at is not None:
                    self.others[execution.state] += 1
            if self._scope is None:
                if self._is_finished() and not (self._wait and engine.has_pending_cleanup):
                    self._has_stopped_work = True
                    return
            elif self._scope.is_idle and self.request.state != "pending":
                if self._is_finished():
                    return
                # Only its own command starts the next step of a run that holds a limit, so let that command lead.
                self._idle_handover_counts[steps := self._scope.blocking_steps] += 1
                if steps and self._idle_handover_counts[steps] <= _MAX_IDLE_HANDOVERS:
                    self._is_handing_over, event_loop.alert_timeout_seconds = True, 0.0
                else:
                    self._is_blocked_by_other_work = True
                return
            elif self._should_hand_over(event_loop, time.monotonic() - led_since):
                self._is_handing_over, self._scope.has_deferred_request = True, False
                event_loop.alert_timeout_seconds = 0.0
                return
            if abs(engine.now - reported_at) >= _REPORT_INTERVAL_SECONDS:
                reported_at = engine.now
                self._on_progress(self.request)
                if self._leadership.is_service_running():
                    event_loop.alert_timeout_seconds = 0.0
                    return

    def _should_hand_over(self, event_loop: EventLoop, led_seconds: float) -> bool:
        """Return whether to release the leadership to another command, whose request this one does not dispatch.

        That command may be a step of this request, which would otherwise deadlock.
        """
        return (
            led_seconds >= self._term_seconds
            and event_loop.empty_wakeup_count >= _WAKEUPS_BEFORE_HANDOVER
            and bool(self._scope and self._scope.has_deferred_request)
            and not (event_loop.engine.has_pending_condition_checks or self._is_finished())
        )


@contextmanager
def _handle_interrupt_between_iterations(event_loop: EventLoop) -> Iterator[None]:
    """An exception in the middle of an iteration could leave a started attempt untracked."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, lambda *_: event_loop.request_interrupt())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if event_loop.interrupted:
        raise KeyboardInterrupt
