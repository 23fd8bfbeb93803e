"""Interprets the status of an attempt's Job and pod."""

import time
from datetime import datetime
from typing import NamedTuple

from tidegate.scheduler.executors.kubernetes.manifests import SHELL, STEP_CONTAINER, get_step_container, is_step_wrapped
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec, ResultStatus
from tidegate.scheduler.model.batches import UNAVAILABLE_VALUE
from tidegate.scheduler.model.kubernetes import Manifest

_PERMANENT_WAITING_REASONS = frozenset({"InvalidImageName", "ErrImageNeverPull"})
_IMAGE_PULL_REASONS = _PERMANENT_WAITING_REASONS | {"ErrImagePull", "ImagePullBackOff"}
_NORMAL_WAITING_REASONS = frozenset({"", "ContainerCreating", "PodInitializing"})
_EVENTS_REPEATED_IN_STATUS = frozenset({"FailedScheduling", "Failed", "InspectFailed", "ErrImageNeverPull"})
_MAX_START_ERROR_SECONDS = 300.0


class StartDelay(NamedTuple):
    """Why a step's container has not started."""

    description: str
    max_seconds: float | None = None  # after which the attempt fails; None for a wait for capacity
    is_problem: bool = True


def is_job_unstarted(job: Manifest) -> bool:
    """Return whether `job` has been suspended since its creation, and so has never had a pod."""
    return bool(job["spec"].get("suspend") and job["metadata"].get("generation") == 1)


def is_job_finished(job: Manifest) -> bool:
    """Return whether `job` will create no more pods."""
    has_failure_condition = any(_find_condition(job, name) for name in ("Failed", "FailureTarget"))
    return _has_job_succeeded(job) or has_failure_condition or bool(job.get("status", {}).get("failed"))


def get_step_state(pod: Manifest | None) -> Manifest:
    """Return the step container's state, with one of the keys `waiting`, `running` and `terminated`, or none."""
    statuses = (pod or {}).get("status", {}).get("containerStatuses", ())
    return next((status.get("state", {}) for status in statuses if status["name"] == STEP_CONTAINER), {})


def has_step_started(pod: Manifest | None) -> bool:
    """Return whether the step's container is running, or has run."""
    state = get_step_state(pod)
    if terminated := state.get("terminated"):
        return bool(terminated.get("reason") != "ContainerStatusUnknown")  # as in a pod that is deleted while it waits
    return "running" in state if state else (pod or {}).get("status", {}).get("phase") in ("Running", "Succeeded")


def has_step_ended(pod: Manifest) -> bool:
    """Return whether the step's container has exited, or can never start."""
    is_deleted_unscheduled = "deletionTimestamp" in pod["metadata"] and not pod["spec"].get("nodeName")
    is_terminal = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return is_terminal or is_deleted_unscheduled or "terminated" in get_step_state(pod)


def build_job_result(spec: AttemptSpec, job: Manifest) -> AttemptResult:
    """Return the result of a finished `job` whose pod does not show one. Any outputs are unknown."""
    if not _has_job_succeeded(job):
        condition = _find_condition(job, "Failed") or _find_condition(job, "FailureTarget") or {}
        cause = condition.get("message") or condition.get("reason") or "Kubernetes gives no reason"
        return AttemptResult(spec.key, "failed", time.time(), message=f"its Job failed, and has no pod result: {cause}")
    # A batch's outputs may name failed members. Without the wrapper, a step may exit with 0 because of TERM.
    if is_batch_attempt(spec) or not is_step_wrapped(job["spec"]["template"]):
        message = "result unknown: its Job is complete, but its pod no longer exists"
        return AttemptResult(spec.key, "lost", time.time(), message=message)
    return AttemptResult(spec.key, "ok", time.time(), 0)


def is_batch_attempt(spec: AttemptSpec) -> bool:
    """Return whether `spec` belongs to a job with `batch`."""
    return spec.env.get("TG_INSTANCE") == UNAVAILABLE_VALUE


