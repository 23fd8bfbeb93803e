"""A job's numeric outputs over time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tidegate.scheduler.model.outputs import decode_outputs
from tidegate.scheduler.project.snapshot import ProjectSnapshot

_MAX_SERIES = 12
_MAX_MAGNITUDE = 1e300  # so that the difference of two values is finite


class OutputSeries(NamedTuple):
    """The values of one output, as pairs of an instance ID and a number, in time order."""

    step: str
    name: str
    points: list[tuple[str, float]]


def list_output_series(snapshot: ProjectSnapshot, job: str, instance_ids: Sequence[str]) -> list[OutputSeries]:
    """Return a series for each numeric output of `instance_ids`, with its latest values."""
    timeline = snapshot.get_timeline(job)
    boundaries = {instance.id: instance.boundary for instance in map(timeline.find_by_id, instance_ids) if instance}
    if not boundaries:
        return []
    ids_by_boundary = {boundary: instance_id for instance_id, boundary in boundaries.items()}
    values: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    first, last = min(ids_by_boundary), max(ids_by_boundary)
    # A batch's attempts are stored under its first member, which may precede the range.
    attempts = [attempt for attempt in snapshot.reader.read_instance_attempts(job, first) if attempt.boundary < first]
    attempts += snapshot.reader.read_attempts(job, first, last)
    for attempt in sorted(attempts, key=lambda attempt: (attempt.number, attempt.position)):
        for key, text in decode_outputs(attempt.outputs).items():
            owner, _, name = key.rpartition(":")
            instance_id = owner or ids_by_boundary.get(attempt.boundary, "")
            with suppress(ValueError):
                if instance_id in boundaries and name != "digest" and math.fabs(float(text)) < _MAX_MAGNITUDE:
                    values[attempt.step, name][instance_id] = float(text)
    return [
        OutputSeries(step, name, sorted(points.items(), key=lambda point: boundaries[point[0]]))
        for (step, name), points in list(values.items())[:_MAX_SERIES]
    ]
