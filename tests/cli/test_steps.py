"""Order, retries, resume, timeouts and joins."""

import json
from pathlib import Path

import psutil
import pytest

from tests.polling import wait_until
from tests.project_fixture import CONDITIONAL_FAILURE_STEP, RECORDING_STEP

DAY = "20260303"
CASES = json.loads((Path(__file__).parent.parent / "cases" / "steps.json").read_text())


def write_steps(project, steps, **job):
    project.write({"job": {"period": "day", "steps": steps, **job}})


def build_step_chain(*names, run=CONDITIONAL_FAILURE_STEP):
    return [{"name": name, "run": run, "after": list(names[:index][-1:])} for index, name in enumerate(names)]


def list_step_attempts(project):
    return [[step["name"], step["attempts"]] for step in project.get_executions("job", DAY)[-1]["steps"]]


def list_started_steps(project):
    return [line.split()[2] for line in project.read_start_log()]


@pytest.mark.parametrize("case", CASES, ids=[case["about"] for case in CASES])
def test_cases(project, case):
    def build_failing_step(step):
        return f'{RECORDING_STEP}; test -e fixed -o "$TG_ATTEMPT" -gt {case["failures"].get(step["name"], 0)}'

    write_steps(project, [{**step, "run": build_failing_step(step)} for step in case["steps"]])
    result = project.run("run", "job", DAY, code={"ok": 0, "failed": 1, "cycle": 2}[case["state"]])
    assert list_started_steps(project) == [name for name, attempts in case["trace"] for _ in range(attempts)]
    if case["state"] == "cycle":
        assert "cycle" in result.stderr
        return
    detail = project.run_json("show", "job", DAY)
    assert (detail["state"], detail["resume_step"], list_step_attempts(project)) == (
        case["state"],
        case["resume_step"],
        case["trace"],
    )
    if case["state"] == "failed":
        project.create_file("fixed")
        project.run("resume", "job", DAY)
        succeeded = {name for name, _ in case["trace"][:-1]}
        assert list_step_attempts(project)[0] == [case["resume_step"], 1]
        assert {name for name, _ in list_step_attempts(project)} == {step["name"] for step in case["steps"]} - succeeded
        assert project.run_json("show", "job", DAY)["resume_step"] is None


def test_five_thousand_chained_steps(project):
    (project.directory / "work.py").write_text("def noop(): pass\n")
    names = [f"s{index}" for index in range(5000)]
    steps = [{"name": "s0"}, *({"name": name, "after": [f"s{index}"]} for index, name in enumerate(names[1:]))]
    write_steps(project, [{**step, "call": "work:noop"} for step in reversed(steps)], reuse_process=True)
    project.run("check")
    project.run("run", "job", DAY)
    assert list_step_attempts(project) == [[name, 1] for name in names]


@pytest.mark.parametrize(
    ("edited_names", "repeated_names"),
    [
        (["extract*", "transform", "publish"], ["extract", "transform", "publish"]),
        (["extract", "transform*", "publish"], ["transform", "publish"]),
        (["extract", "transform", "publish*"], ["publish"]),
        (["extract", "clean", "transform", "publish"], ["clean", "transform", "publish"]),
        (["transform", "extract", "publish"], ["transform", "extract", "publish"]),
        (["transform", "publish"], ["publish"]),
    ],
)
def test_resume_repeats_what_ran_after_an_edit_even_without_after(project, edited_names, repeated_names):
    def write_named_steps(names):
        command = f'echo "$TG_IDEMPOTENCY_KEY" >> keys; {CONDITIONAL_FAILURE_STEP}'
        write_steps(project, [{"name": name.rstrip("*"), "run": f"{command} # {name}"} for name in names])

    write_named_steps(["extract", "transform", "publish"])
    project.create_file("fail-publish")
    project.run("run", "job", DAY, code=1)
    (project.directory / "fail-publish").unlink()
    write_named_steps(edited_names)
    project.run("resume", "job", DAY)
    assert list_started_steps(project)[3:] == repeated_names
    keys = (project.directory / "keys").read_text().split()
    assert len(set(keys)) == len(keys)


