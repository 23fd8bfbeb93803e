"""One lease of a worker, from its registration until it is released or lost."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec import Struct

from tidegate.scheduler.executors.celery.claimed_attempt import ClaimedAttempt
from tidegate.scheduler.executors.celery.consumer import MessageConsumer
from tidegate.scheduler.executors.celery.restore_detector import RestoreDetector
from tidegate.scheduler.executors.celery.worker_lease import WorkerLease
from tidegate.scheduler.executors.local.executor import LocalExecutor
from tidegate.scheduler.executors.local.runner.wire import BACKGROUND_SUFFIX
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec
from tidegate.scheduler.store import Session, Store, StoreError
from tidegate.signals.escaping import escape_unprintable

log = logging.getLogger("tidegate")

_SYNC_INTERVAL_SECONDS = 0.2
_COALESCING_SECONDS = 0.002


class WorkerOptions(Struct, frozen=True):
    queues: Sequence[str]
    concurrency: int
    lease: float


class WorkerSession:
    """Uses one thread for the database and another for the runners, so a hung database delays no step timeout."""

    def __init__(
        self,
        store: Store,
        worker_id: str,
        options: WorkerOptions,
        jobs_file: Path,
        directory: Path,
        consumer: MessageConsumer,
    ) -> None:
        self._store, self._worker_id, self._options, self._consumer = store, worker_id, options, consumer
        self._logs_directory = directory / "logs"
        self._lease = WorkerLease(directory, worker_id, options.lease)
        self._executor = LocalExecutor(jobs_file.parent, directory, options.concurrency, self._lease.file, jobs_file)
        self._claimed: dict[str, ClaimedAttempt] = {}
        self._pending_actions: deque[Callable[[], None]] = deque()  # for the thread that drives the executor
        self._restore_detector = RestoreDetector(directory)
        self._recent_keys: set[str] = set()  # of the latest start, and still running
        self._has_uncounted_claims = False
        self._started_at = self._reconcile_at = self._count_claims_at = 0.0
        self._is_database_failing = False
        self._has_adopted = self._is_executor_ready = self._is_finished = False
        self._failure: BaseException | None = None

    def run(self, get_stop_count: Callable[[], int]) -> None:
        """Run attempts until the lease ends. After one stop request it drains, and after two it terminates them."""
        threading.Thread(target=self._run_sync_loop, args=(get_stop_count,), name="database", daemon=True).start()
        is_draining = False
        with closing(self._executor):
            while self._pending_actions or not (self._is_finished or (get_stop_count() and self._is_disconnected())):
                if get_stop_count() and not is_draining:
                    is_draining = True
                    log.info("stopping once running steps have finished; a second signal ends them")
                while self._pending_actions:
                    self._pending_actions.popleft()()
                self._collect_results()
        if self._failure:
            raise self._failure

    def _collect_results(self) -> None:
        """Wait for results. Short attempts that started together are reported together, in one commit."""
        results = self._executor.poll(0 if self._is_finished else _SYNC_INTERVAL_SECONDS)
        while results:
            self._recent_keys.difference_update(result.key for result in results)
            for result in results:
                self._claimed[result.key].result = result
            remaining_seconds = self._started_at + _COALESCING_SECONDS - time.monotonic()
            is_coalescing = self._recent_keys and remaining_seconds > 0
            if not (results := self._executor.poll(remaining_seconds) if is_coalescing else []):
                self._consumer.activity_event.set()

    def _start_locally(self, specs: list[AttemptSpec]) -> None:
        self._executor.start(specs)
        self._recent_keys, self._started_at = {spec.key for spec in specs}, time.monotonic()

    def _is_disconnected(self) -> bool:
        """Return whether the lease has expired and no attempt runs, so that an exit need not await the database."""
        return self._lease.file.get_seconds_left() <= 0 and all(
            claimed.result for claimed in list(self._claimed.values())
        )

    def _post_action(self, action: Callable[[], None]) -> None:
        self._pending_actions.append(action)
        self._executor.wake()

    def _run_sync_loop(self, get_stop_count: Callable[[], int]) -> None:
        try:
            while not self._try_run_session(get_stop_count):
                self._wait_for_activity()
        except BaseException as error:
            self._failure = error
        finally:
            self._is_finished = True
            self._executor.wake()

    def _try_run_session(self, get_stop_count: Callable[[], int]) -> bool:
        """Use one connection until the session ends. Return False if the database fails before that."""
        try:
            with self._store.open_autocommit_session() as session:
                while self._sync_with_store(session, get_stop_count()):
                    if self._is_database_failing:
                        log.info("the database can be used again")
                    self._is_database_failing = False
                    self._wait_for_activity()
        except StoreError as error:
            self._consumer.set_capacity(0)
            self._consumer.drain_keys()
            if not self._is_database_failing:
                seconds_left = max(0.0, self._lease.file.get_seconds_left())
                log.error("%s. Running steps are terminated unless it recovers within %.0f s", error, seconds_left)
            self._is_database_failing, self._reconcile_at = True, 0.0
            return False
        return True

    def _wait_for_activity(self) -> None:
        self._consumer.activity_event.wait(min(_SYNC_INTERVAL_SECONDS, self._lease.renewal_seconds))
        self._consumer.activity_event.clear()

    def _sync_with_store(self, session: Session, stop_count: int) -> bool:
        """Return whether the session continues. Every part is idempotent, because an error causes a retry."""
        queues = () if stop_count else self._options.queues
        self._lease.renew_if_due(session, queues)
        if not self._has_adopted:
            self._adopt_attempts(session)
        is_accepting = not (stop_count or self._lease.is_lost)
        # This is rate-limited, so that it does not slow a stream of short attempts.
        is_reconciling = not is_accepting or time.monotonic() >= self._reconcile_at
        if is_reconciling:
            self._reconcile_claims(session, stop_all=stop_count > 1)
        if (keys := self._consumer.drain_keys()) and is_accepting:
            self._claim_attempts(session, keys)
        self._report_progress(session, is_reconciling, queues)
        can_claim = is_accepting and self._is_executor_ready
        self._consumer.set_capacity(self._options.concurrency - len(self._claimed) if can_claim else 0)
        if is_accepting or self._claimed:
            return True
        session.worker_claims.deregister_worker(self._worker_id)
        return False

    def _adopt_attempts(self, session: Session) -> None:
        """Adopt the attempts of a killed worker that used this directory."""
        stored_specs = [spec for spec, _ in session.worker_claims.list_claimed_attempts(self._worker_id)]
        self._claimed = {
            spec.key: ClaimedAttempt(spec, self._logs_directory, session.log_chunks.get_stored_size(spec.log))
            for spec in stored_specs
        }
        local_specs = [claimed.spec for claimed in self._claimed.values()]
        for file in self._logs_directory.iterdir():
            if file.name.removesuffix(BACKGROUND_SUFFIX) not in {spec.log for spec in local_specs}:
                file.unlink(missing_ok=True)
        self._post_action(partial(self._prepare_executor, local_specs))
        self._has_adopted = True

    def _prepare_executor(self, adopted_specs: list[AttemptSpec]) -> None:
        """Adopt `adopted_specs`. This must precede any claim, because adoption discards the other pending keys."""
        self._executor.adopt_attempts(adopted_specs, started_here=True)
        self._is_executor_ready = True
        self._consumer.activity_event.set()
        self._executor.prepare_runners(1)

    def _claim_attempts(self, session: Session, keys: list[str]) -> None:
        self._executor.expect_attempts(keys)
        self._has_uncounted_claims = True
        claims = session.worker_claims.claim_attempts(self._worker_id, keys, self._restore_detector.highest_value)
        if len(claims) < len(keys):
            self._restore_detector.check_store(session)
        if time.monotonic() >= self._count_claims_at:  # this synced write must not slow a stream of short attempts
            self._count_claims(session)
        self._start_attempts(claims)

    def _count_claims(self, session: Session) -> None:
        self._restore_detector.record_claims(session)
        self._has_uncounted_claims, self._count_claims_at = False, time.monotonic() + _SYNC_INTERVAL_SECONDS

    def _start_attempts(self, claims: list[tuple[AttemptSpec, bool]]) -> None:
        """Start those of the stored `claims` that are new, and forget the expected keys that were not claimed."""
        specs = []
        for spec, is_stop_requested in claims:
            if spec.key in self._claimed:
                continue
            claimed = self._claimed[spec.key] = ClaimedAttempt(spec, self._logs_directory)
            if is_stop_requested:
                claimed.result = AttemptResult(spec.key, "stopped", time.time(), message="stopped on request")
            elif spec.key not in self._executor.pending.keys:  # it was claimed, and reported, earlier
                message = "result unknown: the store was restored"
                claimed.result = AttemptResult(spec.key, "lost", time.time(), message=message)
            else:
                specs.append(claimed.spec)
        if specs:
            self._post_action(partial(self._start_locally, specs))
        self._executor.pending.discard(self._executor.pending.keys - self._claimed.keys())
        for spec in specs:
            log.info("%s, step %s: started", spec.env.get("TG_EXECUTE_ID"), spec.step.name)

    def _reconcile_claims(self, session: Session, stop_all: bool) -> None:
        """Start and stop attempts to match the stored claims, because a claim can commit although its reply is lost."""
        if self._has_uncounted_claims:
            self._restore_detector.check_store(session)
            self._count_claims(session)
        claims = session.worker_claims.list_claimed_attempts(self._worker_id)
        self._start_attempts(claims)
        active_keys = {spec.key for spec, is_stop_requested in claims if not (is_stop_requested or stop_all)}
        for key, claimed in self._claimed.items():
            if key not in active_keys and not claimed.is_stopping:
                claimed.is_stopping = True
                self._post_action(partial(self._executor.stop, key))
        self._reconcile_at = time.monotonic() + _SYNC_INTERVAL_SECONDS

    def _report_progress(self, session: Session, includes_running: bool, queues: Sequence[str]) -> None:
        """Store the logs and results of the attempts that have ended, and optionally the logs of the others."""
        results = []
        for claimed in self._claimed.values():
            result = claimed.result  # read before the log, which is complete once there is a result
            if not (result or includes_running or claimed.has_unstored_output):
                continue
            self._lease.renew_if_due(session, queues)
            claimed.store_output(session)
            if claimed.has_unstored_output:
                self._consumer.activity_event.set()
            elif result:
                result.message = result.message and escape_unprintable(result.message)
                results.append(result)
            else:
                claimed.report_background_processes(session, self._worker_id)
        if results:
            self._report_results(session, results)

    def _report_results(self, session: Session, results: list[AttemptResult]) -> None:
        session.worker_claims.report_results(self._worker_id, results)
        self._post_action(partial(self._executor.acknowledge_results, results))
        for result in results:
            claimed = self._claimed.pop(result.key)
            claimed.remove_log_file()
            subject = claimed.spec.env.get("TG_EXECUTE_ID"), claimed.spec.step.name
            log.info("%s, step %s: %s", *subject, result.message or result.ending)
