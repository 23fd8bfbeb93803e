"""Reads the keys that locate the store from an invalid jobs file, so that `cancel` and `pause` still reach it."""

import re
from contextlib import suppress
from pathlib import Path

import yaml

from tidegate.scheduler.loader.limits import MAX_BYTES, MAX_DEPTH

_KEYS = ("database", "state_directory")
_TOP_LEVEL_ENTRY = re.compile(rf"""^["']?(?:{"|".join(_KEYS)})["']?[ \t]*:.*(?:\n[ \t]+.*)*""".encode(), re.MULTILINE)


def recover_store_location(jobs_file: Path) -> dict[str, str]:
    """Return the unvalidated values of `database` and `state_directory`, as far as they can be parsed."""
    try:
        if not jobs_file.is_file() or jobs_file.stat().st_size > MAX_BYTES:
            return {}
        data = jobs_file.read_bytes()
    except OSError:
        return {}
    anchors: dict[str | None, str] = {}
    values = _parse_top_level_scalars(data, anchors)
    for entry in _TOP_LEVEL_ENTRY.findall(data):  # those after the syntax error
        values = _parse_top_level_scalars(entry, anchors) | values
    return {key: values[key] for key in _KEYS if values.get(key, "") not in ("", "~", "null")}


def _parse_top_level_scalars(data: bytes, anchors: dict[str | None, str]) -> dict[str, str]:
    """Parse up to the first syntax error, and add each anchored scalar to `anchors`."""
    keys_and_values: list[str] = []
    depth = 0
    with suppress(yaml.YAMLError, UnicodeDecodeError):
        for event in yaml.parse(data, yaml.CBaseLoader):
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = event.value
            if depth == 1 and isinstance(event, yaml.NodeEvent):
                keys_and_values.append(
                    "" if isinstance(event, yaml.CollectionStartEvent) else anchors.get(event.anchor, "")
                )
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                break
    return dict(zip(keys_and_values[::2], keys_and_values[1::2], strict=False))
