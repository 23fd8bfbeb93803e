"""A jobs file and the state that belongs to it."""

import os
import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

from tidegate.scheduler.loader.file_discovery import (
    compute_files_signature,
    find_jobs_file,
    get_display_name,
    list_files,
)
from tidegate.scheduler.loader.open_files import find_file_with_writer
from tidegate.scheduler.loader.project_loader import load_definitions
from tidegate.scheduler.loader.store_location import recover_store_location
from tidegate.scheduler.model.definitions import Definitions, Problem, Settings
from tidegate.scheduler.project.state_directory import DEFAULT_NAME, STATE_DIRECTORY_VARIABLE, StateDirectory
from tidegate.scheduler.remote.target import URL_VARIABLE
from tidegate.signals.errors import InputError
lazy from tidegate.scheduler.model.public_url import PublicUrl
lazy from tidegate.scheduler.project.job_indexes import JobIndexCache
lazy from tidegate.scheduler.project.pairing import Pairing
lazy from tidegate.scheduler.project.snapshot import ProjectSnapshot, build_definitions_error
lazy from tidegate.scheduler.project.store_ownership import Ownership
lazy from tidegate.scheduler.store import Store

TEST_MARKER_VARIABLE = "TIDEGATE_IN_TEST"  # set for the steps of `tidegate test`
WRITER_TIMEOUT_SECONDS = 3.0
_WRITER_POLL_SECONDS = 0.02


