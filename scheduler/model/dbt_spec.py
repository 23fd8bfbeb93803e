"""The input of the steps of a dbt job. It is stored in their `env`, so its field names are a format."""

import json
import re
from collections.abc import Mapping
from itertools import count, takewhile

import msgspec
from msgspec import Struct

STEPS_MODULE = "tidegate.scheduler.executors.dbt.steps"
_VARIABLE_PREFIX = "TGDBT_SPEC_"  # the prefix TG_ is not allowed in `env`
_MAX_VALUE_LENGTH = 90_000  # Linux limits one variable to 128 KiB
_TEMPLATE_SYNTAX = re.compile(r"[$~]|\{(?=[{%#])")


class DbtSpec(Struct, frozen=True, omit_defaults=True):
    """One job's work. Paths are relative to the jobs file's directory, and selectors are keyed by unique ID."""

    project_directory: str
    manifest_path: str
    executable: str = "dbt"
    arguments: tuple[str, ...] = ()
    is_exclusive: bool = False  # only one dbt process may run in the project at a time
    is_microbatch: bool = False
    node_id: str | None = None  # None in a job that only tests
    build_selectors: dict[str, str] = {}  # of the node and its unit tests
    test_selectors: dict[str, str] = {}
    checksum: str | None = None  # of the node's file; an edit changes `env`, so `resume` builds the node again


def encode_spec(spec: DbtSpec) -> dict[str, str]:
    """Return `env` entries that hold `spec` as JSON, in which neither templates nor `${NAME}` are recognized."""
    text = json.dumps(msgspec.to_builtins(spec), separators=(",", ":"))
    text = _TEMPLATE_SYNTAX.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    offsets = range(0, len(text), _MAX_VALUE_LENGTH)
    return {f"{_VARIABLE_PREFIX}{index}": text[at : at + _MAX_VALUE_LENGTH] for index, at in enumerate(offsets)}


def decode_spec(env: Mapping[str, str]) -> DbtSpec:
    """Return the specification that `encode_spec` put in `env`."""
    parts = takewhile(bool, (env.get(f"{_VARIABLE_PREFIX}{index}", "") for index in count()))
    return msgspec.json.decode("".join(parts), type=DbtSpec)
