"""The environment that a step receives, and the logs that hold its output."""

import json

import pytest
from freezegun import freeze_time

from tests.polling import wait_until

DAY = "20260303"
RECORD_KEY_STEP = 'echo "$TG_STEP $TG_IDEMPOTENCY_KEY" >> ledger; test -e fixed'


def read_environment(project):
    return dict(line.split("=", 1) for line in (project.directory / "env").read_text().splitlines() if "=" in line)


def read_idempotency_keys(project):
    return [line.split()[1] for line in project.read_start_log()]


def test_a_step_gets_its_window_and_none_of_tidegates_secrets(project, monkeypatch):
    monkeypatch.setenv("TIDEGATE_TOKEN", "private")
    monkeypatch.setenv("TIDEGATE_DATABASE", f"sqlite:///{project.directory}/private.db")
    project.write({"job": {"cron": "0 3 * * *", "run": "env > env"}}, timezone="America/New_York")
    project.run("run", "job", "20251103")
    variables = read_environment(project)
    assert not {"TIDEGATE_TOKEN", "TIDEGATE_DATABASE"} & set(variables)
    assert variables.pop("TG_IDEMPOTENCY_KEY")
    assert variables.pop("TG_OUTPUT").startswith(f"{project.directory}/.tidegate/")
    assert {name: value for name, value in variables.items() if name.startswith("TG_")} == {
        "TG_JOB": "job",
        "TG_INSTANCE": "20251103",
        "TG_STEP": "main",
        "TG_ATTEMPT": "1",
        "TG_EXECUTE_ID": project.run_json("show", "job", "20251103")["execute_id"],
        "TG_KIND": "single",
        "TG_FIRES_AT": "2025-11-03T03:00:00-05:00",
        "TG_WINDOW_START": "2025-11-02T00:00:00-04:00",
        "TG_WINDOW_END": "2025-11-03T00:00:00-05:00",
        "TG_WINDOW_DATE": "2025-11-02",
    }


def test_every_kind_of_run_has_the_same_window(project):
    project.write({"job": {"cron": "0 2 * * *", "run": 'echo "$TG_KIND $TG_WINDOW_START $TG_WINDOW_END" >> ledger'}})
    project.serve_once("2026-03-03 00:30")
    with freeze_time("2026-03-03 01:00", tick=True):
        project.run("run", "job")
    project.serve_once("2026-03-03 02:00")
    project.run("rerun", "job", DAY)
    window = "2026-03-02T00:00:00+00:00 2026-03-03T00:00:00+00:00"
    assert project.read_start_log() == [f"{kind} {window}" for kind in ("single", "schedule", "rerun")]


def test_env_merges_by_key_and_stays_text(project):
    step = {"name": "a", "run": 'echo "{{ job }} $C" >> ledger; env > env', "env": {"C": "$(touch ran); `touch ran`"}}
    job = {"period": "day", "env": {"B": "dt={{ window.start.format('YYYY-MM-DD') }}", "C": "job"}, "steps": [step]}
    project.write({"job": job}, defaults={"env": {"A": "{{ job }}/{{ instance }}", "B": "default"}})
    project.run("run", "job", DAY)
    assert (read_environment(project)["A"], read_environment(project)["B"]) == ("job/20260303", "dt=2026-03-02")
    assert project.read_start_log() == ["{{ job }} $(touch ran); `touch ran`"]
    assert not (project.directory / "ran").exists()


def test_a_function_gets_the_same_values_and_may_share_a_name_with_tidegates_modules(project):
    (project.directory / "signals.py").write_text(
        "async def go(ctx): print(ctx.instance, ctx.window_start.isoformat())\n"
    )
    project.write({"job": {"period": "day", "call": "signals:go"}})
    project.run("run", "job", DAY)
    assert project.run("logs", "job", DAY).stdout == "20260303 2026-03-02T00:00:00+00:00\n"


