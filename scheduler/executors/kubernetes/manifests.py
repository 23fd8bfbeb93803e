"""Builds the Job of an attempt."""

import math
import re
from hashlib import blake2b
from typing import NamedTuple

from msgspec.structs import replace

from tidegate.scheduler.executors.kubernetes.attempt_secrets import INSTANCES_FILE_NAME, build_secrets
from tidegate.scheduler.executors.kubernetes.references import ReferenceEscaper
from tidegate.scheduler.executors.kubernetes.wrapper import FILES_DIRECTORY, build_wrapper_script
from tidegate.scheduler.executors.local.instance_files import INSTANCES_VARIABLE
from tidegate.scheduler.executors.local.shell import build_command
from tidegate.scheduler.model.attempts import AttemptSpec
from tidegate.scheduler.model.kubernetes import Manifest, merge_manifests
from tidegate.signals.errors import InputError

STORE_LABEL = "tidegate/store"
ATTEMPT_LABEL = "tidegate/attempt"  # the Job's name
STEP_CONTAINER = "step"
SHELL = "/bin/sh"

_SCRIPT_FILE_NAME = "script.txt"
_TERMINATION_MESSAGE_PATH = "/dev/termination-log"  # `$TG_OUTPUT` in a container without the wrapper
_MAX_NAME_PREFIX_LENGTH = 40  # with the hash and a pod's suffix, a name has at most 63 characters
_DEADLINE_MARGIN_SECONDS = 2  # so that a running scheduler ends the attempt before the kubelet does


class AttemptManifests(NamedTuple):
    job: Manifest
    secrets: list[Manifest]


def build_job_name(store_id: str, spec: AttemptSpec) -> str:
    """Return the same name for an attempt after any restart, and a different one for any other attempt or store."""
    # A restored backup repeats keys, but not idempotency keys.
    identity = f"{store_id} {spec.key} {spec.env['TG_IDEMPOTENCY_KEY']}"
    prefix = re.sub(r"[^a-z0-9]+", "-", spec.key.lower())[:_MAX_NAME_PREFIX_LENGTH].strip("-")
    return f"{prefix}-{blake2b(identity.encode(), digest_size=8).hexdigest()}"


