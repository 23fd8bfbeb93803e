"""Step conditions in the engine, on the real store: against a plain model, and in the cases that it does not cover."""

import json
import random
from itertools import count

import pytest
from msgspec.structs import replace

from tests.engine.job_factories import build_definitions, build_job
from tests.engine.step_model import StepModel
from tests.engine.test_batches import build_range, get_indexes, settle, submit
from tidegate.scheduler.executors.attempt_spec import build_attempt_spec
from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.queries.status import build_instance_detail

INSTANCE = build_range("job", 0, 0)
BROKEN_CONDITION = "{{ steps.a.outputs.unset }}"


def build_step(name, *after, **fields):
    return StepDefinition(name, run=name, after=after, **fields)


def list_running(harness):
    return [start.step.name for start in harness.processes.values()]


def get_start(harness, name):
    return next(start for start in harness.processes.values() if start.step.name == name)


def end_step(harness, name, ending="ok", outputs=None, ended_at=None):
    start = harness.processes.pop(get_start(harness, name).key)
    harness.results[start.key] = AttemptResult(start.key, ending, ended_at or harness.now, outputs=outputs or {})
    settle(harness)
    return start


def run_steps(harness, *failing_names):
    """End each attempt, and return the idempotency key of each step that ran, in that order."""
    keys = {}
    while names := list_running(harness):
        start = end_step(harness, names[0], "failed" if names[0] in failing_names else "ok")
        keys[names[0]] = build_attempt_spec(start).env["TG_IDEMPOTENCY_KEY"]
    return keys


def restart_scheduler(harness):
    harness.restart_engine()
    settle(harness)


def advance_clock(harness, seconds):
    harness.now += seconds
    settle(harness)


def show_instance(harness, index=0):
    snapshot = harness.open_snapshot()
    instance = snapshot.get_timeline("job").get_instance(build_range("job", index, index).first)
    return build_instance_detail(snapshot, "job", instance)


def edit_job(harness, job):
    harness.definitions = build_definitions({"job": job}, harness.definitions.settings)
    settle(harness)


def generate_job(rng):
    names = "abcdef"[: rng.randint(2, 6)]
    has_conditions = rng.random() < 0.9
    steps = [
        build_step(name, *(other for other in names[:index] if rng.random() < 0.4), retries=rng.choice([0, 0, 1]))
        for index, name in enumerate(names)
    ]
    if has_conditions:
        steps = [
            replace(
                step,
                allow_failure=rng.random() < 0.2,
                when=rng.choice(["success"] * 5 + ["failure", "always"]),
                condition=rng.choice([None] * 8 + ["true", "false", "false", BROKEN_CONDITION]),
            )
            for step in steps
        ]
    return build_job("job", steps=tuple(steps), on_failure=rng.choice(["stop", "continue"][: 1 + has_conditions]))


def get_shown_states(detail):
    execution = detail.executions[-1]
    aliases = {"ok": "succeeded", "cancelled": "stopped"}
    states = {step.name: aliases.get(step.state, step.state) for step in (*execution.steps_not_run, *execution.steps)}
    return states | {step.name: "tolerated" for step in execution.steps if step.tolerated}


def check_execution(harness, model, rng, action, cancel_at, has_crashes):
    """Run one execution in the engine and in `model`, compare them, and return its attempt count and result."""
    failing = {(name, attempt) for name in model.steps for attempt in (1, 2) if rng.random() < 0.3}
    from_step = rng.choice(list(model.steps)) if action == "resume" and rng.random() < 0.3 else None
    kept_before = dict(model.kept)
    expected = model.run_execution(lambda *attempt: attempt in failing, cancel_at, from_step)
    submit(harness, INSTANCE, action=action, from_step=from_step)
    attempts = []
    while harness.processes:
        (start,) = harness.processes.values()
        if len(attempts) == cancel_at:
            submit(harness, INSTANCE, action="cancel")
        if has_crashes:
            restart_scheduler(harness)
        attempts.append(start.step.name)
        ending = "failed" if (start.step.name, start.attempt.attempt) in failing else "ok"
        end_step(harness, start.step.name, "stopped" if start.key in harness.stop_requested else ending)
    detail = show_instance(harness)
    states = {name: kept_before[name] if state == "kept" else state for name, state in get_shown_states(detail).items()}
    assert (attempts, states, detail.state) == expected
    harness.invariants.check_final_state()
    return len(attempts), detail.state


def check_seed(create_harness, seed):
    """Cancel at each attempt in turn, or not at all, and resume after each execution that is not OK."""
    job = generate_job(random.Random(seed))
    for cancel_at in count():
        harness, model, rng = create_harness(job), StepModel(job), random.Random(seed)
        has_crashes = (seed + cancel_at) % 3 != 0
        attempt_count, result = check_execution(harness, model, rng, "rerun", cancel_at, has_crashes)
        for _ in range(2):
            if result != "ok":
                _, result = check_execution(harness, model, rng, "resume", rng.choice([None, 0, 1]), has_crashes)
        if cancel_at >= attempt_count:
            return


