"""Collects the results of detached attempts whose runners are on this machine."""

import socket
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from tidegate.scheduler.executors.local.executor import LocalExecutor
from tidegate.scheduler.executors.local.recovery import read_recorded_keys
from tidegate.scheduler.model.attempts import AttemptSpec
from tidegate.scheduler.project.project import Project
from tidegate.signals.escaping import escape_unprintable

POLL_SECONDS = 0.5


def find_state_directories(project: Project, locations_by_key: dict[str, str]) -> dict[str, Path]:
    """Return the state directory of each location that this process can collect from."""
    directories = {}
    for location in set(locations_by_key.values()):
        host, _, directory = location.partition(":")
        if location == project.state.location:
            directories[location] = project.state_dir
        elif host == socket.gethostname():
            with suppress(OSError):  # it belongs to another user
                if any(locations_by_key.get(key) == location for key in read_recorded_keys(Path(directory))):
                    directories[location] = Path(directory)
    return directories


def collect_results(
    project: Project, location: str, state_directory: Path, is_finished: Callable[[set[str]], bool]
) -> None:
    """Adopt the attempts in `location` until `is_finished` is true for the keys that still have no result."""
    store = project.get_store()

    def list_awaited() -> list[tuple[AttemptSpec, bool]]:
        with store.open_read_transaction() as session:
            return session.detached_attempts.list_awaited_attempts(location)

    with closing(LocalExecutor(project.directory, state_directory, slots=1, jobs_file=project.path)) as executor:
        # Read after the executor owns the directory: a leader there attaches these attempts before it starts any.
        if not (awaited := list_awaited()):
            return
        executor.adopt_attempts([spec for spec, _ in awaited], started_here=state_directory == project.state_dir)
        adopted_keys = {spec.key for spec, _ in awaited}
        while not is_finished(awaited_keys := {spec.key for spec, _ in awaited}) and awaited_keys <= adopted_keys:
            for spec, is_stop_requested in awaited:
                if is_stop_requested:
                    executor.stop(spec.key)
            for result in executor.poll(POLL_SECONDS):
                result.message = result.message and escape_unprintable(result.message)
                with store.open_write_transaction() as session:
                    is_reported = session.detached_attempts.report_result(result)
                if is_reported:
                    executor.acknowledge_results([result])
                    store.wake_leader()
            awaited = list_awaited()
