"""The child process that computes forecasts for the deadline alerts and the web server, and its client.

A forecast can take seconds, and in a thread it would hold the GIL. Each request and each reply is one line.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from tidegate.scheduler.model.definitions import JobDefinition, Settings
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.queries.forecast import compute_forecast, compute_forecast_from_snapshot
from tidegate.scheduler.rendering.timeline_bars import parse_timestamp
from tidegate.scheduler.simulation.results import Miss
from tidegate.signals.errors import TidegateError
from tidegate.signals.time.wall_time import DAY

MAX_INTERVAL_SECONDS = 60.0
_FORECASTS_PER_DEADLINE = 20
_MAX_HORIZON_SECONDS = 6 * 3600.0
_MAX_MISSES_PER_FORECAST = 200  # since the scheduler stores them within one iteration


class PredictedMiss(Struct):
    boundary: int
    miss: Miss


class DeadlineForecast(Struct):
    misses: list[PredictedMiss] = []  # that no earlier forecast reported
    valid_seconds: float = MAX_INTERVAL_SECONDS  # unless the state changes
    cpu_seconds: float = 0.0


def is_watched(job: JobDefinition, settings: Settings) -> bool:
    """Return whether `job` has a schedule, a deadline and an alert target, and so needs forecasts."""
    has_schedule = job.schedule.has_fires and not job.external
    return has_schedule and job.deadline is not None and bool(settings.notify or job.notify)


class Forecaster:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._reported_deadlines: dict[tuple[str, int], float] = {}  # deadlines, by job and boundary

    def compute_forecast(self) -> DeadlineForecast:
        """Return the new misses among fired instances and each job's next. Later ones would repeat the alert."""
        cpu_started_at, settings = time.process_time(), self._project.get_settings()
        with self._project.open_snapshot() as snapshot:
            now = snapshot.now
            timelines = {
                name: snapshot.get_timeline(name)
                for name in snapshot.jobs
                if is_watched(snapshot.get_job(name), settings)
            }
            next_instances = {
                name: timeline.find_after(timeline.find_last_fired(now).boundary)
                for name, timeline in timelines.items()
            }
            delays = (instance.fires_at - now for instance in next_instances.values())
            horizon = max((delay for delay in delays if delay <= _MAX_HORIZON_SECONDS), default=0.0)
            # A job of unknown duration takes no time here, so that an estimate without data never raises an alert.
            simulation = compute_forecast_from_snapshot(self._project, snapshot, horizon + 1, default_duration=0.0)

        self._reported_deadlines = {
            key: deadline for key, deadline in self._reported_deadlines.items() if deadline > now
        }
        forecast = DeadlineForecast()
        for miss in simulation.misses:
            instance = timelines[miss.job].find_by_id(miss.instance) if miss.job in timelines else None
            if instance and instance.boundary <= next_instances[miss.job].boundary:
                key, deadline = (miss.job, instance.boundary), parse_timestamp(miss.deadline_at)
                if (
                    deadline > now
                    and key not in self._reported_deadlines
                    and len(forecast.misses) < _MAX_MISSES_PER_FORECAST
                ):
                    self._reported_deadlines[key] = deadline
                    forecast.misses.append(PredictedMiss(instance.boundary, miss))
        # An overrun is no event, so only polling detects one while instances are unfinished.
        if any(parse_timestamp(simulated.due_at) <= now for simulated in simulation.instances):
            deadlines = (
                parse_timestamp(simulated.deadline_at) for simulated in simulation.instances if simulated.deadline_at
            )
            intervals = [(deadline - now) / _FORECASTS_PER_DEADLINE for deadline in deadlines if deadline > now]
            forecast.valid_seconds = min([MAX_INTERVAL_SECONDS, *intervals])
        if len(forecast.misses) == _MAX_MISSES_PER_FORECAST:
            forecast.valid_seconds = 0.0
        forecast.cpu_seconds = time.process_time() - cpu_started_at
        return forecast


class _Reply(Struct):
    result: msgspec.Raw
    error: str | None = None


class ForecastProcess:
    """The client of one child process, which exits when its standard input closes, and so with its parent.

    A request raises `OSError` if the child has died, and `TidegateError` if it cannot read the project.
    """

    def __init__(self, jobs_file: Path, niceness: int = 0) -> None:
        command = [sys.executable, "-P", "-m", __name__, str(jobs_file)]
        # In its own process group, the child does not receive the terminal's SIGINT.
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
        os.setpriority(os.PRIO_PROCESS, self._process.pid, max(niceness, os.nice(0)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._process.__exit__(*exception)

    def kill(self) -> None:
        """Kill the child, which is safe because it only reads."""
        self._process.kill()

    def forecast_deadlines(self) -> DeadlineForecast:
        """Return the predicted misses that this process has not reported yet."""
        return msgspec.json.decode(self._send_request(b"deadlines\n"), type=DeadlineForecast)

    def forecast_next_day(self) -> bytes:
        """Return the `Simulation` of the next 24 hours, as JSON."""
        return bytes(self._send_request(b"day\n"))

    def _send_request(self, line: bytes) -> msgspec.Raw:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(line)
        self._process.stdin.flush()
        try:
            reply = msgspec.json.decode(self._process.stdout.readline(), type=_Reply)
        except msgspec.DecodeError:
            raise ChildProcessError(f"forecast process {self._process.pid} exited before it replied") from None
        if reply.error is not None:
            raise TidegateError(reply.error)
        return reply.result


def _serve_requests(jobs_file: Path) -> None:
    project = Project(jobs_file)
    forecaster = Forecaster(project)
    for line in sys.stdin.buffer:
        reply: dict[str, object]
        try:
            reply = {"result": compute_forecast(project, DAY) if line == b"day\n" else forecaster.compute_forecast()}
        except TidegateError as error:
            reply = {"result": None, "error": str(error).encode(errors="backslashreplace").decode()}
        sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # exit silently if the parent has exited
    _serve_requests(Path(sys.argv[1]))