@pytest.mark.parametrize("seed", [*range(25), 81, 105, 136, 195])
def test_random_step_graphs_match_the_model(create_harness, seed):
    check_seed(create_harness, seed)


@pytest.mark.parametrize("action", ["cancel", "rerun"])
def test_cleanup_after_a_stop_reads_kept_outputs_and_the_winner_waits(create_harness, action):
    teardown = build_step("teardown", when="always", env={"ID": "{{ steps.setup.outputs.id }}"})
    job = build_job("job", steps=(build_step("setup"), build_step("work", "setup"), teardown), parallel=None)
    harness = create_harness(job)
    submit(harness, INSTANCE)
    end_step(harness, "setup", outputs={"id": "cluster-7"})
    run_steps(harness, "work")
    submit(harness, INSTANCE, action="resume")
    submit(harness, INSTANCE, action=action)
    if action == "cancel":
        submit(harness, INSTANCE)
    restart_scheduler(harness)
    end_step(harness, "work", "stopped")
    restart_scheduler(harness)
    assert list_running(harness) == ["teardown"]
    assert get_start(harness, "teardown").key not in harness.stop_requested
    assert build_attempt_spec(harness.engine.running_attempts[next(iter(harness.processes))]).env["ID"] == "cluster-7"
    end_step(harness, "teardown")
    assert list_running(harness) == ["setup"]


def test_a_cancel_between_attempts_runs_a_failure_step(create_harness):
    steps = (build_step("work", retries=1, retry_delay=600.0), build_step("undo", "work", when="failure"))
    harness = create_harness(build_job("job", steps=steps))
    submit(harness, INSTANCE)
    end_step(harness, "work", "failed")
    submit(harness, INSTANCE, action="cancel")
    assert list(run_steps(harness)) == ["undo"]
    advance_clock(harness, 700)
    assert not harness.processes


def start_cleanup(create_harness, **first_fields):
    cleanup_steps = (build_step("first", when="always", **first_fields), build_step("second", when="always"))
    harness = create_harness(build_job("job", steps=(build_step("work"), *cleanup_steps)))
    submit(harness, INSTANCE)
    submit(harness, INSTANCE)
    advance_clock(harness, 1000)  # the wait for `work` to stop does not count
    end_step(harness, "work", "stopped")
    return harness


@pytest.mark.parametrize("has_crash", [False, True])
def test_cleanup_steps_share_five_minutes(create_harness, has_crash):
    harness = start_cleanup(create_harness)
    advance_clock(harness, 200)
    end_step(harness, "first")
    advance_clock(harness, 90)
    if has_crash:
        restart_scheduler(harness)
    key = get_start(harness, "second").key
    assert key not in harness.stop_requested
    advance_clock(harness, 20)
    assert key in harness.stop_requested
    end_step(harness, "second", "stopped")
    assert list_running(harness) == ["work"]
    assert [event["step"] for event in harness.alerts.values() if event["event"] == "warning"] == ["second"]


def test_the_cleanup_timeout_ends_a_retry_delay_and_the_later_steps(create_harness):
    harness = start_cleanup(create_harness, retries=1, retry_delay=3600.0)
    end_step(harness, "first", "failed")
    restart_scheduler(harness)
    advance_clock(harness, 301)
    assert list_running(harness) == ["work"]
    (step,) = show_instance(harness).executions[0].steps_not_run
    assert (step.name, step.reason.kind) == ("second", "cleanup_timeout")


def test_an_outage_of_the_scheduler_uses_no_cleanup_time(create_harness):
    harness = start_cleanup(create_harness)
    ended_at = harness.now + 10
    harness.now += 3000
    restart_scheduler(harness)
    end_step(harness, "first", ended_at=ended_at)
    assert list_running(harness) == ["second"]
    assert get_start(harness, "second").key not in harness.stop_requested


def test_a_resume_gives_new_keys_only_to_work_that_is_done_again(create_harness):
    steps = (
        build_step("setup"),
        build_step("first", "setup"),
        build_step("second", "first"),
        build_step("teardown", "setup", "second", when="always"),
    )
    harness = create_harness(build_job("job", steps=steps, step_parallelism=2))
    submit(harness, INSTANCE)
    old_keys = run_steps(harness, "second")
    submit(harness, INSTANCE, action="resume")
    assert list_running(harness) == ["setup"]  # `second` waits for it through the kept `first`
    new_keys = run_steps(harness)
    assert {name: key == old_keys[name] for name, key in new_keys.items()} == {
        "setup": False,
        "second": True,
        "teardown": False,
    }


def test_a_resume_repeats_what_follows_a_step_that_is_no_longer_skipped(create_harness):
    steps = (build_step("a"), build_step("b", condition="false"), build_step("join", "a", "b"), build_step("z", "join"))
    job = build_job("job", steps=steps)
    harness = create_harness(job)
    submit(harness, INSTANCE)
    run_steps(harness, "z")
    edit_job(harness, replace(job, steps=(steps[0], build_step("b"), *steps[2:])))
    submit(harness, INSTANCE, action="resume")
    restart_scheduler(harness)
    assert list(run_steps(harness)) == ["b", "join", "z"]


