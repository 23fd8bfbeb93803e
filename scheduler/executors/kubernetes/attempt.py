"""The life of one attempt in a cluster, from the creation or adoption of its Job to its result.

A Job is created suspended, which is harmless to repeat. It is resumed by its UID, and only after the leadership is
confirmed and its key has left the pending file. So no retry, crash or deposed leader runs an attempt twice.
"""

import asyncio
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tidegate.scheduler.executors.kubernetes import pod_status
from tidegate.scheduler.executors.kubernetes.attempt_secrets import set_secret_owner
from tidegate.scheduler.executors.kubernetes.client import NO_CREDENTIALS, ApiError, is_quota_refusal, retry_request
from tidegate.scheduler.executors.kubernetes.log_collector import LogCollector
from tidegate.scheduler.executors.kubernetes.log_file import LogFile
from tidegate.scheduler.executors.kubernetes.manifests import (
    ATTEMPT_LABEL,
    build_job_name,
    build_manifests,
)
from tidegate.scheduler.executors.kubernetes.pod_outputs import attach_pod_outputs
from tidegate.scheduler.executors.kubernetes.pod_status import StartDelay
from tidegate.scheduler.executors.kubernetes.watcher import NamespaceWatcher
from tidegate.scheduler.executors.kubernetes.wrapper import OutputExtractor
from tidegate.scheduler.executors.local.output_file import get_max_file_bytes
from tidegate.scheduler.executors.local.pending_launches import PendingLaunches
from tidegate.scheduler.executors.local.prepared_step import PreparedStep
from tidegate.scheduler.executors.local.runner.log_writer import create_private_file
from tidegate.scheduler.executors.local.runner.masking import SecretMasker, mask_text
from tidegate.scheduler.executors.log_store import POD_STATUS_SUFFIX
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec, ResultStatus
from tidegate.scheduler.model.kubernetes import Manifest
from tidegate.scheduler.store import Leadership, LeadershipLost
from tidegate.signals.errors import InputError
from tidegate.signals.escaping import escape_unprintable

log = logging.getLogger("tidegate")

_MAX_MESSAGE_LENGTH = 1000
_GARBAGE_COLLECTOR_TIMEOUT_SECONDS = 5.0


class SchedulerContext(NamedTuple):
    """What all attempts of one term of leadership share."""

    store_id: str
    leadership: Leadership
    pending: PendingLaunches
    project_directory: Path
    state_directory: Path


