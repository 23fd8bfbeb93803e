"""Edits a job's dependencies in its file. An edit is validated first, and written atomically."""

import difflib
import hashlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from tidegate.scheduler.loader.project_loader import load_definitions
from tidegate.scheduler.model.definitions import Definitions, Problem
from tidegate.scheduler.model.records import AuditEntry
from tidegate.scheduler.operations.dependency_entries import (
    Upstream,
    UpstreamNames,
    parse_entries,
    to_upstream_entry,
)
from tidegate.scheduler.operations.rule_changes import compute_rule_changes, describe_rule_changes, is_limited_to_rules
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.dependency_preview import Coming, preview_dependencies
from tidegate.signals.errors import InputError
lazy from tidegate.scheduler.operations.yaml_editor import edit_dependencies

_SAVE_LOCK = threading.Lock()


class FileChangedError(InputError):
    """The file was modified after the editor read it."""


class Dependencies(Struct):
    job: str
    file: str
    version: str  # of the file; an edit must send it back
    upstreams: list[Upstream]  # as written, with full names
    coming: list[Coming]
    inherited: list[Upstream] = []  # from its group; an edit keeps these
    affected_jobs: list[str] = []  # the jobs whose `depends_on` this is: more than one in a matrix


class Edit(Struct):
    coming: list[Coming]
    diff: str  # empty if nothing would change
    problems: list[Problem]  # the problems that the edit would add to `check`
    affected_jobs: list[str] = []  # more than one in a matrix
    summary: str = ""  # what changes, as the audit log describes it

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]


def read_dependencies(project: Project, snapshot: ProjectSnapshot, job_name: str) -> Dependencies:
    """Return the job's dependencies, with the file version that an edit must send."""
    job = _resolve_editable_job(snapshot, job_name)
    file = snapshot.definitions.locations[job].file
    version = _compute_version((project.directory / file).read_bytes())
    _require_current_definitions(project, snapshot, file)
    declared = snapshot.definitions.declared_dependencies[job]
    return Dependencies(
        job,
        file,
        version,
        list(map(to_upstream_entry, declared.own)),
        _preview_rules(snapshot, job, snapshot.definitions),
        list(map(to_upstream_entry, declared.inherited)),
        _list_affected_jobs(snapshot.definitions, job),
    )


def preview_edit(project: Project, job_name: str, upstreams: Sequence[Upstream], version: str) -> Edit:
    """Return the effect of replacing the job's dependencies with `upstreams`. This writes nothing."""
    with project.open_snapshot() as snapshot:
        return _prepare_edit(project, snapshot, _resolve_editable_job(snapshot, job_name), upstreams, version)[0]


def save_edit(
    project: Project, job_name: str, upstreams: Sequence[Upstream], version: str, actor: str, reason: str | None = None
) -> Edit:
    """Replace the job's dependencies and return the edit. Raise `FileChangedError` if `version` is outdated."""
    with _SAVE_LOCK:
        with project.open_snapshot() as snapshot:
            job = _resolve_editable_job(snapshot, job_name)
            edit, data = _prepare_edit(project, snapshot, job, upstreams, version)
            file = snapshot.definitions.locations[job].file
        if edit.errors:
            raise InputError("\n".join(["`check` refuses this edit, so nothing was saved", *map(str, edit.errors)]))
        if edit.diff:
            _replace_file(project, file, data, version)
            now, detail = time.time(), f"{file}: {edit.summary}"
            with project.get_store(create=True).open_write_transaction() as session:
                for name in edit.affected_jobs:
                    session.requests.insert_audit_entry(AuditEntry(now, actor, "edit", name, detail, reason))
        return edit


def _resolve_editable_job(snapshot: ProjectSnapshot, name: str) -> str:
    """Return the job's name. It may be invalid only through what it depends on, such as a job that does not exist."""
    definitions = snapshot.definitions
    declared = definitions.declared_dependencies.get(name)
    if declared and declared.is_well_formed and not definitions.broken_files:
        return name
    return snapshot.resolve_job_name(name, require_valid=True)