def build_manifests(store_id: str, spec: AttemptSpec, env: dict[str, str], project_pod: Manifest) -> AttemptManifests:
    """Return the suspended Job and its Secrets. `env` is the resolved environment. Raise InputError at a limit."""
    step, name = spec.step, build_job_name(store_id, spec)
    labels = {"app.kubernetes.io/managed-by": "tidegate", STORE_LABEL: store_id, ATTEMPT_LABEL: name}
    metadata = {"labels": labels, "annotations": {"tidegate/key": spec.key}}
    prefers_bash = isinstance(step.run, str) and step.shell is None and not step.run.startswith("#!")
    try:
        command = build_command(replace(step, shell=SHELL) if prefers_bash else step)
    except ValueError as error:
        raise InputError(str(error)) from None

    # Values from `secrets`, `env_file` and `${NAME}` are not in the spec, or differ from it.
    private_names = sorted(key for key, value in env.items() if value != spec.env.get(key) and key != "TG_OUTPUT")
    private_keys = {key: f"env-{index}" for index, key in enumerate(private_names)}
    arguments, values = list(command.arguments), {private_keys[key]: env[key] for key in private_names}
    if command.script is not None:
        values[_SCRIPT_FILE_NAME] = command.script
        arguments.append(f"{FILES_DIRECTORY}/{_SCRIPT_FILE_NAME}")
    secrets = build_secrets({"name": name, **metadata}, values, spec.env.get(INSTANCES_VARIABLE))
    has_split_instances = INSTANCES_VARIABLE in env and INSTANCES_FILE_NAME not in secrets[-1]["data"]
    env = {"PYTHONUNBUFFERED": "1"} | env | {"TG_OUTPUT": _TERMINATION_MESSAGE_PATH}
    if INSTANCES_VARIABLE in env:
        env[INSTANCES_VARIABLE] = f"{FILES_DIRECTORY}/{INSTANCES_FILE_NAME}"

    escape_text = ReferenceEscaper(env, (project_pod, step.pod)).escape_text
    container: Manifest = {
        "name": STEP_CONTAINER,
        "image": step.image,
        "command": [SHELL, "-c", build_wrapper_script(step, prefers_bash, has_split_instances), name],
        "args": [escape_text(argument) for argument in arguments],
        "env": [
            {"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": private_keys[key]}}}
            if key in private_keys
            else {"name": key, "value": escape_text(value)}
            for key, value in env.items()
        ],
        "resources": {"requests": step.resources, "limits": step.resources},
        "workingDir": step.cwd,
    }
    pod_spec: Manifest = {"containers": [container], "terminationGracePeriodSeconds": math.ceil(step.kill_after)}
    if step.timeout is not None:  # the kubelet enforces it while no scheduler runs
        pod_spec["activeDeadlineSeconds"] = min(math.ceil(step.timeout) + _DEADLINE_MARGIN_SECONDS, 2**31 - 1)
    if volume := _build_files_volume(secrets, set(private_keys.values())):
        pod_spec["volumes"] = [volume]
        container["volumeMounts"] = [{"name": volume["name"], "mountPath": FILES_DIRECTORY, "readOnly": True}]

    pod_metadata = {"annotations": {"kubectl.kubernetes.io/default-container": STEP_CONTAINER}}
    pod: Manifest = {"metadata": pod_metadata, "spec": pod_spec}
    for override in (project_pod, step.pod):
        pod = merge_manifests(pod, _name_step_containers(override, pod))
    fixed_container = {"name": STEP_CONTAINER, "terminationMessagePath": _TERMINATION_MESSAGE_PATH}
    fixed_spec = {"restartPolicy": "Never", "containers": [fixed_container]}
    pod = merge_manifests(pod, {"metadata": metadata, "spec": fixed_spec})
    if has_split_instances and not is_step_wrapped(pod):
        raise InputError("a container whose `command` is replaced takes 1 MiB of instances; set `batch: 5000` or less")
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, **metadata},
        "spec": {"suspend": True, "backoffLimit": 0, "podReplacementPolicy": "Failed", "template": pod},
    }
    return AttemptManifests(job, secrets)


def get_step_container(pod: Manifest) -> Manifest:
    """Return the step's container in a pod or a pod template."""
    return next((container for container in pod["spec"]["containers"] if container["name"] == STEP_CONTAINER), {})


def is_step_wrapped(pod: Manifest) -> bool:
    """Return whether the wrapper runs the step, which it does unless `pod` has replaced the container's `command`."""
    container, job_name = get_step_container(pod), pod["metadata"]["labels"][ATTEMPT_LABEL]
    return job_name in (*(container.get("command") or ()), *(container.get("args") or ()))  # a webhook may move it


def _build_files_volume(secrets: list[Manifest], variable_keys: set[str]) -> Manifest | None:
    items_by_secret = {
        secret["metadata"]["name"]: [{"key": key, "path": key} for key in file_names]
        for secret in secrets
        if (file_names := sorted(secret["data"].keys() - variable_keys))
    }
    if len(items_by_secret) == 1:
        name, items = items_by_secret.popitem()
        return {"name": "tidegate", "secret": {"secretName": name, "items": items}}
    sources = [{"secret": {"name": name, "items": items}} for name, items in items_by_secret.items()]
    return {"name": "tidegate", "projected": {"sources": sources}} if sources else None


def _name_step_containers(override: Manifest, pod: Manifest) -> Manifest:
    """A container of `override` that is not in `pod` and has no image cannot be a sidecar, so it means the step's."""
    names = [container.get("name") for container in pod["spec"]["containers"]]
    containers = [
        item if item.get("name") in names or ("image" in item and "name" in item) else item | {"name": STEP_CONTAINER}
        for item in override.get("spec", {}).get("containers", ())
    ]
    return override | {"spec": override.get("spec", {}) | {"containers": containers}}