def test_resume_repeats_a_changed_step_and_what_follows_it(project):
    steps = build_step_chain("a", "b", "c", "d")
    write_steps(project, steps)
    project.create_file("fail-d")
    project.run("run", "job", DAY, code=1)
    (project.directory / "fail-d").unlink()
    steps[1]["run"] += "; true"
    write_steps(project, steps)
    project.run("resume", "job", DAY)
    assert list_started_steps(project) == list("abcd" + "bcd")


def test_resume_repeats_every_step_once_an_upstream_has_been_rerun(project):
    job = {"period": "day", "depends_on": ["up"], "steps": build_step_chain("a", "b")}
    project.write({"up": {"period": "day", "run": "true"}, "job": job})
    project.create_file("fail-b")
    project.run("rerun", "job", DAY, "--upstream", code=1)
    project.run("resume", "job", DAY, code=1)
    project.run("rerun", "up", DAY)
    project.run("resume", "job", DAY, code=1)
    assert list_started_steps(project) == list("ab" + "b" + "ab")


def test_resume_of_a_range_takes_only_what_failed(project):
    write_steps(project, build_step_chain("a"))
    for day in ("20260302", "20260304", "20260306"):
        project.create_file(f"fail-job-{day}")
    project.run("rerun", "job", "--from", "20260301", "--to", "20260306", code=1)
    write_steps(project, build_step_chain("a", run=RECORDING_STEP))
    project.run("resume", "job", "--from", "20260301", "--to", "20260305")
    assert project.read_start_log()[6:] == ["job 20260302 a", "job 20260304 a"]
    assert project.get_states("job")["20260306"] == "failed"


def test_retries_wait_longer_each_time(project):
    step = {"name": "a", "run": "date +%s.%N >> ledger; false", "retries": 2, "retry_delay": "0.1s", "retry_backoff": 3}
    write_steps(project, [step])
    project.run("run", "job", DAY, code=1)
    first, second, third = map(float, project.read_start_log())
    assert second - first >= 0.1
    assert third - second >= 0.3


def test_a_timeout_ends_the_whole_process_group(project):
    ignore_sigterm_step = "trap '' TERM; sleep 600 & echo $! >> ledger; echo $$ >> ledger; wait"
    write_steps(project, [{"name": "a", "run": ignore_sigterm_step, "timeout": "0.5s", "kill_after": "0.1s"}])
    result = project.run("run", "job", DAY, code=1)
    assert "timed out" in result.stdout
    assert len(project.read_start_log()) == 2
    wait_until(lambda: not any(is_alive(int(pid)) for pid in project.read_start_log()))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_parallel_steps_overlap_and_their_join_runs_once(project):
    barrier_step = RECORDING_STEP + '; touch "$TG_STEP"; until [ -e left -a -e right ]; do sleep 0.01; done'
    branches = [{"name": name, "run": barrier_step, "timeout": "20s"} for name in ("left", "right")]
    write_steps(
        project, [*branches, {"name": "join", "run": RECORDING_STEP, "after": ["left", "right"]}], step_parallelism=2
    )
    project.run("run", "job", DAY)
    assert list_step_attempts(project) == [["left", 1], ["right", 1], ["join", 1]]
    assert list_started_steps(project)[2:] == ["join"]


def test_a_join_holds_no_slot_while_it_waits(project):
    steps = [{"name": name, "run": RECORDING_STEP} for name in "ab"] + [
        {"name": "c", "run": RECORDING_STEP, "after": ["a", "b"]}
    ]
    project.write({"job": {"period": "day", "step_parallelism": 3, "steps": steps}}, slots=1)
    project.run("run", "job", DAY)
    assert list_started_steps(project) == list("abc")


def test_after_a_final_failure_running_steps_finish_and_no_other_starts(project):
    steps = [
        {"name": "bad", "run": "false"},
        {"name": "slow", "run": "until [ -e go ]; do sleep 0.02; done"},
        {"name": "later", "run": "true", "after": ["slow"]},
    ]
    write_steps(project, steps, step_parallelism=2)
    project.run("run", "job", DAY, "--no-wait")
    process = project.spawn_command("serve", "--once")

    def list_step_states():
        return {step["name"]: step["state"] for step in project.get_executions("job", DAY)[-1]["steps"]}

    wait_until(lambda: list_step_states() == {"bad": "failed", "slow": "running"})
    project.create_file("go")
    assert process.wait(30) == 1
    assert list_step_states() == {"bad": "failed", "slow": "ok"}
    assert project.run_json("show", "job", DAY)["resume_step"] == "bad"
