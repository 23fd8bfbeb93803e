"""Reports the results of detached attempts whose runners are on this machine, whether this process leads or not."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from tidegate.scheduler.operations.detached_results import collect_results, find_state_directories
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.store import LeadershipLost, StoreError

log = logging.getLogger("tidegate")


class DetachedCollector:
    """Runs one thread for each reachable location that has detached attempts."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._threads: dict[str, threading.Thread] = {}
        self._is_closed = False

    def poll_locations(self) -> None:
        """Start a thread for each reachable location that has none."""
        with suppress(StoreError):  # the scheduler reports this itself
            directories = find_state_directories(self._project, _read_locations_by_key(self._project))
            for location, directory in directories.items():
                if not (self._is_closed or (location in self._threads and self._threads[location].is_alive())):
                    self._threads[location] = threading.Thread(
                        target=self._collect_results, args=(location, directory), name="collector", daemon=True
                    )
                    self._threads[location].start()

    def close(self) -> None:
        """End the threads, without waiting for them."""
        self._is_closed = True

    def _collect_results(self, location: str, state_directory: Path) -> None:
        """After an error, the runners keep their results for the next thread."""
        try:
            collect_results(self._project, location, state_directory, lambda keys: not keys or self._is_closed)
        except StoreError, LeadershipLost:
            pass
        except OSError as error:
            log.error("cannot collect the results of the attempts in %s: %s", location, error)


def count_unreachable_attempts(project: Project) -> int:
    """Return the number of detached attempts whose results this machine cannot collect."""
    locations_by_key = _read_locations_by_key(project)
    directories = find_state_directories(project, locations_by_key)
    return sum(location not in directories for location in locations_by_key.values())


def _read_locations_by_key(project: Project) -> dict[str, str]:
    with project.get_store().open_read_transaction() as session:
        return session.detached_attempts.get_locations_by_key()
