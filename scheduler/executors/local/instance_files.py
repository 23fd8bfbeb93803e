"""The files that `$TG_INSTANCES_FILE` names. An attempt's spec has the content, and the step gets a path."""

from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path

from msgspec.structs import replace

from tidegate.scheduler.executors.local.runner_handle import open_private_file
from tidegate.scheduler.model.attempts import AttemptSpec

INSTANCES_VARIABLE = "TG_INSTANCES_FILE"


class InstanceFiles:
    """A file exists from its attempt's start until its result is committed."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._paths = set(directory.glob("*.jsonl"))

    def write_file(self, spec: AttemptSpec) -> AttemptSpec:
        """Write the instances of `spec`, and return a copy whose variable is the file's path."""
        self._directory.mkdir(mode=0o700, exist_ok=True)
        path = self._get_path(spec.key)
        self._paths.add(path)
        with open(path, "w", encoding="utf-8", opener=open_private_file) as file:
            file.write(spec.env[INSTANCES_VARIABLE])
        return replace(spec, env=spec.env | {INSTANCES_VARIABLE: str(path)})

    def remove_files(self, keys: Iterable[str]) -> None:
        """Delete the files of the attempts with `keys`."""
        if self._paths:
            self._remove_paths(self._paths.intersection(map(self._get_path, keys)))

    def remove_other_files(self, kept_keys: Iterable[str]) -> None:
        """Delete the files that an earlier process left, except those of the attempts with `kept_keys`."""
        if self._paths:
            self._remove_paths(self._paths.difference(map(self._get_path, kept_keys)))

    def _remove_paths(self, paths: set[Path]) -> None:
        for path in paths:
            path.unlink(missing_ok=True)
        self._paths -= paths

    def _get_path(self, key: str) -> Path:
        return self._directory / f"{blake2b(key.encode(), digest_size=12).hexdigest()}.jsonl"
