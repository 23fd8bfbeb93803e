"""Decides which state directory owns a store, and so whose jobs file may change the stored definitions."""

import os
import socket
import time
from functools import cached_property

from msgspec.structs import replace

from tidegate.scheduler.model.definitions import Definitions, SourceLocation
from tidegate.scheduler.model.holiday_data import keep_stored_holidays
from tidegate.scheduler.model.job_catalog import compute_digest
from tidegate.scheduler.model.records import AuditEntry, JobRecord
from tidegate.scheduler.model.zone_rules import get_pinned_offsets, pin_job
from tidegate.scheduler.project.state_directory import StateDirectory
from tidegate.scheduler.store import Session, Store, StoreOwner
from tidegate.signals.errors import InputError
from tidegate.signals.escaping import escape_unprintable

_MAX_LISTED_JOBS = 5


class Ownership:
    """The relation of a state directory and its definitions to a store, within one transaction."""

    def __init__(self, store: Store, session: Session, state: StateDirectory, definitions: Definitions) -> None:
        self._store = store
        self._session = session
        self._state = state
        self._definitions = definitions
        self._owner = session.identity.read_owner()

    @cached_property
    def stored_jobs(self) -> dict[str, JobRecord]:
        return {name: record for name, record in self._session.reader.read_jobs().items() if not record.removed}

    @cached_property
    def is_owner(self) -> bool:
        """Whether the state directory owns the store, or may as the first to use it."""
        if self._store.is_inside(self._state.path):
            return True  # the store is inside it, and is moved and copied with it
        owner, candidate = self._owner, self._build_candidate()
        if owner is None:
            return not self.stored_jobs or self._is_unrecorded_owner()
        if candidate is None or candidate.directory_id != owner.directory_id:
            return False
        is_moved_or_restored = owner.path == candidate.path or not os.path.exists(owner.path)
        return owner.inode == candidate.inode or (owner.hostname == candidate.hostname and is_moved_or_restored)

    @cached_property
    def differing_jobs(self) -> list[str]:
        """The jobs that loading the definitions would add, edit or remove."""
        definitions, stored = self._definitions, self.stored_jobs
        if definitions.settings is None:
            return []
        pins_by_zone = get_pinned_offsets(stored)
        changed = [
            name
            for name, job in definitions.jobs.items()
            if name not in stored
            or stored[name].definition != keep_stored_holidays(pin_job(job, pins_by_zone), stored[name])
        ]
        return changed + [
            name for name, record in stored.items() if not definitions.may_define(name, record.definition, record.file)
        ]

    @cached_property
    def has_outdated_files(self) -> bool:
        """Whether the owner took over with files older than the stored definitions, and has had no valid edit since."""
        digest = self._owner and self._owner.outdated_digest
        if not digest or not self.is_owner:
            return False
        return bool(self._definitions.errors) or digest == compute_digest(self._definitions.jobs)

    def get_effective_definitions(self) -> Definitions:
        """Return the stored definitions if the files are outdated, and otherwise those in the files."""
        return self.get_stored_definitions() if self.has_outdated_files else self._definitions

    def get_stored_definitions(self) -> Definitions:
        """Return the files' settings with the store's jobs."""
        jobs = {name: record.definition for name, record in self.stored_jobs.items()}
        locations = {name: SourceLocation(record.file, 1) for name, record in self.stored_jobs.items()}
        return replace(self._definitions, jobs=jobs, locations=locations)

    def validate_same_project(self, require_jobs: bool = False) -> None:
        """Refuse another project's files. Without `require_jobs`, files with no jobs are accepted, as for a worker."""
        settings = self._definitions.settings
        if settings is None:
            return
        if self._owner and self._owner.project != settings.project:
            stored_name, name = self._owner.project or "not set", settings.project or "not set"
            reason = f"its `project` is {stored_name}, and here it is {name}"
        elif self.stored_jobs and (self._definitions.locations or require_jobs) and not self._shares_job():
            reason = f"it has none of the jobs in {self._definitions.path}, but {_format_jobs(list(self.stored_jobs))}"
        else:
            return
        raise InputError(
            f"the store {self._store.name} belongs to another project{self._describe_owner()}: {reason}. Give each "
            "project its own database or schema. If these files replace that project's, run "
            "`tidegate serve --take-ownership`"
        )

    def validate_command(self) -> None:
        """Refuse a command, other than `serve`, that would run or load differing definitions from a non-owner."""
        if not self.is_owner and self.differing_jobs:
            raise InputError(
                f"the store {self._store.name} belongs to another state directory{self._describe_owner()}, and "
                f"{self._definitions.path} differs from its definitions in {_format_jobs(self.differing_jobs)}. Run "
                "the command there, or try an edit with `tidegate test`. To deploy these files, run `tidegate serve` "
                "here and stop the other one"
            )

    def build_owner(self, is_outdated: bool) -> StoreOwner | None:
        """Return the record that makes this state directory the owner, or None if that is stored already."""
        candidate, settings = self._build_candidate(), self._definitions.settings
        if candidate is None or settings is None:
            return None
        if is_outdated and self._owner:
            digest = self._owner.outdated_digest if self.has_outdated_files else compute_digest(self._definitions.jobs)
            candidate = replace(candidate, project=self._owner.project, outdated_digest=digest)
        else:
            candidate = replace(candidate, project=settings.project)
        return None if candidate == self._owner else candidate

    def build_audit_entry(self, new_owner: StoreOwner) -> AuditEntry | None:
        """Return the audit entry for a change of ownership to `new_owner`, or None if there is no change."""
        if self.is_owner:
            return None
        previous = f", in place of {self._owner}" if self._owner else ""
        return AuditEntry(time.time(), "scheduler", "ownership taken", None, f"{new_owner} owns the store{previous}")

    def _build_candidate(self) -> StoreOwner | None:
        identity, path = self._state.read_identity(), self._state.path
        if identity is None:
            return None
        return StoreOwner(
            identity.directory_id,
            escape_unprintable(socket.gethostname()),
            escape_unprintable(str(path)),
            path.stat().st_ino,
        )

    def _is_unrecorded_owner(self) -> bool:
        """A format 0001 store records only where its last scheduler ran: `HOST:PATH`, or no path with workers."""
        last_location = self._session.identity.get_last_executor_location()
        if last_location == self._state.location:
            return True
        hostname, _, path = last_location.partition(":")
        is_location_unknown = not path or (hostname == socket.gethostname() and not os.path.exists(path))
        return is_location_unknown and self._state.has_run_scheduler() and self._shares_job()

    def _shares_job(self) -> bool:
        previous_names = (*job.previous_names for job in self._definitions.jobs.values())
        return not self.stored_jobs.keys().isdisjoint([*self._definitions.locations, *previous_names])

    def _describe_owner(self) -> str:
        return f" ({self._owner})" if self._owner else ""


def _format_jobs(names: list[str]) -> str:
    remainder = f" and {len(names) - _MAX_LISTED_JOBS} more" if len(names) > _MAX_LISTED_JOBS else ""
    return ", ".join(names[:_MAX_LISTED_JOBS]) + remainder
