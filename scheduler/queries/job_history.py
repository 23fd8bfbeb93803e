"""Facts about the past executions of jobs."""

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.project.snapshot import ProjectSnapshot
lazy from tidegate.scheduler.store import OutcomeSummary


def get_latest_ok_boundaries(snapshot: ProjectSnapshot) -> dict[str, int]:
    """Return the latest OK boundary of each job that has one, including the history under its previous name."""
    stored_boundaries = snapshot.session.summaries.get_latest_ok_boundaries()
    return {
        job: max(stored_boundaries[name] for name in names)
        for job in snapshot.jobs
        if (names := stored_boundaries.keys() & snapshot.reader.get_stored_names(job))
    }


def count_recent_outcomes(snapshot: ProjectSnapshot, seconds: int) -> list[OutcomeSummary]:
    """Return the totals, by job and state, of the windows that ended in the last `seconds`."""
    return snapshot.session.summaries.count_outcomes_since(int(snapshot.now) - seconds)


def get_median_duration(snapshot: ProjectSnapshot, job: str) -> float | None:
    """Return the median seconds of the latest successful executions of `job`, or None if it has none."""
    return snapshot.reader.get_median_duration(job)


def get_median_step_seconds(snapshot: ProjectSnapshot, job: JobDefinition) -> dict[str, float]:
    """Return the median seconds of the steps of `job`, by step name."""
    return snapshot.session.summaries.get_median_step_seconds(job)


def get_instance_definition(snapshot: ProjectSnapshot, job: str, boundary: int) -> JobDefinition:
    """Return the definition that the instance's execution started with, or the current one if none has started."""
    execution = snapshot.get_signal_execution(job, boundary)
    if execution and execution.definition:
        return snapshot.reader.read_definition(execution.definition)
    return snapshot.get_job(job)


def list_failed_instances(snapshot: ProjectSnapshot, jobs: set[str]) -> list[tuple[str, int]]:
    """Return the job and boundary of each failed instance of `jobs`, without cancelled and skipped ones."""
    keys = snapshot.reader.list_failed()
    return [key for key in keys if key[0] in jobs and snapshot.signal_cache.get_state(*key) == "failed"]