class JobAttempt:
    """Used only in the supervisor's thread."""

    def __init__(
        self,
        spec: AttemptSpec,
        is_adopted: bool,
        project_pod: Manifest,
        context: SchedulerContext,
        watcher: NamespaceWatcher,
        stream_slots: asyncio.Semaphore,
    ) -> None:
        self.name, self.watcher = build_job_name(context.store_id, spec), watcher
        self.may_have_job = self._may_have_pod = self._is_adopted = is_adopted
        self._spec, self._project_pod, self._context, self._stream_slots = spec, project_pod, context, stream_slots
        self._client = watcher.client
        self._state, self._changed = watcher.add_listener(self.name)
        self._log_path = context.state_directory / "logs" / spec.log
        self._env: dict[str, str] = {}
        self._mask_patterns: dict[bytes, str] = {}
        self._env_error: InputError | None = None
        self._status = ""
        self._has_warned = False
        self._is_stop_requested = False
        self._interruption: asyncio.Timeout | None = None

    def request_stop(self) -> None:
        """Make `run` terminate the pod."""
        self._is_stop_requested = True
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)

    async def run(self) -> AttemptResult:
        """Return the result, once the step's container has exited and its log is on disk."""
        spec, context = self._spec, self._context
        try:
            resolved = PreparedStep(spec.step, context.project_directory).resolve_attempt(spec)
            self._env, self._mask_patterns = resolved.env, resolved.mask_patterns
        except (InputError, ValueError) as error:
            self._env_error = InputError(str(error))
        is_batch = pod_status.is_batch_attempt(spec)
        extractor = OutputExtractor(self.name, get_max_file_bytes(is_batch))
        masker = SecretMasker(self._mask_patterns)
        file = LogFile(self._log_path, context.state_directory, spec.step.log_limit, masker, extractor)
        # An adopted attempt whose secrets cannot be read now would leak them.
        can_mask = not (self._env_error and spec.step.secrets)
        collector = LogCollector(self.watcher, self.name, file, self._stream_slots) if can_mask else None
        try:
            result = await self._run_until_ended()
            if self._may_have_pod and not (self._state.pod and pod_status.has_step_ended(self._state.pod)):
                await self._terminate_job()
            if collector:
                is_ok_without_pod = result.ending == "ok" and not self._state.pod
                notice = "the log and any outputs are missing, since the Job has no pod"
                await collector.finish_log(self._report_error, notice if is_ok_without_pod else "")
            elif self._state.pod:
                file.finish_file(f"the log was not collected, since it cannot be masked: {self._env_error}")
        finally:
            if collector:
                await collector.close()
        if result.ending == "ok" and self._state.pod:
            patterns = self._mask_patterns if can_mask else None
            attach_pod_outputs(result, self._state.pod, extractor, patterns, is_batch)
        finished_at = pod_status.get_step_state(self._state.pod).get("terminated", {}).get("finishedAt")
        result.ended_at = pod_status.parse_timestamp(finished_at) if self._is_adopted and finished_at else time.time()
        result.message = result.message and self._format_message(result.message)
        self._write_status("")
        return result

    async def _run_until_ended(self) -> AttemptResult:
        """Return the result as soon as it is decided, which may be while the pod still runs."""
        timeout, started_at = self._spec.step.timeout, time.time()
        if self._is_adopted:
            await self._retry_persistently(self.watcher.wait_until_listed)
            if job := self._state.job:
                started_at = pod_status.parse_timestamp(job["metadata"]["creationTimestamp"])
        remaining_seconds = None if timeout is None else started_at + timeout - time.time()
        try:
            async with asyncio.timeout(-1 if self._is_stop_requested else remaining_seconds) as self._interruption:
                job, is_pending = self._state.job, self._spec.key in self._context.pending.keys
                if not self._is_adopted or (pod_status.is_job_unstarted(job) if job else is_pending):
                    await self._start_job()
                return await self._wait_for_result()
        except TimeoutError:
            if self._is_stop_requested:
                return self._build_result("stopped", "stopped on request")
            cause = self._status and f" before it started: {self._status}"
            if pod_status.has_step_started(self._state.pod):
                cause = ""
            return self._build_result("timeout", pod_status.format_timeout(timeout or 0) + cause)
        except InputError as error:
            return self._build_result("failed", str(error))
        except ApiError as error:
            return self._build_result("failed", f"its Kubernetes Job cannot be created: {error}")
        except LeadershipLost:
            raise
        except Exception as error:  # such as an object of an unexpected form; the pod is then terminated
            log.exception("the Kubernetes Job %s cannot be followed", self.name)
            return self._build_result("lost", f"result unknown: {error!r}")
        finally:
            self._interruption = None

    async def _start_job(self) -> None:
        if self._env_error:
            raise self._env_error
        client, context = self._client, self._context
        manifests = build_manifests(context.store_id, self._spec, self._env, self._project_pod)
        await asyncio.sleep(0)  # a stop that is already requested takes effect here
        await retry_request(self.watcher.wait_until_listed, self._report_error)
        self.may_have_job, job = True, None
        while job is None:
            job = await retry_request(partial(client.create_object, "jobs", manifests.job), self._report_error)
            job = job or await retry_request(partial(client.find_object, "jobs", self.name), self._report_error)
        while manifests.secrets and pod_status.is_job_unstarted(job):
            secret = set_secret_owner(manifests.secrets.pop(), job)
            await retry_request(partial(client.create_object, "secrets", secret), self._report_error)
        context.leadership.confirm_held()
        context.pending.discard([self._spec.key])
        self._may_have_pod = True
        patch = {"metadata": {"uid": job["metadata"]["uid"]}, "spec": {"suspend": False}}
        try:
            await retry_request(partial(client.send_request, "PATCH", f"jobs/{self.name}", patch), self._report_error)
        except ApiError as error:
            if error.reason != "NotFound":
                raise

    async def _wait_for_result(self) -> AttemptResult:
        state, failure_at = self._state, math.inf
        while True:
            self._changed.clear()
            if state.pod and (state.is_pod_deleted or pod_status.has_step_ended(state.pod)):
                return pod_status.build_pod_result(self._spec, state.pod, state.is_pod_deleted)
            if result := await self._find_job_result():
                return result
            delay = self._find_start_delay()
            self._report_delay(delay)
            if delay is None or delay.max_seconds is None:
                failure_at = math.inf
            elif (failure_at := min(failure_at, time.monotonic() + delay.max_seconds)) <= time.monotonic():
                return self._build_result("failed", delay.description)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(None if failure_at == math.inf else failure_at):
                    await self._changed.wait()

    async def _find_job_result(self) -> AttemptResult | None:
        """Return the result, if the Job has finished or was deleted, and no pod will give one."""
        state = self._state
        if (job := state.job) is None and state.pod is None:
            job = await self._retry_persistently(partial(self._client.find_object, "jobs", self.name))
        if not pod_status.is_job_finished(job) if job else state.pod:
            return None
        pods = await self._list_pods()
        if any(pod_status.has_step_ended(pod) or "deletionTimestamp" in pod["metadata"] for pod in pods):
            return None  # the watch will show its result
        if (state.pod and not pods) or (pods and not job) or self._changed.is_set():
            return None  # the watch lags, or has just advanced
        if job is None:
            message = f"result unknown: its Kubernetes Job {self.name} was deleted, or never created"
            return self._build_result("lost", message)
        result = pod_status.build_job_result(self._spec, job)
        self._may_have_pod = bool(pods) and result.ending == "failed"
        return result

    def _find_start_delay(self) -> StartDelay | None:
        state = self._state
        if error := next(iter(self.watcher.errors.values()), None):
            return StartDelay(str(error), is_problem=False)  # the watcher logs it once for all attempts
        if state.pod:
            return pod_status.find_start_delay(state.pod, state.warnings.get("Pod"))
        if message := state.warnings.get("Job", {}).get("message"):
            return pod_status.build_creation_delay(message, is_quota_refusal(message))
        return StartDelay(f"its Job {self.name} has no pod yet", is_problem=False)

    async def _terminate_job(self) -> None:
        """Return when the Job and its pods no longer exist. The kubelet removes a pod after its containers exit.

        A foreground deletion ends only after the Job controller has seen it, so no pod can be created afterwards. It
        never ends while the controller manager is down, so the Job is then deleted directly, and so are its pods.
        """
        client, state = self._client, self._state
        status = f"it is being stopped, and waits until the pod of the Job {self.name} is gone"
        self._write_status(status)
        await self._retry_persistently(partial(client.delete_object, "jobs", self.name, "Foreground"))
        with suppress(TimeoutError):
            async with asyncio.timeout(_GARBAGE_COLLECTOR_TIMEOUT_SECONDS):
                self._changed.clear()
                while state.job or await self._retry_persistently(partial(client.find_object, "jobs", self.name)):
                    await self._changed.wait()
                    self._changed.clear()
        await self._retry_persistently(partial(client.delete_object, "jobs", self.name, "Background"))
        while True:
            self._changed.clear()
            if not (pods := await self._list_pods()):
                return
            for metadata in (pod["metadata"] for pod in pods if "deletionTimestamp" not in pod["metadata"]):
                await self._retry_persistently(partial(client.delete_object, "pods", metadata["name"], "Background"))
            self._write_status(status)
            await self._changed.wait()

    async def _list_pods(self) -> list[Manifest]:
        request = partial(self._client.send_request, "GET", "pods", labelSelector=f"{ATTEMPT_LABEL}={self.name}")
        return (await self._retry_persistently(request))["items"] or []

    async def _retry_persistently[T](self, send_request: Callable[[], Awaitable[T]]) -> T:
        """A pod may be running, so no error can end the attempt."""
        return await retry_request(send_request, self._report_error, is_persistent=True)

    def _build_result(self, ending: ResultStatus, message: str) -> AttemptResult:
        return AttemptResult(self._spec.key, ending, time.time(), message=message)

    def _format_message(self, message: str) -> str:
        return " ".join(mask_text(self._mask_patterns, message).split())[:_MAX_MESSAGE_LENGTH]

    def _report_error(self, error: ApiError) -> None:
        is_logged_by_watcher = bool(self.watcher.errors) and error.status != NO_CREDENTIALS
        self._report_delay(StartDelay(str(error), is_problem=error.status != 429 and not is_logged_by_watcher))

    def _report_delay(self, delay: StartDelay | None) -> None:
        self._write_status(delay.description if delay else "")
        if delay and delay.is_problem and not self._has_warned and delay.max_seconds != 0:
            self._has_warned = True
            log.warning("%s waits: %s", self._spec.key, escape_unprintable(self._status))

    def _write_status(self, description: str) -> None:
        """Keep `description` beside the log, for `why`."""
        description, path = self._format_message(description), os.fsencode(f"{self._log_path}{POD_STATUS_SUFFIX}")
        if description != self._status or self._is_adopted:
            self._status = description
            with suppress(OSError):
                if not description:
                    os.unlink(path)
                    return
                descriptor = create_private_file(path, os.O_TRUNC, os.fsencode(self._context.state_directory))
                with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
                    file.write(description)
