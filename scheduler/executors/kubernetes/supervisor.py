"""The thread whose asyncio loop runs every Kubernetes attempt, with one task for each."""

import asyncio
import logging
import resource
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from tidegate.scheduler.executors.kubernetes.attempt import JobAttempt, SchedulerContext
from tidegate.scheduler.executors.kubernetes.client import ApiError, ClusterClient, retry_request
from tidegate.scheduler.executors.kubernetes.pod_status import is_job_finished, is_job_unstarted
from tidegate.scheduler.executors.kubernetes.watcher import NamespaceWatcher
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec
from tidegate.scheduler.model.kubernetes import Manifest, parse_cluster_location
from tidegate.scheduler.store import LeadershipLost

log = logging.getLogger("tidegate")

_CLOSE_TIMEOUT_SECONDS = 3.0  # for the deletion of Jobs; the next scheduler deletes any that remain
_MAX_OPEN_FILES = 16_384
_OPEN_FILES_PER_LOG_STREAM = 4  # a socket and a file, and as many again for the rest of the scheduler


class Supervisor:
    """The public methods are called from the scheduler's thread, and only `close` waits."""

    def __init__(self, context: SchedulerContext, add_result: Callable[[AttemptResult], None]) -> None:
        self._context, self._add_result = context, add_result
        self._attempts: dict[str, JobAttempt] = {}
        self._watchers: dict[str, NamespaceWatcher] = {}  # by location
        self._tasks: set[asyncio.Task[None]] = set()
        self._deletions: set[asyncio.Task[None]] = set()
        self._stream_slots = asyncio.Semaphore(_raise_open_file_limit() // _OPEN_FILES_PER_LOG_STREAM)
        self._is_closed = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run_loop, name="kubernetes", daemon=True)
        self._thread.start()

    def submit_changes(
        self, specs: Sequence[AttemptSpec], adopted_keys: Collection[str], keys_to_stop: Sequence[str], pod: Manifest
    ) -> None:
        """Start or adopt `specs`, with the project's `pod`. One that is also in `keys_to_stop` is never started."""
        self._loop.call_soon_threadsafe(self._apply_changes, specs, adopted_keys, keys_to_stop, pod)

    def acknowledge_results(self, keys: Collection[str]) -> None:
        """Delete the Jobs of the attempts with `keys`."""
        self._loop.call_soon_threadsafe(self._delete_jobs, keys)

    def close(self, keys_to_stop: Sequence[str]) -> None:
        """Send the remaining deletions if the API server answers promptly, and end the thread."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._delete_jobs, keys_to_stop)
            self._loop.call_soon_threadsafe(self._is_closed.set)
            self._thread.join(2 * _CLOSE_TIMEOUT_SECONDS)

    def _run_loop(self) -> None:
        asyncio.run(self._wait_until_closed(), loop_factory=lambda: self._loop)

    async def _wait_until_closed(self) -> None:
        await self._is_closed.wait()
        for task in self._tasks:
            task.cancel()
        if self._deletions:
            await asyncio.wait(self._deletions, timeout=_CLOSE_TIMEOUT_SECONDS)
        for task in self._deletions:
            task.cancel()
        await asyncio.gather(*self._tasks, *self._deletions, return_exceptions=True)
        for watcher in self._watchers.values():
            await watcher.client.close()

    def _apply_changes(
        self, specs: Sequence[AttemptSpec], adopted_keys: Collection[str], keys_to_stop: Sequence[str], pod: Manifest
    ) -> None:
        for spec in specs:
            watcher = self._ensure_watcher(spec.location)
            attempt = JobAttempt(spec, spec.key in adopted_keys, pod, self._context, watcher, self._stream_slots)
            self._attempts[spec.key] = attempt
            _start_task(self._run_attempt(spec.key, attempt), self._tasks)
        for key in self._attempts.keys() & keys_to_stop:
            self._attempts[key].request_stop()

    def _ensure_watcher(self, location: str) -> NamespaceWatcher:
        if location not in self._watchers:
            cluster_location = parse_cluster_location(location)
            assert cluster_location is not None
            watcher = NamespaceWatcher(ClusterClient(cluster_location), self._context.store_id)
            self._watchers[location] = watcher
            _start_task(watcher.run_watches(), self._tasks)
            _start_task(self._delete_leftover_jobs(watcher), self._tasks)
        return self._watchers[location]

    async def _run_attempt(self, key: str, attempt: JobAttempt) -> None:
        try:
            self._add_result(await attempt.run())
        except LeadershipLost:
            pass  # the next leader adopts the attempt
        except Exception as error:  # every attempt must give a result
            log.exception("the result of the Kubernetes Job %s cannot be read", attempt.name)
            self._add_result(AttemptResult(key, "lost", time.time(), message=f"result unknown: {error!r}"))

    def _delete_jobs(self, keys: Collection[str]) -> None:
        for key in self._attempts.keys() & keys:
            attempt = self._attempts.pop(key)
            attempt.watcher.remove_listeners(attempt.name)
            if attempt.may_have_job:
                _start_task(_delete_job(attempt.watcher.client, attempt.name), self._deletions)

    async def _delete_leftover_jobs(self, watcher: NamespaceWatcher) -> None:
        """Delete the Jobs that an earlier scheduler left after it committed their results."""
        await retry_request(watcher.wait_until_listed, is_persistent=True)
        own_names = {attempt.name for attempt in self._attempts.values()}
        with suppress(LeadershipLost):
            self._context.leadership.confirm_held()  # or they may be the next leader's
            for name, state in watcher.states.items():
                # A running one is left alone: a copy of the store has the same ID.
                if state.job and name not in own_names and (is_job_finished(state.job) or is_job_unstarted(state.job)):
                    _start_task(_delete_job(watcher.client, name), self._deletions)


async def _delete_job(client: ClusterClient, name: str) -> None:
    try:
        await retry_request(lambda: client.delete_object("jobs", name, "Background"))
    except ApiError as error:
        log.warning("the finished Kubernetes Job %s cannot be deleted: %s", name, error)


def _start_task(coroutine: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
    task = asyncio.create_task(coroutine)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


def _raise_open_file_limit() -> int:
    """Return the new soft limit."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = max(soft_limit, min(hard_limit, _MAX_OPEN_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
    return soft_limit
