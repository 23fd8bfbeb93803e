"""Reads the parts of dbt's `manifest.json` that determine jobs."""

import os
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tidegate.signals.errors import InputError

SUPPORTED_VERSION = "v12"
_DEFAULT_DIRECTORIES = frozenset({"models", "seeds", "snapshots", "tests", "macros"})
_SOURCE_SUFFIXES = (".sql", ".py", ".csv", ".yml", ".yaml")


class Dependencies(Struct):
    nodes: list[str] = []


class Node(Struct):
    """A model, seed, snapshot, test, source, exposure or function."""

    unique_id: str
    resource_type: str
    name: str
    package_name: str
    fqn: list[str]
    original_file_path: str
    patch_path: str | None = None
    description: str | None = None
    source_name: str = ""
    version: str | int | float | None = None
    checksum: dict[str, str] | str | None = None
    config: dict[str, Any] = {}
    meta: dict[str, Any] = {}
    tags: list[str] = []
    depends_on: Dependencies = msgspec.field(default_factory=Dependencies)

    @property
    def is_buildable(self) -> bool:
        """Whether dbt creates a relation for the node."""
        return self.resource_type in ("model", "seed", "snapshot") and not self.is_ephemeral

    @property
    def file_checksum(self) -> str | None:
        """The SHA-256 of the node's file, if dbt has computed it."""
        checksum = self.checksum
        return checksum.get("checksum") if isinstance(checksum, dict) and checksum.get("name") == "sha256" else None

    @property
    def is_ephemeral(self) -> bool:
        return self.config.get("materialized") == "ephemeral"

    @property
    def is_microbatch(self) -> bool:
        strategy = self.config.get("incremental_strategy")
        return self.config.get("materialized") == "incremental" and strategy == "microbatch"


class Metadata(Struct):
    dbt_schema_version: str
    dbt_version: str | None = None
    project_name: str | None = None
    adapter_type: str | None = None


class Group(Struct):
    name: str
    owner: dict[str, Any] = {}


class _Header(Struct):
    metadata: Metadata


class Manifest(_Header):
    nodes: dict[str, Node]
    sources: dict[str, Node] = {}
    exposures: dict[str, Node] = {}
    unit_tests: dict[str, Node] = {}
    functions: dict[str, Node] = {}
    groups: dict[str, Group] = {}

    def index_enabled_nodes(self) -> dict[str, Node]:
        """Return the enabled nodes of every kind, in the order of their unique IDs."""
        nodes = self.nodes | self.sources | self.exposures | self.unit_tests | self.functions
        return {node_id: node for node_id, node in sorted(nodes.items()) if node.config.get("enabled", True)}

    def find_owner(self, node: Node) -> str | None:
        """Return the `owner` in the `meta` of `node`, else that of its dbt group, else None."""
        meta = node.config.get("meta")
        owner = (isinstance(meta, dict) and meta.get("owner")) or node.meta.get("owner")
        if not owner:
            owner = next((group.owner for group in self.groups.values() if group.name == node.config.get("group")), "")
        if isinstance(owner, dict):
            owner = owner.get("name") or owner.get("email")
        if isinstance(owner, list):
            owner = owner[0] if owner else None
        return str(owner) if owner else None


def read_manifest(path: Path) -> Manifest:
    """Return the manifest at `path`. Raise InputError with a predicate that says why it cannot be used."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise InputError("does not exist") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    try:
        try:
            manifest = msgspec.json.decode(data, type=Manifest)
        except msgspec.ValidationError:
            _validate_version(msgspec.json.decode(data, type=_Header).metadata)
            raise
    except msgspec.ValidationError as error:
        raise InputError(f"is not a dbt manifest: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"is incomplete or is not JSON: {error}") from None
    _validate_version(manifest.metadata)
    return manifest


def _validate_version(metadata: Metadata) -> None:
    version = metadata.dbt_schema_version.rpartition("/")[2].removesuffix(".json")
    if version != SUPPORTED_VERSION:
        raise InputError(
            f"has the schema version {version}, from dbt {metadata.dbt_version}, but Tidegate reads only "
            f"{SUPPORTED_VERSION}, which dbt 1.8 to 1.11 write"
        )


def find_changed_file(manifest: Manifest, manifest_path: Path, project_directory: Path) -> str | None:
    """Return a file of the project that was added, edited or deleted after the manifest was written, or None."""
    own_nodes = (node for node in manifest.nodes.values() if node.package_name == manifest.metadata.project_name)
    checksums = {node.original_file_path: node.file_checksum for node in own_nodes if node.resource_type != "operation"}
    directories = _DEFAULT_DIRECTORIES | {path.partition("/")[0] for path in checksums}
    try:
        written_at, existing_paths = manifest_path.stat().st_mtime_ns, set()
        if not (project_directory / "dbt_project.yml").exists():
            return None  # only the workers have the project
        for path in _iter_source_files(project_directory, sorted(directories)):
            existing_paths.add(path)
            file = project_directory / path
            if file.stat().st_mtime_ns > written_at and not _has_checksum(file, checksums.get(path)):
                return path
    except OSError:  # a file was deleted during the scan
        return None
    return next((path for path in checksums.keys() - existing_paths if not (project_directory / path).exists()), None)


def _iter_source_files(project_directory: Path, directories: list[str]) -> Iterator[str]:
    yield "dbt_project.yml"
    for directory in directories:
        for parent, _, names in os.walk(project_directory / directory):
            relative_parent = os.path.relpath(parent, project_directory)
            yield from (f"{relative_parent}/{name}" for name in names if name.endswith(_SOURCE_SUFFIXES))


def _has_checksum(file: Path, checksum: str | None) -> bool:
    """Return whether `file` has the content that dbt parsed. A checkout changes its time, but not its content."""
    return checksum is not None and sha256(file.read_bytes().strip()).hexdigest() == checksum