def _prepare_edit(
    project: Project, snapshot: ProjectSnapshot, job: str, upstreams: Sequence[Upstream], version: str
) -> tuple[Edit, bytes]:
    file = snapshot.definitions.locations[job].file
    data = _read_file_at_version(project, file, version)
    _require_current_definitions(project, snapshot, file)
    definitions = snapshot.definitions
    declared = definitions.declared_dependencies[job]
    names, affected_jobs = UpstreamNames(snapshot, declared.group), _list_affected_jobs(definitions, job)
    rules = parse_entries(names, upstreams, declared.own)
    changes, added = compute_rule_changes(declared.own, rules)
    if not added and all(keys == {} for keys in changes):
        return Edit(_preview_rules(snapshot, job, definitions), "", [], affected_jobs), data
    if declared.is_overridden:
        raise InputError(f"{job} gets its `depends_on` from one of its matrix values; edit it by hand")
    added = [{**keys, "job": names.format_reference(keys["job"])} for keys in added]
    try:
        before, main_text = data.decode(), project.path.read_bytes().decode()
    except UnicodeDecodeError:
        raise InputError(f"only UTF-8 files can be edited here; save {file} as UTF-8, or edit it by hand") from None
    entry_name = declared.base_name.removeprefix(f"{declared.group}." if declared.group else "")
    after = edit_dependencies(
        before, main_text if declared.is_default else "", entry_name, changes, added, declared.group
    )
    with tempfile.NamedTemporaryFile() as temporary_file:
        temporary_file.write(after.encode())
        temporary_file.flush()
        edited_definitions = load_definitions(project.path, snapshot.now, {file: Path(temporary_file.name)})
    existing_messages = {problem.message for problem in snapshot.definitions.problems}
    diff = "\n".join(difflib.unified_diff(before.splitlines(), after.splitlines(), file, file, n=2, lineterm=""))
    problems = [problem for problem in edited_definitions.problems if problem.message not in existing_messages]
    summary = describe_rule_changes(declared.own, rules)
    edit = Edit(_preview_rules(snapshot, job, edited_definitions), diff, problems, affected_jobs, summary)
    if not edit.errors and not is_limited_to_rules(definitions, edited_definitions, affected_jobs, rules):
        raise InputError(
            f"this would change more than the dependencies of {job}, as through an anchor; edit it by hand"
        )
    return edit, after.encode()


def _preview_rules(snapshot: ProjectSnapshot, job: str, definitions: Definitions) -> list[Coming]:
    """Return what the next instances of `job` require under its rules in `definitions`."""
    if job not in snapshot.jobs:
        return []
    declared = definitions.declared_dependencies.get(job)
    declared_rules = (*declared.inherited, *declared.own) if declared else ()
    rules = definitions.jobs[job].upstreams if job in definitions.jobs else declared_rules
    known_rules = [rule for rule in rules if rule.job in snapshot.jobs and not snapshot.is_removed(rule.job)]
    return preview_dependencies(snapshot, job, known_rules)


def _list_affected_jobs(definitions: Definitions, job: str) -> list[str]:
    """Return the jobs that share the `depends_on` of `job` through its matrix, including `job`."""
    declared = definitions.declared_dependencies
    base_name = declared[job].base_name
    if declared[job].is_overridden or base_name == job:
        return [job]
    return [name for name, other in declared.items() if other.base_name == base_name and not other.is_overridden]


def _replace_file(project: Project, file: str, data: bytes, version: str) -> None:
    path = (project.directory / file).resolve()
    try:
        if not os.access(path, os.W_OK):
            raise InputError(f"{file} is read-only, so nothing was saved")
        # Hidden, so that no `include` pattern finds it.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tidegate-edit-") as directory:
            with open(temporary_file := Path(directory, "draft"), "wb") as output:
                output.write(data)
                output.flush()
                os.fsync(output.fileno())
            shutil.copymode(path, temporary_file)
            _read_file_at_version(project, file, version)
            temporary_file.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}; nothing was saved") from None


def _read_file_at_version(project: Project, file: str, version: str) -> bytes:
    data = (project.directory / file).read_bytes()
    if _compute_version(data) != version:
        raise _build_conflict_error(file)
    return data


def _require_current_definitions(project: Project, snapshot: ProjectSnapshot, file: str) -> None:
    """The bytes just read must be those that the snapshot's definitions came from."""
    if project.get_definitions() is not snapshot.definitions:
        raise _build_conflict_error(file)


def _build_conflict_error(file: str) -> FileChangedError:
    return FileChangedError(f"{file} has changed since it was read, so nothing was saved; reload, and edit it again")


def _compute_version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
