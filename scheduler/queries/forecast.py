"""The forecast: a simulation of the store's unfinished work and of the upcoming fires."""

from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.simulation.duration_estimates import DEFAULT_DURATION, DurationEstimator
from tidegate.scheduler.simulation.results import Simulation
from tidegate.scheduler.simulation.scenario import Scenario
from tidegate.scheduler.simulation.simulate import run_simulation

MAX_ATTEMPTS = 30_000  # about a second's work


def compute_forecast(project: Project, horizon_seconds: float) -> Simulation:
    """Return a simulation, to completion, of every instance that is unfinished or fires within `horizon_seconds`."""
    with project.open_snapshot() as snapshot:
        return compute_forecast_from_snapshot(project, snapshot, horizon_seconds, DEFAULT_DURATION)


def compute_forecast_from_snapshot(
    project: Project, snapshot: ProjectSnapshot, horizon_seconds: float, default_duration: float
) -> Simulation:
    """Return the forecast for `snapshot`. A job with no history or `duration` takes `default_duration` seconds."""
    until = snapshot.now + horizon_seconds
    scenario = Scenario(
        definitions=snapshot.definitions,
        settings=project.get_settings(),
        snapshot=snapshot.reader.read_recovery_snapshot(),
        signal_source=snapshot.reader,
        durations=DurationEstimator(snapshot.session.summaries.get_median_step_seconds, default_duration),
        begins_at=snapshot.now,
        last={name: snapshot.get_timeline(name).find_last_fired(until).boundary for name in snapshot.jobs},
        requests=snapshot.reader.read_pending_requests(),
        max_attempts=MAX_ATTEMPTS,
    )
    return run_simulation(scenario)
