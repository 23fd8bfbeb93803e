"""Step outputs. In a batch, the key `INSTANCE:name` belongs to one instance, and the key `name` to all of them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import msgspec

from tidegate.signals.errors import InputError

type Outputs = dict[str, str]

MAX_INSTANCE_OUTPUT_BYTES = 64_000
FAILURE_OUTPUT = "failure_reason"  # `INSTANCE:failure_reason=TEXT` fails one member of a batch
_KEY = re.compile(r"(?:\w+:)?[^\W\d][\w.-]*")


def parse_outputs(text: str) -> Outputs:
    """Return the outputs in `name=value` lines. The last value of a name counts. Raise InputError for another line."""
    outputs = {}
    for line_number, line in enumerate(text.split("\n"), 1):
        key, separator, value = line.removesuffix("\r").partition("=")
        if separator and _KEY.fullmatch(key.strip()) and "\0" not in value:
            outputs[key.strip()] = value
        elif line.strip():
            raise InputError(
                f"line {line_number} is not name=value, with a name such as row_count and a one-line value"
            )
    return outputs


def validate_outputs(step_outputs: Iterable[Outputs], instance_ids: Collection[str]) -> None:
    """Raise InputError if the outputs of a run's steps name another instance, or are too large for any one."""
    sizes: Counter[str] = Counter()
    for outputs in step_outputs:
        for key, value in outputs.items():
            instance_id, _, name = key.rpartition(":")
            if instance_id and instance_id not in instance_ids:
                raise InputError(f"the output {key[:100]} names an instance that is not part of this run")
            sizes[instance_id] += len(name.encode()) + len(value.encode())
    if sizes.pop("", 0) + max(sizes.values(), default=0) > MAX_INSTANCE_OUTPUT_BYTES:
        raise InputError(f"the outputs of one instance exceed the limit of {MAX_INSTANCE_OUTPUT_BYTES:,} bytes")


def select_instance_outputs(outputs: Outputs, instance_id: str) -> Outputs:
    """Return the outputs that apply to `instance_id`, by name. Its own override those of the whole run."""
    prefix = f"{instance_id}:"
    shared = {key: value for key, value in outputs.items() if ":" not in key}
    return shared | {key.removeprefix(prefix): value for key, value in outputs.items() if key.startswith(prefix)}


def collect_member_failures(step_outputs: Mapping[str, Outputs]) -> dict[str, str]:
    """Return the reason, by instance ID, for each member of a batch that a step has reported as failed."""
    suffix = f":{FAILURE_OUTPUT}"
    return {
        key.removesuffix(suffix): f"step {step}: {value}"
        for step, outputs in reversed(list(step_outputs.items()))
        for key, value in outputs.items()
        if key.endswith(suffix) and value.strip()
    }


def encode_outputs(outputs: Outputs) -> str | None:
    """Return the stored form of `outputs`, which is None if there are none."""
    return msgspec.json.encode(outputs).decode() if outputs else None


def decode_outputs(encoded: str | None) -> Outputs:
    """Return the outputs that `encode_outputs` stored."""
    return msgspec.json.decode(encoded, type=dict[str, str]) if encoded else {}
