"""Opens a project's store. A state directory belongs to one store and one jobs file, and refuses any other."""

import os
import secrets
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote, unquote

from tidegate.scheduler.model.definitions import Definitions
from tidegate.scheduler.project.deployment_symlinks import is_newer_release, validate_survives_swap
from tidegate.scheduler.project.state_directory import (
    DEFAULT_NAME,
    SETTING_NAMES,
    STATE_DIRECTORY_VARIABLE,
    DirectoryIdentity,
    StateDirectory,
    StateLostError,
    find_linked_directory,
)
from tidegate.scheduler.project.store_ownership import Ownership
from tidegate.scheduler.store import Store, StoreLocator
from tidegate.signals.errors import InputError


class Pairing:
    """One combination of jobs file, state directory and database URL."""

    def __init__(self, definitions: Definitions, state: StateDirectory, url: str | None, check_project: bool) -> None:
        self._definitions = definitions
        self._jobs_file = definitions.path
        self._project_directory = definitions.path.parent
        self._state = state
        self._check_project = check_project
        self._validated_identity: DirectoryIdentity | None = None
        self._is_store_replaced = False
        self._locator = locator = StoreLocator(url, self._project_directory, state.path)
        is_default_file = locator.sqlite_file.resolve() == locator.default_file
        self._is_custom_file = not (locator.is_postgres or is_default_file)
        self._address = _encode_path(locator.sqlite_file) if self._is_custom_file else locator.format_postgres_address()

    def record_pairing(self, store: Store) -> Store:
        """Create what is missing, record the pairing, and return the store, which may replace and close `store`."""
        state = self._state
        if self._validated_identity is None and not state.has_run_scheduler():
            self.validate_survives_deployment()
        if self._validated_identity and not state.identity_file.exists():
            raise StateLostError(f"the state directory {state.path} was deleted or moved while in use")
        with state.create_and_lock():
            if state.read_identity() != self._validated_identity:  # another process has paired it meanwhile
                store.close()
                store = self.open_store()
            if self._is_store_replaced:
                state.archive_previous_store_files()
            if not store.exists:
                store = self._locator.open_store(create=True)
            self._record_identity(store)
            state.watch_files(None if self._locator.is_postgres else self._locator.sqlite_file.resolve())
        return store

    def validate_survives_deployment(self) -> None:
        """Raise `InputError` if swapping a deployment's symbolic link would lose the state or the store."""
        validate_survives_swap(self._project_directory, self._state.configured_path, SETTING_NAMES)
        if self._is_custom_file:
            validate_survives_swap(self._project_directory, self._locator.sqlite_file, "`database`")

    def validate_jobs_file(self, identity: DirectoryIdentity | None) -> bool:
        """Return whether this jobs file replaces the recorded one, which was renamed or redeployed."""
        if identity is None or _is_recorded_jobs_file(self._jobs_file, self._state, identity):
            return False
        existing_files = [file for file in _get_recorded_jobs_files(self._state, identity) if os.path.exists(file)]
        if existing_files and not is_newer_release(self._jobs_file, existing_files[0]):
            raise self._build_jobs_file_error(existing_files[0])
        return True

    def probe_store(self, timeout_seconds: float) -> bool:
        """Return whether the store answers within `timeout_seconds`, and `open_store` would not upgrade it."""
        return self._locator.probe_latest_revision(timeout_seconds)

    def open_store(self) -> Store:
        """Return the store if the pairing is valid. This creates nothing: a missing store is read as an empty one."""
        identity = self._state.read_identity()
        try:
            return self._open_validated(identity)
        except InputError:
            if (current_identity := self._state.read_identity()) == identity:
                raise
        return self._open_validated(current_identity)  # another process paired the directory during the validation

    def _open_validated(self, identity: DirectoryIdentity | None) -> Store:
        is_new_jobs_file = self.validate_jobs_file(identity)
        if identity is None or identity.store_address != self._address:
            store_id = self._locator.peek_store_id()  # opening the wrong store would upgrade it
            if identity and store_id not in (None, identity.store_id):
                raise self._build_store_error(identity)
        store = self._locator.open_store(create=False)
        with ExitStack() as on_error:
            on_error.callback(store.close)
            if identity is None and not store.exists:
                self._validate_new_store()
            with store.open_read_transaction() as session:
                is_replaced = False
                if identity and not (store.exists and session.identity.read_store_id() in (None, identity.store_id)):
                    is_replaced = self._is_default_store_replaced(identity)
                    if not is_replaced:
                        raise self._build_store_error(identity)
                ownership = Ownership(store, session, self._state, self._definitions)
                if identity is None and self._state.has_run_scheduler():
                    self._validate_unrecorded_jobs_file(ownership)
                if self._check_project and (is_new_jobs_file or is_replaced or not ownership.is_owner):
                    ownership.validate_same_project()
            on_error.pop_all()
        self._validated_identity, self._is_store_replaced = identity, is_replaced
        return store

    def _is_default_store_replaced(self, identity: DirectoryIdentity) -> bool:
        """Return whether the user deleted the default store, or restored a backup over it."""
        if identity.store_address or self._locator.is_default_store_migrated():
            return False
        return not self._address or not self._locator.default_file.exists()

    def _validate_new_store(self) -> None:
        """Refuse to create a store for an unpaired state directory if the project already has one elsewhere."""
        state = self._state
        if self._is_custom_file and self._locator.default_file.exists():
            raise InputError(
                f"{self._locator.sqlite_file} does not exist, and this project's history is in "
                f"{self._locator.default_file}. Move that file there, or set {SETTING_NAMES} to another directory "
                "for a separate store"
            )
        if state.has_run_scheduler() or state.has_run_worker():
            raise InputError(
                f"the state directory {state.path} has been used before, but there is no store at "
                f"{self._describe_store(self._address)}. Set `database` or "
                f"$TIDEGATE_DATABASE as the service has it. To "
                "start with an empty history, move the state directory away"
            )
        if os.environ.get(STATE_DIRECTORY_VARIABLE):
            return
        if (linked_path := find_linked_directory(self._jobs_file)) not in (None, state.path):
            raise InputError(
                f"`serve` keeps the state of {self._jobs_file} in {linked_path}, not in {state.path}. Set "
                f"${STATE_DIRECTORY_VARIABLE} to the directory that you mean"
            )
        default = StateDirectory(self._project_directory / DEFAULT_NAME)
        if default.path != state.path:
            identity = default.read_identity()
            is_only_jobs_file = self._jobs_file.stem == "tidegate" and default.has_run_scheduler()
            if _is_recorded_jobs_file(self._jobs_file, default, identity) if identity else is_only_jobs_file:
                raise InputError(
                    f"`state_directory` is {state.path}, but this project's state is in {default.path}. Stop `serve` "
                    "and move that directory there; or move it elsewhere, to start with an empty history"
                )

    def _validate_unrecorded_jobs_file(self, ownership: Ownership) -> None:
        """A format 0001 state directory names no jobs file, but each stored job names the file that defined it."""
        stored_files = {record.file for record in ownership.stored_jobs.values()}
        own_files = {self._jobs_file.name, *(location.file for location in self._definitions.locations.values())}
        if self._definitions.settings and not self._definitions.include and stored_files.isdisjoint(own_files):
            for file in sorted(stored_files):
                if os.path.exists(self._project_directory / file):
                    raise self._build_jobs_file_error(self._project_directory / file)

    def _record_identity(self, store: Store) -> None:
        state, previous = self._state, self._state.read_identity()
        jobs_file, real_directory = self._jobs_file, self._project_directory.resolve()
        if previous and real_directory == self._project_directory:
            previous_file = _decode_path(previous.jobs_file)
            if _is_same_file(previous_file, jobs_file):
                jobs_file = previous_file  # a path through a symbolic link stays valid when the link is swapped
        relative_path = Path(os.path.relpath(real_directory / self._jobs_file.name, state.path))
        identity = DirectoryIdentity(
            previous.directory_id if previous else secrets.token_hex(8),
            store.ensure_id(previous.store_id if previous else None),
            self._address,
            _encode_path(jobs_file),
            _encode_path(relative_path) if state.path.is_relative_to(real_directory) else None,
        )
        if identity != previous:
            state.write_identity(identity)

    def _describe_store(self, address: str) -> str:
        return unquote(address) or str(self._locator.default_file)

    def _build_jobs_file_error(self, recorded_file: Path) -> InputError:
        return InputError(
            f"the state directory {self._state.path} belongs to the jobs file {recorded_file}, not to "
            f"{self._jobs_file}. Give each jobs file its own {SETTING_NAMES}, and its own database. If this file "
            "replaces that one, move that one away"
        )

    def _build_store_error(self, identity: DirectoryIdentity) -> InputError:
        expected, actual = self._describe_store(identity.store_address), self._describe_store(self._address)
        if expected == actual:
            problem = f"belongs to a store that is no longer at {expected}. Check the URL, or restore that store"
        else:
            problem = (
                f"belongs to the store {expected}, but this command would use {actual}. Set `database` or "
                "$TIDEGATE_DATABASE to the former"
            )
        if self._definitions.settings is None:
            problem += ", or correct the jobs file, whose errors may hide `database`"
        return InputError(
            f"the state directory {self._state.path} {problem}. To use a different store, set {SETTING_NAMES} to "
            "another directory, or move this one away"
        )


def _get_recorded_jobs_files(state: StateDirectory, identity: DirectoryIdentity) -> list[Path]:
    files = [_decode_path(identity.jobs_file)]
    if identity.relative_jobs_file:
        files.insert(0, Path(os.path.normpath(state.path / _decode_path(identity.relative_jobs_file))))
    return files


def _is_recorded_jobs_file(jobs_file: Path, state: StateDirectory, identity: DirectoryIdentity) -> bool:
    return any(_is_same_file(file, jobs_file) for file in _get_recorded_jobs_files(state, identity))


def _is_same_file(first: Path, second: Path) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _encode_path(path: Path) -> str:
    return quote(os.fsencode(path))


def _decode_path(text: str) -> Path:
    return Path(unquote(text, errors="surrogateescape"))