def test_steps_and_state_belong_to_the_directory_of_the_jobs_file(project, monkeypatch):
    elsewhere = project.directory / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "jobs.yaml").write_text("jobs: {job: {period: day, run: touch ran}}")
    project.run("-c", "elsewhere/jobs.yaml", "run", "job", DAY)
    assert {path.name for path in elsewhere.iterdir()} == {"jobs.yaml", "ran", ".tidegate"}
    monkeypatch.setenv("TIDEGATE_CONFIG", "elsewhere/jobs.yaml")
    assert project.get_states("job") == {DAY: "ok"}


def test_the_idempotency_key_lasts_through_retries_and_resumes_but_not_a_rerun(project):
    project.write({"job": {"period": "day", "run": RECORD_KEY_STEP, "retries": 1}})
    project.run("run", "job", DAY, code=1)
    project.run("resume", "job", DAY, code=1)
    project.create_file("fixed")
    project.run("resume", "job", DAY)
    assert len(read_idempotency_keys(project)) == 5
    assert len(set(read_idempotency_keys(project))) == 1
    project.run("rerun", "job", DAY)
    project.run("rerun", "job", "20260304")
    assert len(set(read_idempotency_keys(project))) == 3


def test_the_idempotency_key_changes_with_the_definition_or_an_upstream(project):
    def write_jobs(run):
        project.write(
            {"up": {"period": "day", "run": "true"}, "job": {"period": "day", "depends_on": ["up"], "run": run}}
        )

    write_jobs(RECORD_KEY_STEP)
    project.run("rerun", "job", DAY, "--upstream", code=1)
    write_jobs(RECORD_KEY_STEP + " -a 1")
    project.run("resume", "job", DAY, code=1)
    project.run("rerun", "up", DAY)
    project.run("resume", "job", DAY, code=1)
    assert len(set(read_idempotency_keys(project))) == 3


@pytest.mark.both_transports
def test_logs_hold_both_streams_of_every_attempt(project):
    steps = [
        {"name": "a", "run": 'echo "out $TG_ATTEMPT"; echo err >&2; test "$TG_ATTEMPT" = 2', "retries": 1},
        {"name": "b", "run": r"printf 'b \377\n'", "after": ["a"]},
    ]
    project.write({"job": {"period": "day", "steps": steps}})
    project.run("run", "job", DAY)
    assert project.run("logs", "job", DAY).stdout_bytes == b"out 1\nerr\nout 2\nerr\nb \xff\n"
    logs = project.run_json("logs", "job", DAY, "--step", "a")
    assert [(attempt["attempt"], attempt["text"]) for attempt in logs] == [(1, "out 1\nerr\n"), (2, "out 2\nerr\n")]
    assert "its steps are a, b" in project.run("logs", "job", DAY, "--step", "c", code=2).stderr


def test_logs_follow_a_running_step_to_its_end(project):
    project.write({"job": {"period": "day", "run": "echo first; until [ -e go ]; do sleep 0.02; done; echo last"}})
    project.run("run", "job", DAY, "--no-wait")
    follower = project.spawn_command("logs", "job", DAY, "--follow", "--json")
    project.spawn_command("serve", "--once")
    wait_until(lambda: "first" in follower.log.read_text())
    project.create_file("go")
    assert follower.wait(30) == 0
    assert "".join(json.loads(line)["text"] for line in follower.log.read_text().splitlines()) == "first\nlast\n"


@pytest.mark.both_transports
def test_followed_json_logs_keep_a_character_that_spans_two_chunks(project):
    text = "€" * 400_000  # three bytes each, so a chunk of one megabyte ends inside a character
    (project.directory / "text").write_bytes(text.encode() + "€".encode()[:1])
    project.write({"job": {"period": "day", "run": "cat text"}})
    project.run("run", "job", DAY)
    lines = project.run("logs", "job", DAY, "--follow", "--json").stdout.splitlines()
    assert len(lines) > 1
    assert "".join(json.loads(line)["text"] for line in lines) == text + "\ufffd"
