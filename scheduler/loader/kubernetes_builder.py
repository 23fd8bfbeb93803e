"""Builds the `kubernetes` settings, and validates the steps that have an `image`."""

from functools import cache
from importlib.util import find_spec
from typing import Any

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.value_types import Fields
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.model.kubernetes import INSTALL_EXTRA_FIX, KubernetesSettings, merge_manifests


def build_kubernetes_settings(root: Fields) -> KubernetesSettings:
    """Return the settings in the top-level `kubernetes`, or the defaults."""
    return KubernetesSettings(**root.values["kubernetes"].values if "kubernetes" in root.values else {})


def merge_pod_options(inherited: dict[str, Any], nearer: dict[str, Any]) -> dict[str, Any]:
    """Return the merged `resources` and `pod`, each only if both `inherited` and `nearer` have it."""
    return {
        key: merge_manifests(inherited[key], nearer[key])
        for key in ("resources", "pod")
        if key in inherited and key in nearer
    }


def check_image_steps(steps: tuple[StepDefinition, ...], job: Fields, diagnostics: DiagnosticCollector) -> None:
    """Report the `steps` of `job` that cannot run in a pod, and a step's own pod options that have no effect."""
    if not any(step.image or step.pod or step.resources for step in steps):
        return
    fields_by_step = {fields.values.get("name"): fields for fields in job.values.get("steps", ())}
    for step in steps:
        fields = fields_by_step.get(step.name, job)
        subject = f"the step {quote_value(step.name)}"
        if not step.image:
            if fields is not job and not (job.is_invalid("image") or fields.is_invalid("image")):
                for key in fields.nodes.keys() & {"resources", "pod"}:
                    message = f"{subject} has no `image`, so `{key}` has no effect"
                    diagnostics.add_warning(fields.nodes[key], message, f"add `image`, or remove `{key}`")
        elif step.call:
            module, _, function = step.call.partition(":")
            command = f'[python, -c, "import {module}; {module}.{function}()"]'
            fix = f"write run: {command}, or `image: null` to run it outside Kubernetes"
            diagnostics.add_error(fields.node, f"{subject} has an `image`, in which `call` cannot run", fix)
        elif step.cwd and not step.cwd.startswith("/"):
            message = f"{subject} has an `image`, so its `cwd` is a directory of the container"
            diagnostics.add_error(fields.node, message, "write an absolute path, or `cwd: null` for the image's own")
        elif not _is_client_installed():
            message = "no step with `image` can run, since the Kubernetes client is not installed"
            diagnostics.add_warning(fields.node, message, INSTALL_EXTRA_FIX)


@cache
def _is_client_installed() -> bool:
    return find_spec("kubernetes") is not None
