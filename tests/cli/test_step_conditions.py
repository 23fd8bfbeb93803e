"""`on_failure`, `allow_failure`, `when`, `if` and `--from-step`, through the command line and with real processes."""

import json

import pytest

from tests.project_fixture import BLOCKING_STEP

DAY = "20260303"


def build_step(name, then="", **fields):
    return {"name": name, "run": f"echo {name} >> ledger; {then}", **fields}


def write_job(project, *steps, settings=None, **fields):
    project.write({"job": {"cron": "@daily", "steps": list(steps), **fields}}, **settings or {})


def get_reasons(project):
    steps = project.get_executions("job", DAY)[-1]["steps_not_run"]
    return {step["name"]: (step["state"], step["reason"]["kind"], step["reason"]["step"]) for step in steps}


def test_show_gives_the_reason_for_each_step_that_did_not_run(project):
    write_job(project, build_step("a"), build_step("b", "test -e fixed"), build_step("c", after=["b"]), build_step("d"))
    project.run("rerun", "job", DAY, code=1)
    assert get_reasons(project) == {
        "c": ("not_run", "predecessor_failed", "b"),
        "d": ("not_run", "earlier_failure", "b"),
    }
    assert "step c: not run: it follows b, which failed" in project.run("show", "job", DAY).stdout
    project.create_file("fixed")
    project.run("resume", "job", DAY)
    assert get_reasons(project) == {"a": ("kept", "kept", None)}


def test_a_failure_is_tolerated_or_continued_past_and_then_resumed(project):
    write_job(
        project,
        build_step("check", "exit 3", allow_failure=True),
        build_step("load", "test -e fixed", after=["check"]),
        build_step("publish", after=["load"]),
        build_step("other"),
        build_step("undo", when="failure"),
        on_failure="continue",
        settings={"notify": [{"command": "cat >> alerts; echo >> alerts"}]},
    )
    project.run("rerun", "job", DAY, code=1)
    assert project.read_start_log() == ["check", "load", "other", "undo"]
    assert "failed (tolerated)" in project.run("show", "job", DAY).stdout
    events = map(json.loads, (project.directory / "alerts").read_text().splitlines()[:1])
    assert [(event["event"], event["step"]) for event in events] == [("warning", "check")]
    project.create_file("fixed")
    project.run("resume", "job", DAY)
    assert project.read_start_log()[4:] == ["load", "publish"]
    assert project.run_json("show", "job", DAY)["reason"] == "warning: step check failed before the resume"


def test_a_false_condition_skips_a_branch_but_not_its_join(project):
    write_job(
        project,
        build_step("count", 'echo rows=0 >> "$TG_OUTPUT"'),
        build_step("load", **{"if": "{{ steps.count.outputs.rows != '0' }}"}),
        build_step("index", after=["load"]),
        build_step("join", after=["index", "count"]),
    )
    assert "step load: skipped: its `if` is false" in project.run("test", "job", DAY).stdout
    project.run("test", "job", DAY, "--step", "load")
    project.run("rerun", "job", DAY)
    assert project.read_start_log() == ["count", "join", "load", "count", "join"]
    states = {step["name"]: step["state"] for step in project.get_executions("job", DAY)[0]["steps"]}
    assert states == {"count": "ok", "join": "ok", "load": "skipped", "index": "skipped"}


@pytest.mark.parametrize("condition", ["{{ steps.a.outputs.unset }}", "{{ job }}"])
def test_an_error_in_a_condition_is_a_failure(project, condition):
    write_job(project, build_step("a"), build_step("b", **{"if": condition}), build_step("undo", when="failure"))
    assert "step b: its `if` has an error" in project.run("rerun", "job", DAY, code=1).output
    assert project.read_start_log() == ["a", "undo"]


@pytest.mark.both_transports
def test_from_step_redoes_a_step_and_what_follows_it(project):
    steps = [build_step("a"), build_step("side"), build_step("b", after=["a"]), build_step("c", "false", after=["b"])]
    write_job(project, *steps)
    assert "the steps are a, side" in project.run("resume", "job", "--from-step", "\udcff", code=2).output
    project.run("rerun", "job", DAY, code=1)
    assert "the steps are a, side" in project.run("resume", "job", DAY, "--from-step", "x", code=2).output
    project.run("resume", "job", DAY, "--from-step", "a", code=1)
    project.run("resume", "job", DAY, code=1)
    assert project.read_start_log()[4:] == ["a", "b", "c", "c"]


@pytest.mark.parametrize("has_invalid_settings", [False, True])
def test_a_cancel_runs_the_cleanup_of_a_crashed_scheduler_and_nothing_else(project, has_invalid_settings):
    steps = [{"name": "work", "run": BLOCKING_STEP}, build_step("undo", when="failure")]
    project.write({"job": {"cron": "@daily", "steps": steps}, "other": {"cron": "@daily", "run": "touch other"}})
    process = project.spawn_command("rerun", "job", DAY)
    project.wait_for_blocking_step()
    process.kill()
    process.wait()
    project.run("rerun", "other", DAY, "--no-wait")
    if has_invalid_settings:
        valid_text = project.path.read_text()
        project.write(f"slots: many\n{valid_text}").run("cancel", "job", DAY)
        assert "undo" not in project.read_start_log()
        project.write(valid_text).run("pause", "job")
    else:
        project.run("cancel", "job", DAY)
    assert project.read_start_log()[-1] == "undo"
    assert project.get_states("job") == {DAY: "cancelled"}
    assert not (project.directory / "other").exists()


