"""Reads the outputs of a pod that has succeeded, from its log or its termination message."""

from tidegate.scheduler.executors.kubernetes.manifests import is_step_wrapped
from tidegate.scheduler.executors.kubernetes.pod_status import get_step_state
from tidegate.scheduler.executors.kubernetes.wrapper import OutputExtractor
from tidegate.scheduler.executors.local.output_file import get_max_file_bytes
from tidegate.scheduler.executors.local.runner.masking import describe_leaked_output
from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.kubernetes import Manifest
from tidegate.scheduler.model.outputs import MAX_INSTANCE_OUTPUT_BYTES, parse_outputs
from tidegate.signals.errors import InputError

# The kubelet truncates a termination message to these limits, without notice.
_MAX_MESSAGE_BYTES = 4096
_MAX_POD_MESSAGE_BYTES = 12 * 1024  # divided equally among the containers


def attach_pod_outputs(
    result: AttemptResult,
    pod: Manifest,
    extractor: OutputExtractor,
    mask_patterns: dict[bytes, str] | None,
    is_batch: bool,
) -> None:
    """Give `result` its outputs, or change its ending. `mask_patterns` is None if the secrets cannot be read."""
    message = get_step_state(pod).get("terminated", {}).get("message", "").encode(errors="replace")
    container_count = sum(len(pod["spec"].get(kind, ())) for kind in ("containers", "initContainers"))
    message_limit = min(_MAX_MESSAGE_BYTES, _MAX_POD_MESSAGE_BYTES // container_count)
    content: bytes | None = message
    if is_wrapped := is_step_wrapped(pod):
        if extractor.content is None:
            extractor.discard_partial_content()
            for line in message.split(b"\n"):
                extractor.extract_outputs(line + b"\n")
        content = extractor.content
    # A message with no marker is the step's own, unless the kubelet has truncated it.
    if not (content or extractor.has_found_outputs or len(message) >= message_limit):
        return
    if content is None or mask_patterns is None:
        result.ending, result.message = "lost", "the step succeeded, but its outputs cannot be read from its log"
        return
    try:
        if not is_wrapped and len(content) >= message_limit:
            raise InputError(f"a container whose `command` is replaced must write less than {message_limit:,} bytes")
        if len(content) > get_max_file_bytes(is_batch):
            raise InputError(f"it is larger than the limit of {MAX_INSTANCE_OUTPUT_BYTES:,} bytes for each instance")
        if leak := describe_leaked_output(mask_patterns, content):
            result.ending, result.message = "failed", leak
        else:
            result.outputs = parse_outputs(content.decode("utf-8-sig"))
    except (InputError, UnicodeDecodeError) as error:
        cause = error if isinstance(error, InputError) else "it is not UTF-8"
        result.ending, result.message = "failed", f"$TG_OUTPUT: {cause}"
