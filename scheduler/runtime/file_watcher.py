"""Detects changes to the jobs files."""

import logging
from collections.abc import Callable

from tidegate.scheduler.project.project import Project

log = logging.getLogger("tidegate")


class FileWatcher:
    """Calls `request_reload` once the files are unchanged between two polls, since an editor may still be saving."""

    def __init__(self, project: Project, request_reload: Callable[[], None]) -> None:
        self._project, self._request_reload = project, request_reload
        self._signature: object = None
        self._loaded_signature: object = None
        self._reported_file: object = None

    def poll_files(self) -> None:
        """Parse changed files in the calling thread, so that the event loop does not have to."""
        previous_signature, self._signature = self._signature, self._project.compute_signature()
        if self._signature != previous_signature or self._signature == self._loaded_signature:
            return
        self._project.get_definitions()
        open_file = self._project.file_with_writer
        if open_file is None:
            self._loaded_signature = self._signature
            self._request_reload()
        elif open_file != self._reported_file:
            log.warning("%s is open for writing; the jobs files are loaded when it is closed", open_file)
        self._reported_file = open_file
