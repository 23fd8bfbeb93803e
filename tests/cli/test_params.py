"""Parameters: their defaults, the values that a request sets, and those that a resume keeps."""

import pytest
from freezegun import freeze_time

from tests.polling import wait_until
from tidegate import InputError

DAY = "20260303"
RECORD_MODE = 'echo "$TG_STEP $TG_PARAM_MODE" >> ledger; test ! -e "fail-$TG_STEP"'
TWO_STEPS = [{"name": "a", "run": RECORD_MODE}, {"name": "b", "run": RECORD_MODE}]


def write_job(project, params=None, **job):
    action = {} if job.keys() & {"run", "call"} else {"steps": TWO_STEPS}
    project.write({"job": {"period": "day", "params": params or {"mode": "default"}, **action, **job}})


def fail_second_step(project, *arguments):
    write_job(project)
    project.create_file("fail-b")
    project.run("rerun", "job", DAY, *arguments, code=1)
    (project.directory / "fail-b").unlink()


@pytest.mark.both_stores
@pytest.mark.parametrize("on_worker", [False, True])
def test_values_stay_text_in_variables_templates_and_the_context(project, request, monkeypatch, on_worker):
    (project.directory / "work.py").write_text("def record(ctx): print(ctx.params, file=open('ledger', 'a'))")
    project.write("""
defaults: {params: {zip: 010, flag: no}}
jobs:
  job:
    period: day
    params: {flag: False, Text: ""}
    steps:
      - name: a
        env: {COPY: "{{ params.Text }}|${TG_PARAM_TEXT}"}
        run: echo "$TG_PARAM_ZIP $TG_PARAM_FLAG $TG_PARAM_TEXT|$COPY" >> ledger
      - {name: b, call: "work:record"}
""")
    if on_worker:
        monkeypatch.setenv("TIDEGATE_BROKER", request.getfixturevalue("redis_url"))
        project.spawn_command("worker")
    text = " é=${HOME} $$ {{ job }}, "
    project.run("rerun", "job", DAY, "--param", f"Text={text}")
    expected = {"zip": "010", "flag": "False", "Text": text}
    assert project.read_start_log() == [f"010 False {text}|{text}|{text}", str(expected)]
    assert project.get_executions("job", DAY)[0]["params"] == expected


@pytest.mark.both_transports
def test_a_value_applies_to_the_jobs_of_the_request_that_declare_it(project):
    job = {"period": "day", "run": 'echo "$TG_JOB ${TG_PARAM_MODE-unset}" >> ledger'}
    project.write({"up": job | {"params": {"mode": "default"}}, "down": job | {"depends_on": "up"}})
    assert "declares the parameter 'mode'" in project.run("run", "down", DAY, "--param", "mode=x", code=2).output
    assert "  with mode=x\n" in project.run("run", "down", DAY, "--upstream", "--param", "mode=x").stdout
    assert project.read_start_log() == ["up x", "down unset"]
    assert "params  mode=x\n" in project.run("show", "up", DAY).stdout


@pytest.mark.parametrize("command", ["rerun", "test"])
@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["mod=x"], "did you mean 'mode'"),
        (["mode"], "NAME=VALUE"),
        (["mode=a", "mode=b"], "given twice"),
        (["mode=\udcff"], "not valid UTF-8"),
        (["mode=" + "x" * 64_000], "the limit is 64,000"),
    ],
)
def test_an_invalid_parameter_is_refused(project, command, assignments, expected):
    write_job(project)
    assert expected in project.run(command, "job", DAY, *(f"--param={text}" for text in assignments), code=2).output
    assert project.read_start_log() == []


def test_a_condition_reads_a_parameter(project):
    write_job(project, {"mode": "false"}, steps=[TWO_STEPS[0] | {"if": "{{ params.mode }}"}, TWO_STEPS[1]])
    project.run("rerun", "job", DAY)
    project.run("rerun", "job", DAY, "--param", "mode=true")
    assert project.read_start_log() == ["b false", "a true", "b true"]


def test_python_takes_a_mapping_of_text(project):
    write_job(project, run=RECORD_MODE)
    with project.open_api() as api:
        api.run("job", DAY, params={"mode": "run"})
        api.test("job", DAY, params={"mode": "test"})
        with pytest.raises(InputError, match="must be text, not bool"):
            api.rerun("job", DAY, params={"mode": True})
    assert project.read_start_log() == ["main run", "main test"]


@pytest.mark.parametrize("arguments", [("--param", "mode=set"), ()])
def test_resume_keeps_values_after_prune_and_an_edit_of_the_default(project, arguments):
    fail_second_step(project, *arguments)
    project.run("prune", "--before", "2999-01-01")
    write_job(project, {"mode": "edited"})
    expected = "set" if arguments else "default"
    assert f"with mode={expected}\n" in project.run("resume", "job", DAY).stdout
    project.run("rerun", "job", DAY)
    assert project.read_start_log() == [f"a {expected}", f"b {expected}", f"b {expected}", "a edited", "b edited"]