def test_simulate_assumes_outputs_and_fails_a_step_that_counts(project):
    steps = [build_step("a"), build_step("b", **{"if": "{{ steps.a.outputs.n }}"}), build_step("z", when="failure")]
    write_job(project, *steps, build_step("check", allow_failure=True))
    arguments = ["simulate", "--from", "2026-03-03", "--to", "2026-03-03", "--json"]
    assert '"state":"ok"' in project.run(*arguments, code=None).stdout
    assert '"state":"failed"' in project.run(*arguments, "--fail", f"job:{DAY}", code=None).stdout


@pytest.mark.parametrize(
    ("step_fields", "job_fields", "expected_message"),
    [
        ({"if": "steps.a.outputs.n != '0'"}, {}, "put the whole comparison in the braces"),
        ({"if": "{{ steps.a.outputs.n }} != 0"}, {}, "put the whole comparison in the braces"),
        ({"if": "{{ steps.x.outputs.n }}"}, {}, "not a step of this job"),
        ({"if": "{{ instance > '1' }}"}, {"batch": 2}, "unavailable in a job with `batch`"),
        ({"when": "sometimes"}, {}, "is not one of success, failure, always"),
        ({"on_failure": "continue"}, {}, "move it to the job"),
    ],
)
def test_check_refuses_an_invalid_condition(project, step_fields, job_fields, expected_message):
    write_job(project, build_step("a", **step_fields), **job_fields)
    assert expected_message in project.run("check", code=2).output


def test_check_limits_the_cleanup_steps_without_after(project):
    write_job(project, *(build_step(f"s{index}", when="always") for index in range(101)))
    assert "more than 100 clean-up steps" in project.run("check", code=2).output


def test_a_condition_sees_parameters_and_the_matrix(project):
    steps = [
        build_step("full", **{"if": "{{ params.full_refresh }}"}),
        build_step("eu", **{"if": "{{ matrix.region == 'eu' }}"}),
    ]
    write_job(project, *steps, params={"full_refresh": "false"}, matrix={"region": ["us", "eu"]})
    project.run("rerun", "job.us", DAY)
    project.run("rerun", "job.eu", DAY, "--param", "full_refresh=true")
    assert project.read_start_log() == ["full", "eu"]


def test_a_call_reads_the_outputs_of_each_member(project):
    (project.directory / "steps.py").write_text(
        "def count(ctx):\n"
        "    ctx.set_output('table', 'sales')\n"
        "    for member in ctx.instances:\n"
        "        ctx.set_output('day', member.window_start.day, instance=member)\n"
        "def record(ctx):\n"
        "    with open('ledger', 'w') as file:\n"
        "        for member in ctx.instances:\n"
        "            print(member.outputs['count']['table'], member.outputs['count']['day'], file=file)\n"
    )
    write_job(project, {"name": "count", "call": "steps:count"}, {"name": "record", "call": "steps:record"}, batch=True)
    project.run("rerun", "job", "--from", DAY, "--to", "20260304")
    assert project.read_start_log() == ["sales 2", "sales 3"]


@pytest.mark.both_stores
def test_the_report_and_status_name_tolerated_failures(project):
    check = build_step("check", f'test -e fixed -o "$TG_INSTANCE" = {DAY} || exit 4', allow_failure=True)
    write_job(project, check)
    days = ("--from", "20260302", "--to", "20260304")
    output = project.run("rerun", "job", *days).stdout
    assert "3 ok (2 with a tolerated failure) in " in output
    assert "  tolerated: job 20260302 to 20260304 (2): step check: exited with code 4\n" in output
    report = project.run_json("rerun", "job", "20260304")
    detail = "step check: exited with code 4"
    expected = [{"job": "job", "first": "20260304", "last": "20260304", "instances": 1, "detail": detail}]
    assert (report["ok"], report["tolerated"], report["tolerated_failures"]) == (1, 1, expected)
    project.create_file("fixed")
    assert "tolerated" not in project.run("rerun", "job", "20260304").stdout
    assert [row["tolerated"] for row in project.run_json("status", "job", *days)] == [True, False, False]
    assert project.run("status", "job", *days).stdout.count("ok (tolerated failure)") == 1
    _, row, _, legend = project.run("status", "job", *days, "--grid").stdout.splitlines()
    assert (row.split()[1], "! tolerated failure" in legend) == ("!■■", True)


def test_the_rolled_up_status_counts_tolerated_failures(project):
    steps = [build_step("check", "exit 4", allow_failure=True)]
    project.write({"job": {"period": "day", "matrix": {"shard": list(range(51))}, "steps": steps}})
    project.run("rerun", "job", DAY)
    assert "51 instances with a tolerated failure; for the latest: tidegate show " in project.run("status").stdout
