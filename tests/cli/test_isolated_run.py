"""The `tidegate test` command."""

import shlex
import sys
from subprocess import PIPE

import pytest

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

DAY = "20260303"
STEPS = [
    {"name": "extract", "run": 'echo "extract $TG_WINDOW_DATE"'},
    {"name": "publish", "call": "tasks:publish", "after": ["extract"]},
]


def write_job(project, settings=None, **keys):
    (project.directory / "tasks.py").write_text("def publish(ctx):\n    print('publish', ctx.instance)\n")
    project.write({"upstream": {"cron": "@daily"}, "daily": {"cron": "0 2 * * *", **keys}}, **(settings or {}))


def test_it_ignores_dependencies_and_production_settings_and_writes_nothing(project, monkeypatch, tmp_path_factory):
    # Unix sockets in the test's own directory, on which nothing listens.
    database = f"postgresql:///production?host={project.directory}"
    settings = {"database": database, "broker": f"redis+socket://{project.directory}/redis.sock"}
    write_job(project, settings, steps=STEPS, queue="large", depends_on=["upstream", {"file": "absent"}])
    temporary_directory = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    monkeypatch.setenv("TIDEGATE_DATABASE", database)
    monkeypatch.setenv("TIDEGATE_STATE_DIRECTORY", str(project.directory / "state"))
    files = set(project.directory.rglob("*"))
    assert project.run("test", "daily", DAY).stdout.startswith(
        f"extract 2026-03-02\npublish {DAY}\ntest daily {DAY}: ok"
    )
    assert set(project.directory.rglob("*")) == files
    assert list(temporary_directory.iterdir()) == []


def test_a_failure_is_retried_without_delay_exits_with_1_and_sends_no_alert(project):
    notify = [{"command": "echo alert >> ledger"}]
    write_job(project, {"notify": notify}, run="echo oops; exit 7", retries=1, retry_delay="1h", notify=notify)
    result = project.run_json("test", "daily", code=1)
    assert [(attempt["exit_code"], attempt["text"]) for attempt in result["attempts"]] == [(7, "oops\n")] * 2
    assert project.read_start_log() == []


def test_one_step_runs_alone(project):
    write_job(project, steps=STEPS)
    with project.open_api() as api:
        assert [attempt.text for attempt in api.test("daily", DAY, step="publish").attempts] == [f"publish {DAY}\n"]
    assert "extract, publish" in project.run("test", "daily", "--step", "absent", code=2).stderr
    assert "did you mean daily?" in project.run("test", "dayly", code=2).stderr


def test_neither_it_nor_its_steps_change_the_projects_store(project):
    nested = shlex.join([sys.executable, "-P", "-m", "tidegate", "-c", str(project.path), "pause", "daily"])
    write_job(project, run=f"{RECORDING_STEP}; {nested}")
    project.run("mark", "ok", "daily", DAY)
    before = project.run_json("audit"), project.run_json("show", "daily", DAY)
    assert "runs in a step of `tidegate test`" in project.run("test", "daily", DAY, code=1).stdout
    assert len(project.read_start_log()) == 1
    assert (project.run_json("audit"), project.run_json("show", "daily", DAY)) == before


@pytest.mark.parametrize("stop_method", ["terminate", "close_pipe"])
def test_output_is_streamed_and_the_step_ends_with_the_command(project, stop_method):
    write_job(project, run=f"(while echo started; do sleep 0.05; done) & {BLOCKING_STEP}")
    process = project.spawn_command("test", "daily", DAY, stdout=PIPE)
    with process.stdout:
        assert process.stdout.readline() == b"started\n"
        step_process = project.wait_for_blocking_step()
        if stop_method == "terminate":
            process.terminate()
            process.wait()
    assert process.wait() != 0
    wait_until(lambda: not step_process.is_running())
