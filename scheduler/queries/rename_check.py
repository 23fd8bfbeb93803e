"""The part of `check` that compares the jobs files with the store."""

from contextlib import closing

from tidegate.scheduler.model.definitions import Definitions, Problem
from tidegate.scheduler.model.job_renames import find_undeclared_renames
from tidegate.scheduler.project.project import Project
from tidegate.signals.errors import TidegateError

STORE_TIMEOUT_SECONDS = 2.0


def find_rename_warnings(definitions: Definitions) -> list[Problem]:
    """Return a warning for each unloaded rename that lacks `renamed_from`.

    A store that is unavailable gives none. So does one of an older format, since opening it would upgrade it.
    """
    if definitions.errors:
        return []
    try:
        with closing(Project.from_definitions(definitions)) as project:
            if project.state.read_identity() is None or not project.build_pairing().probe_store(STORE_TIMEOUT_SECONDS):
                return []
            with project.open_snapshot() as snapshot:
                renames = list(find_undeclared_renames(snapshot.reader.read_jobs(), snapshot.jobs))
    except TidegateError, OSError:
        return []
    warnings = []
    for name, warning in renames:
        if location := definitions.locations.get(name):
            warnings.append(Problem(location.file, location.line, warning, severity="warning", job=name))
    return warnings
