"""Warns when a new schedule's first instances require upstream history that nothing will run."""

from collections.abc import Callable, Iterator

from tidegate.dependency.resolution import get_required_instances
from tidegate.dependency.window_mapping import map_to_upstream_interval
from tidegate.scheduler.engine.view import EngineView, JobView
from tidegate.scheduler.model.formatting import build_range_arguments, format_id_range
from tidegate.signals.schedule.instance import Instance

_MAX_JOBS_REPORTED = 20
_MAX_INSTANCES_CHECKED = 400


def describe_missing_history(
    engine: EngineView, job_names: list[str], format_command: Callable[..., str]
) -> Iterator[str]:
    """Yield a warning for each upstream whose history one of `job_names` needs, with the commands that supply it."""
    reported_count = 0
    for name in job_names:
        waiting, missing = _find_required_history(engine, engine.jobs[name])
        for upstream, (first, last) in missing.items():
            arguments = [upstream.name, *build_range_arguments(first.id, last.id), "--only", "missing"]
            upstream_option = ["--upstream"] if upstream.upstream else []
            yield (
                f"{name} {format_id_range(waiting[0].id, waiting[-1].id)} will wait for "
                f"{upstream.name} {format_id_range(first.id, last.id)}, from before the schedule began\n"
                f"  to build that history:         {format_command('rerun', *arguments, *upstream_option)}\n"
                f"  to accept it as already there: {format_command('mark', 'ok', *arguments, *upstream_option)}"
            )
        reported_count += bool(missing)
        if reported_count == _MAX_JOBS_REPORTED:
            yield f"more jobs may wait for history too; `{format_command('why', 'JOB', 'ID')}` shows whether one does"
            return


def _find_required_history(
    engine: EngineView, job: JobView
) -> tuple[list[Instance], dict[JobView, tuple[Instance, Instance]]]:
    """Return the future instances that need history, and the first and last that they need of each upstream."""
    assert job.record.cursor is not None
    waiting: list[Instance] = []
    missing: dict[JobView, tuple[Instance, Instance]] = {}
    instance = job.timeline.find_at_or_after(max(job.record.cursor + 1, job.record.definition.start or 0))
    for _ in range(_MAX_INSTANCES_CHECKED):
        requires_history = False
        for edge, upstream in job.upstream if job.record.definition.is_active_at(instance.boundary) else ():
            cursor = upstream.record.cursor
            if cursor is None or upstream.record.definition.external:
                continue
            # Before filters, which may empty this instance's selection and not the next one's.
            requires_history |= map_to_upstream_interval(edge.mapping, instance)[0] < cursor
            past_instances = [
                required
                for required in get_required_instances(edge, instance, engine.instance_states)
                if required.boundary <= cursor
            ]
            if absent_instances := [
                required for required in past_instances if upstream.signals.get_state(required.boundary) is None
            ]:
                first, last = missing.get(upstream, (absent_instances[0], absent_instances[-1]))
                missing[upstream] = min(first, absent_instances[0]), max(last, absent_instances[-1])
                waiting.append(instance)
        if not requires_history:
            break
        instance = job.timeline.find_after(instance.boundary)
    return waiting, missing
