"""Checks that the engine's indexes and counters agree with each other. It is too slow for use outside tests."""

from tidegate.scheduler.engine.entities import ActiveExecution, ActiveRequest, StepRun
from tidegate.scheduler.engine.execution_transitions import ACTIVE_STATES
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.step_state import IN_PROGRESS_STATES
from tidegate.scheduler.model.records import OPEN_STATES


def validate_state(state: EngineState) -> None:
    """Raise AssertionError, with the name of the index, if `state` is inconsistent between two iterations."""
    executions: list[ActiveExecution] = []
    for job in state.jobs.values():
        for index in (job.executions, job.stopping):
            for boundary, active in index.items():
                is_owner = index is job.executions
                key = active.job, active.instance.boundary, active.record.state in OPEN_STATES
                assert key == (job, boundary, is_owner), f"executions or stopping of {job.name}: {active.record}"
                _validate_execution(state, active, is_owner)
                executions.append(active)
        for boundary, watchers in job.watchers.items():
            for active in watchers:
                is_watching = (job, boundary) in active.watching and active.record.state == "waiting"
                assert is_watching, f"watchers of {job.name}: {active.record}"
    assert state.active_count == sum(active.record.state in ACTIVE_STATES for active in executions), "active_count"
    for request in state.requests.values():
        _validate_request(request, [active for active in executions if active.request is request])
    mark_ids = {key for key, request in state.requests.items() if request.record.spec.action == "mark ok"}
    assert state.mark_request_ids == mark_ids, "mark_request_ids"

    runs = {active.step_run for active in executions if active.step_run}
    for run in runs:
        _validate_step_run(state, run)
    assert state.step_runs == {key: run for run in runs for key in run.attempt_keys}, "step_runs"
    assert state.cleanup_runs.keys() <= runs and not state.pending.stopped_runs, "cleanup_runs"
    assert state.attempts.keys() == state.step_runs.keys(), "attempts"
    assert not state.batches.ready, "ready executions outside a batch"
    for batch in state.batches.forming:
        assert all(active.forming_batch is batch and active.record.state == "waiting" for active in batch.members)
    checks = state.waits.condition_checks.items()
    check_states = [(active.condition_states or {})[check.condition] for check, active in checks]
    assert state.waits.checking_count == check_states.count("checking"), "checking_count"
    assert all(active.record.state == "waiting" for active in state.waits.deferred), "deferred"


def _validate_execution(state: EngineState, active: ActiveExecution, is_owner: bool) -> None:
    record, run = active.record, active.step_run
    assert active.request is state.requests.get(record.request or 0), f"request of {record}"
    assert (run is None) == (record.state == "waiting"), f"step_run of {record}"
    assert run is None or active in run.executions, f"step_run of {record}"
    batch = active.forming_batch
    assert batch is None or (batch in state.batches.forming and active in batch.members), f"forming_batch of {record}"
    if is_owner:
        signal = active.job.signals.get(record.boundary)
        assert signal and (signal.status, signal.compete_priority) == ("INITED", record.priority), f"signal of {record}"
    for job, boundary in active.watching:
        assert active in job.watchers.get(boundary, ()), f"watchers of {job.name} lacks {record}"


def _validate_request(request: ActiveRequest, executions: list[ActiveExecution]) -> None:
    record = request.record
    assert record.state in ("open", "blocked"), f"requests has {record}"
    assert request.executions.keys() == set(executions), f"executions of {record}"
    active_count = sum(active.record.state in ACTIVE_STATES for active in executions)
    assert request.active_count == active_count, f"active_count of {record}"
    for name, expander in request.expanders.items():
        assert expander.open_count == sum(active.job.name == name for active in executions), f"open_count of {record}"


def _validate_step_run(state: EngineState, run: StepRun) -> None:
    steps, record = run.steps, run.executions[0].record

    def list_steps(*states: str) -> list[int]:
        return [index for index, step_state in enumerate(steps.states) if step_state in states]

    assert run.is_active == all(active.record.state in OPEN_STATES for active in run.executions), (
        f"is_active of {record}"
    )
    assert sorted(steps.ready) == list_steps("ready"), f"ready steps of {record}"
    completed = {*steps.done, *(index for index in steps.kept if steps.states[index] != "pending")}
    assert sorted(completed) == list_steps("succeeded", "tolerated"), f"succeeded steps of {record}"
    assert steps.in_progress_count == len(list_steps(*IN_PROGRESS_STATES)), f"in_progress_count of {record}"
    running_steps = sorted(state.attempts[key].index for key in run.attempt_keys if key in state.attempts)
    assert running_steps == list_steps("running"), f"attempts of {record}"
    assert run.queue_entry.slots_held == len(running_steps), f"slots_held of {record}"
    if run in state.cleanup_runs:
        assert not run.is_active and (steps.ready or steps.in_progress_count), f"cleanup_runs has {record}"
        assert all(steps.graph.steps[index].when != "success" for index in steps.ready), f"ready steps of {record}"
    else:
        assert run.is_active or running_steps, f"stopping has {record}, which has no attempt"
    assert (run.enqueued_step is None) == (run.queue_entry.job_queue is None), f"enqueued_step of {record}"
