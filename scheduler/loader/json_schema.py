"""The JSON Schema of the jobs file, for editors. Run this module to print it."""

import json
from typing import Any

from tidegate.scheduler.loader.calendar_builder import CALENDAR
from tidegate.scheduler.loader.key_specs import (
    DBT,
    DEPENDENCY,
    GROUP,
    JOB,
    KUBERNETES,
    MAIN_FILE,
    MATRIX_VALUE_KEYS,
    NOTIFY,
    STEP,
    TENANT,
)
from tidegate.scheduler.loader.value_types import Key, MappingType, Schema


def build_json_schema() -> dict[str, Any]:
    """Return the JSON Schema of the main jobs file."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Tidegate jobs file",
        **_describe_mapping(MAIN_FILE),
        "anyOf": [{"required": ["jobs"]}, {"required": ["groups"]}, {"required": ["include"]}],
        "$defs": {
            mapping.name: _describe_mapping(mapping)
            for mapping in (JOB, GROUP, DBT, MATRIX_VALUE_KEYS, STEP, DEPENDENCY, NOTIFY, KUBERNETES, TENANT, CALENDAR)
        },
    }


def _describe_mapping(mapping: MappingType) -> Schema:
    schema: Schema = {
        "type": "object",
        "properties": {name: _describe_key(key, name in mapping.required) for name, key in mapping.keys.items()},
        "additionalProperties": False,
    }
    if mapping.required:
        schema["required"] = list(mapping.required)
    if mapping.ignored_prefix:
        schema["patternProperties"] = {f"^{mapping.ignored_prefix}": True}
    return schema


def _describe_key(key: Key, required: bool) -> Schema:
    schema = key.value_type.build_schema()
    if not required:
        alternatives = schema["anyOf"] if list(schema) == ["anyOf"] else [schema]
        schema = {"anyOf": [*alternatives, {"type": "null"}]}
    return {"description": key.help, **schema}


if __name__ == "__main__":
    print(json.dumps(build_json_schema(), indent=2))
