"""Copies the log of an attempt's container while it runs, and completes it afterwards."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from tidegate.scheduler.executors.kubernetes.client import ApiError, retry_request
from tidegate.scheduler.executors.kubernetes.log_file import LogFile
from tidegate.scheduler.executors.kubernetes.log_stream import LogCursor
from tidegate.scheduler.executors.kubernetes.manifests import STEP_CONTAINER
from tidegate.scheduler.executors.kubernetes.pod_status import get_step_state, has_step_started
from tidegate.scheduler.executors.kubernetes.watcher import NamespaceWatcher

_MAX_RECONNECT_DELAY_SECONDS = 60.0
_IDLE_STREAM_SECONDS = 900.0  # a quiet stream is then opened again, in case its connection is broken
_READ_TIMEOUT_SECONDS = 30.0
_DELETED_POD_DRAIN_SECONDS = 3.0
_KUBELET_RETRY_SECONDS = 10.0


class LogCollector:
    """Holds one of `stream_slots` while it follows the log. Without one, the log is read when the step has ended."""

    def __init__(
        self, watcher: NamespaceWatcher, job_name: str, file: LogFile, stream_slots: asyncio.Semaphore
    ) -> None:
        self._client, self._job_name, self._file = watcher.client, job_name, file
        self._state, self._changed = watcher.add_listener(job_name)
        self._cursor = LogCursor(file.add_text)
        self._has_step_started = self._has_stream_ended = False
        self._follower = asyncio.create_task(self._follow_log(stream_slots))

    async def finish_log(self, on_error: Callable[[ApiError], None], notice: str) -> None:
        """Read the rest of the log, now that the step has ended, append any `notice`, and sync the file."""
        if self._has_step_started or has_step_started(self._state.pod):
            assert self._state.pod is not None
            is_deleted = self._state.is_pod_deleted or "deletionTimestamp" in self._state.pod["metadata"]
            if is_deleted:  # the open stream may be the only source
                await asyncio.wait([self._follower], timeout=_DELETED_POD_DRAIN_SECONDS)
            await self._stop_following()
            if (error := await self._read_remaining_log(on_error)) and not (is_deleted and self._has_stream_ended):
                notice = f"the log may be incomplete: {error}"
        await self._stop_following()
        await asyncio.to_thread(self._file.finish_file, notice)

    async def close(self) -> None:
        """Stop following the log, and close the file."""
        await self._stop_following()
        self._file.close()

    async def _stop_following(self) -> None:
        self._follower.cancel()
        await asyncio.wait([self._follower])

    async def _follow_log(self, stream_slots: asyncio.Semaphore) -> None:
        while not has_step_started(self._state.pod):
            await self._wait_for_change(None)
        self._has_step_started, delay = True, 0.25
        async with stream_slots:
            while "running" in get_step_state(self._state.pod) and not self._state.is_pod_deleted:
                started_at, self._has_stream_ended = time.monotonic(), False
                with suppress(ApiError):
                    await self._read_log({"follow": "true"}, _IDLE_STREAM_SECONDS)
                    self._has_stream_ended = True
                was_healthy = time.monotonic() - started_at > _MAX_RECONNECT_DELAY_SECONDS
                delay = 0.25 if was_healthy else min(2 * delay, _MAX_RECONNECT_DELAY_SECONDS)
                if "running" in get_step_state(self._state.pod):
                    await self._wait_for_change(delay)

    async def _wait_for_change(self, timeout: float | None) -> None:
        self._changed.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), timeout)

    async def _read_remaining_log(self, on_error: Callable[[ApiError], None]) -> ApiError | None:
        """Wait for the API server without limit, but not for a kubelet, whose node may be gone. Return the error."""
        kubelet_deadline = None

        async def read_log() -> ApiError | None:
            nonlocal kubelet_deadline
            try:
                await self._read_log({}, _READ_TIMEOUT_SECONDS)
            except ApiError as error:
                if not error.is_transient or error.status == 429:
                    raise
                # Either may be unreachable. If the API server is, this request raises, and the timeout starts again.
                previous_deadline, kubelet_deadline = kubelet_deadline, None
                await self._client.find_object("jobs", self._job_name)
                kubelet_deadline = previous_deadline or time.monotonic() + _KUBELET_RETRY_SECONDS
                if time.monotonic() < kubelet_deadline:
                    raise
                return error
            return None

        try:
            return await retry_request(read_log, on_error)
        except ApiError as error:
            return error

    async def _read_log(self, query: dict[str, str], idle_timeout: float) -> None:
        assert self._state.pod is not None
        query = query | {"container": STEP_CONTAINER} | self._cursor.begin_response()
        path = f"pods/{self._state.pod['metadata']['name']}/log"
        await self._client.stream_response(path, query, idle_timeout, self._handle_chunk)

    def _handle_chunk(self, chunk: bytes) -> None:
        self._cursor.parse_chunk(chunk)
        self._file.flush()