def test_a_checkpoint_from_other_parameters_is_not_reused(project):
    fail_second_step(project, "--param", "mode=set")
    write_job(project, {"mode": "default", "added": "1"})
    project.run("resume", "job", DAY)
    assert project.read_start_log() == ["a set", "b set"] * 2


def test_resume_keeps_the_values_of_an_execution_that_never_started(project):
    write_job(project, run=RECORD_MODE, depends_on=[{"file": "absent", "max_wait": 0}])
    project.run("rerun", "job", DAY, "--param", "mode=set", code=1)
    project.run("resume", "job", DAY, "--ignore-deps")
    assert project.read_start_log() == ["main set"]


def test_a_batch_never_mixes_values(project):
    write_job(project, batch=True, run='echo "$TG_PARAM_MODE $(wc -l < "$TG_INSTANCES_FILE")" >> ledger; test -e fixed')
    project.run("rerun", "job", "--from", "20260301", "--to", "20260302", "--param", "mode=x", code=1)
    project.run("rerun", "job", "--from", "20260303", "--to", "20260304", "--param", "mode=y", "--no-batch", code=1)
    project.run("rerun", "job", "20260305", code=1)
    project.create_file("fixed")
    (project.directory / "ledger").unlink()
    project.run("resume", "job")
    assert sorted(project.read_start_log()) == ["default 1", "x 2", "y 2"]


def test_repair_and_scheduled_runs_use_the_defaults(project):
    write_job(project, run=RECORD_MODE, cron="0 2 * * *")
    project.serve_once("2026-03-03 01:00")
    with freeze_time("2026-03-03 01:30", tick=True):
        project.run("run", "job", DAY, "--param", "mode=set")
    project.serve_once("2026-03-03 02:01")
    project.run("rerun", "job", DAY, "--param", "mode=set")
    write_job(project, run=RECORD_MODE, cron="0 2 * * *", version=2)
    project.run("repair")
    assert project.read_start_log() == ["main set", "main default"] * 2


def test_values_survive_a_restart(project):
    steps = [{"name": "a", "run": f"{RECORD_MODE}; until [ -e go ]; do sleep 0.02; done"}, TWO_STEPS[1]]
    write_job(project, steps=steps)
    service = project.start_service()
    project.run("rerun", "job", "--from", "20260302", "--to", DAY, "--param", "mode=set", "--no-wait")
    wait_until(project.read_start_log)
    service.kill()
    service.wait()
    project.create_file("go")
    project.run("serve", "--once", "--no-web")
    assert project.read_start_log() == ["a set", "b set"] * 2


def test_a_reused_process_keeps_no_parameter_of_another_job(project):
    source = "import os\ndef record(): print(os.environ.get('TG_PARAM_MODE'), file=open('ledger', 'a'))"
    (project.directory / "work.py").write_text(source)
    job = {"period": "day", "call": "work:record", "reuse_process": True}
    project.write({"up": job | {"params": {"mode": "x"}}, "down": job | {"depends_on": "up"}}, slots=1)
    project.run("run", "down", DAY, "--upstream")
    assert project.read_start_log() == ["x", "None"]


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"params": {"full-refresh": "x"}}, "is not a parameter name"),
        ({"params": {"mode": ["x"]}}, "expected a single value"),
        ({"params": {"mode": "x", "MODE": "y"}}, "would both set $TG_PARAM_MODE"),
        ({"params": {f"p{index}": "" for index in range(101)}}, "the limit is 100"),
        ({"env": {"A": "{{ params.other if params.mode == 'x' else '' }}"}}, "the parameter 'other'"),
        ({"env": {"A": "{{ params }}"}}, "name one parameter"),
        ({"depends_on": [{"file": "{{ params.other }}"}]}, "the parameter 'other'"),
        ({"run": "echo {{ params.mode }}"}, "use the shell variable $TG_PARAM_MODE"),
        ({"run": ["echo", "{{params.mode|upper}}"]}, "`run` is not a template"),
    ],
)
def test_check_reports_a_mistake(project, job, expected):
    write_job(project, **job)
    assert expected in project.run("check", code=2).output


def test_waits_get_the_parameters_of_their_request(project):
    waits = [{"file": "in-{{ params.mode }}"}, {"command": 'test "$TG_PARAM_MODE" = full'}]
    write_job(project, depends_on=[wait | {"max_wait": "1s"} for wait in waits], run=RECORD_MODE)
    assert "in-full does not exist" in project.run("rerun", "job", DAY, "--param", "mode=full", code=1).stdout
    project.create_file("in-full")
    project.run("resume", "job", DAY)
    assert project.read_start_log() == ["main full"]