class Project:
    """A thread-safe handle on a jobs file, its state directory and its store."""

    _pairing: Pairing

    def __init__(self, path: Path) -> None:
        self.path = path
        self.directory = path.parent
        self.accepts_other_project = False  # for `serve --take-ownership`
        self.public_url: PublicUrl | None = None  # from `serve --public-url`
        self.command_options: list[str] | None = None  # how a remote client selects this project
        self.file_with_writer: Path | None = None  # why the last call of `get_definitions` did not reload
        self._state: StateDirectory | None = None
        self._is_paired = False
        self._include: tuple[str, ...] = ()
        self._lock = threading.RLock()
        self._definitions: Definitions | None = None
        self._signature: object = None
        self._settings: Settings | None = None
        self._store: Store | None = None

    @classmethod
    def from_definitions(cls, definitions: Definitions) -> Self:
        """Return the project of `definitions`, which it uses until a file changes, and does not load again."""
        project = cls(definitions.path)
        project._definitions, project._settings, project._include = (
            definitions,
            definitions.settings,
            definitions.include,
        )
        project._signature = project.compute_signature()
        return project

    def compute_signature(self) -> object:
        """Return a value that changes whenever a jobs file changes."""
        return compute_files_signature(self.path, self._include)

    def get_definitions(self) -> Definitions:
        """Return the definitions, as the same object until a file has changed and its writer has closed it."""
        with self._lock:
            if self._definitions is not None and self.compute_signature() == self._signature:
                self.file_with_writer = None
                return self._definitions
            deadline = time.monotonic() + WRITER_TIMEOUT_SECONDS
            while (loaded := self._load_complete_files()) is None:
                if self._definitions is not None and self.file_with_writer:
                    return self._definitions
                if time.monotonic() > deadline:
                    self._definitions = self._definitions or self._build_incomplete_definitions()
                    return self._definitions
                time.sleep(_WRITER_POLL_SECONDS)
            self._definitions, self._signature = loaded
            self._settings = self._definitions.settings or self._settings
            return self._definitions

    def get_settings(self) -> Settings:
        """Return the last valid settings, or raise `InputError` if there have been none."""
        definitions = self.get_definitions()
        if self._settings is None:
            raise build_definitions_error(definitions.errors)
        return self._settings

    @property
    def state(self) -> StateDirectory:
        """The state directory. It is fixed once the store exists, so a change of the setting needs a restart."""
        with self._lock:
            if self._state is None:
                name = self._get_location_setting("state_directory", STATE_DIRECTORY_VARIABLE) or DEFAULT_NAME
                self._state = StateDirectory(self.directory / os.path.expanduser(name))
            return self._state

    @property
    def state_dir(self) -> Path:
        return self.state.path

    @property
    def logs_dir(self) -> Path:
        return self.state_dir / "logs"

    def get_store(self, create: bool = False) -> Store:
        """Return the store, or raise `InputError` if it, the jobs file and the state directory do not belong together.

        Pass `create` before any write: it creates the state directory and the store, and records their pairing.
        """
        with self._lock:
            if self._store is None or not self._store.exists:
                self._state, self._is_paired = None, False
                self._pairing = self.build_pairing()
                self._store = self._pairing.open_store()
            if create and not self._is_paired:
                self._store = self._pairing.record_pairing(self._store)
                self._is_paired = True
            return self._store

    def build_pairing(self) -> Pairing:
        """Return a new `Pairing` for the current settings."""
        if os.environ.get(TEST_MARKER_VARIABLE):
            raise InputError(
                "this command runs in a step of `tidegate test`, so it may not open a store. To skip it in tests, "
                f"check ${TEST_MARKER_VARIABLE} in the step"
            )
        url = self._get_location_setting("database", "TIDEGATE_DATABASE")
        return Pairing(self.get_definitions(), self.state, url, check_project=not self.accepts_other_project)

    @contextmanager
    def read_ownership(self) -> Iterator[Ownership]:
        """Yield the `Ownership` of the store, in a read transaction."""
        definitions, store = self.get_definitions(), self.get_store()
        with store.open_read_transaction() as session:
            yield Ownership(store, session, self.state, definitions)

    @contextmanager
    def open_snapshot(self) -> Iterator[ProjectSnapshot]:
        """Yield a read-only snapshot of the project, in which the latest edits of the files count as loaded."""
        definitions, store = self.get_definitions(), self.get_store()
        with store.open_read_transaction() as session:
            definitions = Ownership(store, session, self.state, definitions).get_effective_definitions()
            yield ProjectSnapshot(session, definitions, time.time(), self._job_index_cache)

    def format_command(self, *arguments: str) -> str:
        """Return a `tidegate` command line with `arguments` that selects this project from the working directory."""
        if self.command_options is not None:
            return shlex.join(["tidegate", *self.command_options, *arguments])
        try:
            is_default = find_jobs_file(None) == self.path and not os.environ.get(URL_VARIABLE)
        except InputError, FileNotFoundError:  # a deployment may have deleted the working directory
            is_default = False
        return shlex.join(["tidegate", *([] if is_default else ["-c", str(self.path)]), *arguments])

    def close(self) -> None:
        """Close the store, if it is open."""
        with self._lock:
            if self._store:
                self._store.close()
                self._store = None

    @cached_property
    def _job_index_cache(self) -> JobIndexCache:
        return JobIndexCache()

    def _get_location_setting(self, key: str, variable: str) -> str | None:
        """Return the setting even while the jobs file is invalid, so that `cancel` and `pause` reach the store."""
        self.get_definitions()
        if self._settings:
            value: str | None = getattr(self._settings, key)
            return value
        return os.environ.get(variable) or recover_store_location(self.path).get(key)

    def _load_complete_files(self) -> tuple[Definitions, object] | None:
        """Return the definitions and their signature, or None if a file has a writer or changed during the load."""
        include = self._include
        signature = compute_files_signature(self.path, include)
        self.file_with_writer = find_file_with_writer(list_files(self.path, include))
        if self.file_with_writer:
            return None
        definitions = load_definitions(self.path, time.time())
        self._include = definitions.include
        files = list_files(self.path, definitions.include)
        if compute_files_signature(self.path, include) != signature:
            return None
        if definitions.include != include:
            signature = compute_files_signature(self.path, definitions.include)
            self.file_with_writer = find_file_with_writer(files)
        return None if self.file_with_writer else (definitions, signature)

    def _build_incomplete_definitions(self) -> Definitions:
        name = get_display_name(self.file_with_writer or self.path, self.directory)
        problem = Problem(name, 1, "a process is still writing this file", "wait until it has closed the file")
        return Definitions(
            self.path, None, {}, {}, frozenset({get_display_name(self.path, self.directory)}), [problem], ()
        )