def test_fixing_the_failed_step_and_adding_a_cleanup_step_repeat_nothing_else(create_harness):
    job = build_job("job", steps=(build_step("a"), build_step("b"), build_step("c")), on_failure="continue")
    harness = create_harness(job)
    submit(harness, INSTANCE)
    assert list(run_steps(harness, "a")) == ["a", "b", "c"]
    edit_job(harness, replace(job, steps=(build_step("z", when="always"), StepDefinition("a", "new"), *job.steps[1:])))
    submit(harness, INSTANCE, action="resume")
    assert list(run_steps(harness)) == ["a", "z"]


def test_max_retry_delay_caps_the_backoff(create_harness):
    step = build_step("a", retries=3, retry_delay=10.0, retry_backoff=10.0, max_retry_delay=150.0)
    harness = create_harness(build_job("job", steps=(step,)))
    submit(harness, INSTANCE)
    for expected_delay in (10, 100, 150):
        failed_at = harness.now
        end_step(harness, "a", "failed")
        assert harness.engine.get_next_iteration_time() == pytest.approx(failed_at + expected_delay)
        advance_clock(harness, expected_delay)


@pytest.mark.parametrize(("check_ending", "is_stale"), [("ok", False), ("failed", True)])
def test_a_tolerated_failure_counts_as_a_change(create_harness, check_ending, is_stale):
    job = build_job("job", steps=(build_step("load"), build_step("check", allow_failure=True)))
    harness = create_harness(job, build_job("report", "job"))
    for spans, ending in (((INSTANCE, build_range("report", 0, 0)), "ok"), ((INSTANCE,), check_ending)):
        submit(harness, *spans)
        end_step(harness, "load", outputs={"digest": "same"})
        end_step(harness, "check", ending)
        run_steps(harness)
    assert bool(harness.open_snapshot().stale.get("report")) == is_stale


def test_each_failed_part_of_a_batch_is_cleaned_up_before_it_is_split(create_harness):
    steps = (build_step("load"), build_step("undo", when="failure"))
    harness = create_harness(build_job("job", steps=steps, batch="all"))
    submit(harness, build_range("job", 0, 1))
    runs = []
    while harness.processes:
        (start,) = harness.processes.values()
        runs.append((start.step.name, get_indexes(start)))
        end_step(harness, start.step.name, "failed" if runs[-1][0] == "load" and 1 in runs[-1][1] else "ok")
        restart_scheduler(harness)
    assert runs == [("load", [0, 1]), ("undo", [0, 1]), ("load", [0]), ("load", [1]), ("undo", [1])]
    assert [(show_instance(harness, index).state) for index in (0, 1)] == ["ok", "failed"]
    assert get_shown_states(show_instance(harness))["undo"] == "skipped"


@pytest.mark.parametrize("cleanup_steps", [(), (build_step("undo", when="failure"),)])
def test_a_cancelled_member_resumes_at_the_first_step(create_harness, cleanup_steps):
    harness = create_harness(build_job("job", steps=(build_step("a"), build_step("b"), *cleanup_steps), batch="all"))
    submit(harness, build_range("job", 0, 2))
    end_step(harness, "a")
    submit(harness, INSTANCE, action="cancel")
    end_step(harness, "b", "stopped")
    if cleanup_steps:
        assert get_indexes(end_step(harness, "undo")) == [0, 1, 2]
    assert get_indexes(get_start(harness, "a")) == [1, 2]
    assert show_instance(harness).resume_step == "a"


@pytest.mark.parametrize(("row_counts", "expected_running"), [("00", []), ("05", ["load"]), ("55", ["load"])])
def test_a_batch_runs_a_step_whose_condition_is_true_for_any_member(create_harness, row_counts, expected_running):
    load = build_step(
        "load", condition="{{ steps.count.outputs.rows != '0' }}", env={"N": "{{ steps.count.outputs.rows | d('?') }}"}
    )
    harness = create_harness(build_job("job", steps=(build_step("count"), load), batch="all"))
    submit(harness, build_range("job", 0, 1))
    members = get_start(harness, "count").members
    end_step(harness, "count", outputs={f"{member.id}:rows": n for member, n in zip(members, row_counts, strict=True)})
    assert list_running(harness) == expected_running
    if expected_running:
        env = build_attempt_spec(get_start(harness, "load")).env
        lines = map(json.loads, env["TG_INSTANCES_FILE"].splitlines())
        assert [line["outputs"] for line in lines] == [{"count": {"rows": n}} for n in row_counts]
        assert env["N"] == ("5" if row_counts == "55" else "?")


def test_a_reported_member_failure_is_tolerated_with_allow_failure(create_harness):
    harness = create_harness(build_job("job", steps=(build_step("check", allow_failure=True),), batch="all"))
    submit(harness, build_range("job", 0, 1))
    end_step(harness, "check", outputs={f"{get_start(harness, 'check').instance.id}:failure_reason": "no rows"})
    assert show_instance(harness).state == "ok"
    assert "no rows" in show_instance(harness).reason