def build_pod_result(spec: AttemptSpec, pod: Manifest, is_deleted: bool) -> AttemptResult:
    """Return the result, without outputs, of a `pod` that has ended or `is_deleted`."""
    status, terminated = pod.get("status", {}), get_step_state(pod).get("terminated", {})
    exit_code = terminated.get("exitCode")
    is_deleted = is_deleted or "deletionTimestamp" in pod["metadata"]
    disruption = _find_condition(pod, "DisruptionTarget") or (status if status.get("reason") == "Evicted" else None)
    is_past_deadline = status.get("reason") == "DeadlineExceeded"
    has_exited_with_zero = exit_code == 0 or (exit_code is None and status.get("phase") == "Succeeded")
    ending: ResultStatus = "failed"
    # A step may exit with 0 because of TERM. The wrapper then exits with 143.
    if has_exited_with_zero and (is_step_wrapped(pod) or not (is_deleted or disruption or is_past_deadline)):
        return AttemptResult(spec.key, "ok", time.time(), 0)
    if is_past_deadline:
        ending, message = "timeout", format_timeout(spec.step.timeout or pod["spec"].get("activeDeadlineSeconds", 0))
    elif terminated.get("reason") == "OOMKilled":
        limit = get_step_container(pod).get("resources", {}).get("limits", {}).get("memory")
        message = f"killed for running out of memory (OOMKilled){f' at its limit of {limit}' if limit else ''}"
        message += "; raise `resources: {memory: ...}`"
    elif disruption:
        ending, message = "lost", f"its pod was evicted: {disruption.get('message') or disruption.get('reason')}"
    elif is_deleted:
        ending, message = "lost", "its pod was deleted"
    elif terminated.get("reason") == "ContainerStatusUnknown":
        ending, message = "lost", f"result unknown: {terminated.get('message')}"
    elif terminated.get("reason") in ("StartError", "ContainerCannotRun"):
        message = f"its container cannot start: {terminated.get('message')}"
        if f'"{SHELL}"' in message:
            message = f'the image has no {SHELL}; see "Images without a shell" in docs/kubernetes.md'
    elif exit_code is not None:
        message = f"exited with code {exit_code}"
    else:
        message = f"its pod failed: {_describe_pod_failure(status)}"
    return AttemptResult(spec.key, ending, time.time(), exit_code if ending == "failed" else None, message)


def find_start_delay(pod: Manifest, warning: Manifest | None) -> StartDelay | None:
    """Return why the step of `pod` has not started, or None if it has. `warning` is the pod's last warning event."""
    if has_step_started(pod):
        return None
    status = pod.get("status", {})
    if condition := _find_condition(pod, "PodScheduled", "False"):
        return StartDelay(f"its pod is unschedulable: {condition.get('message') or condition.get('reason')}")
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = container.get("state", {}).get("waiting", {})
        if (reason := waiting.get("reason", "")) not in _NORMAL_WAITING_REASONS:
            subject = f"the container {container['name']} cannot start"
            if reason in _IMAGE_PULL_REASONS:
                subject = f"the image {container.get('image')} cannot be pulled"
            max_seconds = 0 if reason in _PERMANENT_WAITING_REASONS else _MAX_START_ERROR_SECONDS
            return StartDelay(f"{subject} ({reason}): {waiting.get('message', '')}", max_seconds)
    if warning and warning.get("reason") not in _EVENTS_REPEATED_IN_STATUS:
        return StartDelay(f"its pod is not ready to start ({warning.get('reason')}): {warning.get('message')}")
    return StartDelay(f"its pod {pod['metadata']['name']} is starting", is_problem=False)


def build_creation_delay(message: str, is_quota: bool) -> StartDelay:
    """Return the delay of a Job whose pod the API server has refused with `message`."""
    return StartDelay(f"its pod was refused: {message}", None if is_quota else _MAX_START_ERROR_SECONDS)


def format_timeout(seconds: float) -> str:
    """Return the message of an attempt that exceeded its timeout of `seconds`."""
    return f"timed out after {seconds:g} s"


def parse_timestamp(text: str) -> float:
    """Return the end of the second that the API's timestamp `text` names, but no time in the future."""
    return min(time.time(), datetime.fromisoformat(text).timestamp() + 1)


def _has_job_succeeded(job: Manifest) -> bool:
    return bool(job.get("status", {}).get("succeeded") or _find_condition(job, "Complete"))


def _find_condition(manifest: Manifest, name: str, value: str = "True") -> Manifest | None:
    conditions = manifest.get("status", {}).get("conditions") or ()
    return next((item for item in conditions if item["type"] == name and item["status"] == value), None)


def _describe_pod_failure(status: Manifest) -> str:
    for container in status.get("initContainerStatuses", ()):
        if (terminated := container.get("state", {}).get("terminated", {})).get("exitCode"):
            cause = f"code {terminated['exitCode']} ({terminated.get('reason')})"
            return f"the init container {container['name']} exited with {cause}"
    return str(status.get("message") or status.get("reason") or "Kubernetes gives no reason")
