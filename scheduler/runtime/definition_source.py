"""Selects the definitions that a scheduler loads: those in its files, or the stored ones if its files are older."""

import logging

from tidegate.scheduler.model.definitions import Definitions, JobDefinition
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.store_ownership import Ownership
from tidegate.scheduler.store import Leadership

log = logging.getLogger("tidegate")


class DefinitionSource:
    """A `serve` keeps one instance through all its terms. No clocks are compared, only the order of observations."""

    def __init__(self, project: Project, serving: bool, take_ownership: bool = False) -> None:
        self._project = project
        self._serving = serving
        self._take_ownership = take_ownership
        self._observed_jobs: dict[str, JobDefinition] | None = None
        self._observed_generation = 0  # of the stored definitions, when the files' jobs last changed

    def validate_service(self) -> None:
        """Raise InputError, before it stands by, if this `serve` could not take ownership."""
        with self._project.read_ownership() as ownership:
            self._validate_takeover(ownership)

    def observe_files(self) -> None:
        """Record the jobs in the current files. Call this regularly while standing by."""
        self._record_observed_jobs(self._project.get_definitions())

    def select_definitions(self, definitions: Definitions, leadership: Leadership, is_reload: bool) -> Definitions:
        """Return what the leader must load in place of `definitions`, and record its ownership."""
        store = self._project.get_store()
        if self._serving:
            self._record_observed_jobs(definitions)
        with store.open_read_transaction() as session:
            ownership = Ownership(store, session, self._project.state, definitions)
            is_outdated = ownership.has_outdated_files
            if not self._serving:
                ownership.validate_command()
                if not ownership.is_owner:
                    return definitions
            elif self._take_ownership:
                is_outdated = False
            elif not (is_reload and ownership.is_owner):
                self._validate_takeover(ownership)
                is_outdated |= session.identity.read_definitions_generation() != self._observed_generation
            is_outdated = is_outdated and bool(ownership.differing_jobs)
            owner = ownership.build_owner(is_outdated)
            audit_entry = ownership.build_audit_entry(owner) if owner else None
            selected = ownership.get_stored_definitions() if is_outdated else definitions
        if owner:
            with store.open_write_transaction() as session:
                session.identity.write_owner(owner)
                if audit_entry:
                    session.requests.insert_audit_entry(audit_entry)
                leadership.confirm_held()
        self._take_ownership = False
        if audit_entry:
            log.info("%s", audit_entry.detail)
        if is_outdated and self._serving:
            log.warning(
                "the jobs in %s are older than the stored definitions, which stay in effect until these files change. "
                "Deploy the current files here; to go back to these, restart with `serve --take-ownership`",
                definitions.path,
            )
        return selected

    def _validate_takeover(self, ownership: Ownership) -> None:
        if not (ownership.is_owner or self._take_ownership):
            ownership.validate_same_project(require_jobs=True)

    def _record_observed_jobs(self, definitions: Definitions) -> None:
        jobs = definitions.jobs
        if self._observed_jobs is not None and (definitions.errors or jobs is self._observed_jobs):
            return
        if jobs != self._observed_jobs:
            with self._project.get_store().open_read_transaction() as session:
                self._observed_generation = session.identity.read_definitions_generation()
        self._observed_jobs = jobs
