"""Batches as a user sees them: the step's values, `check`, plans, `show`, `logs`, the pages and `simulate`."""

import json

import pytest

from tests.polling import wait_until
from tests.web.web_server import WebServer

DAYS = ("--from", "20260228", "--to", "20260304")  # their windows start from 27 February to 3 March
WORK = """
import json, pickle

def record(ctx):
    errors = []
    for name in ("instance", "window_date", "fires_at"):
        try:
            getattr(ctx, name)
        except AttributeError as error:
            errors.append(str(error))
    members = pickle.loads(pickle.dumps(ctx)).instances
    with open("calls", "a") as file:
        print(json.dumps([[[m.instance, m.window_start.day] for m in members], errors]), file=file)
    for member in ctx.instances:
        ctx.set_output("day", member.window_start.day, instance=member)
"""
FAIL_ON_MARCH_3 = 'echo "from $TG_WINDOW_START to $TG_WINDOW_END"; ! grep -q 20260303 "$TG_INSTANCES_FILE"'


@pytest.mark.both_stores
@pytest.mark.parametrize("mode", ["local", "worker"])
def test_steps_get_the_span_and_the_instances_of_their_batch(project, request, monkeypatch, mode):
    (project.directory / "work.py").write_text(WORK)
    command = 'echo "$SPAN $(printenv TG_INST""ANCE)" >> ledger; cat "$MEMBERS" >> members'
    env = {"SPAN": "{{ window.start.day }} ${TG_WINDOW_END}", "MEMBERS": "${TG_INSTANCES_FILE}"}
    steps = [{"name": "shell", "run": command, "env": env}, {"name": "call", "call": "work:record"}]
    project.write({"job": {"period": "day", "batch": "month", "steps": steps}})
    if mode == "worker":
        monkeypatch.setenv("TIDEGATE_BROKER", request.getfixturevalue("redis_url"))
        project.spawn_command("worker")
    assert "5 instances in 2 runs" in project.run("rerun", "job", *DAYS).output
    assert project.read_start_log() == [
        "27 2026-03-01T00:00:00+00:00 unavailable-in-batch",
        "1 2026-03-04T00:00:00+00:00 unavailable-in-batch",
    ]
    members = list(map(json.loads, (project.directory / "members").read_text().splitlines()))
    assert [member["instance"] for member in members] == list(project.get_states("job"))
    assert members[-1] == {
        "instance": "20260304",
        "window_start": "2026-03-03T00:00:00+00:00",
        "window_end": "2026-03-04T00:00:00+00:00",
    }
    instances, errors = json.loads((project.directory / "calls").read_text().splitlines()[0])
    assert instances == [["20260228", 27], ["20260301", 28]]
    assert ["unavailable in a job with `batch`" in error for error in errors] == [True] * 3
    execution = project.get_executions("job", "20260303")[0]
    assert execution["batch"] == {"first": "20260302", "last": "20260304", "instances": 3}
    assert execution["steps"][1]["outputs"] == {"day": "2"}
    wait_until(lambda: not list(project.directory.rglob("*.jsonl")))


@pytest.mark.parametrize(
    ("keys", "expected_error"),
    [
        ({"run": "rm -r out/${TG_WINDOW_DATE}"}, "`TG_WINDOW_DATE` is unavailable"),
        ({"steps": [{"name": "a", "run": ["sh", "-c", "echo $TG_INSTANCE"]}]}, "`TG_INSTANCE` is unavailable"),
        ({"run": "true", "env": {"AT": "${TG_FIRES_AT}"}}, "`TG_FIRES_AT` is unavailable"),
        ({"run": "true", "env": {"ID": "{{ instance }}"}}, "`instance` is unavailable"),
        ({"run": "true", "batch": 10_001}, "at most 10,000 instances"),
        ({"run": "true", "batch": "year"}, "is not day, week, month"),
    ],
)
def test_check_refuses_what_a_batch_cannot_have(project, keys, expected_error):
    project.write({"job": {"period": "day", "batch": True} | keys})
    result = project.run("check", code=None)
    assert result.exit_code and expected_error in result.output


def test_every_member_leads_to_its_runs_until_they_are_pruned(project):
    project.write({"job": {"period": "day", "batch": True, "run": f"seq 2000; {FAIL_ON_MARCH_3}"}})
    project.run("rerun", "job", *DAYS, code=1)
    assert [key for key, state in project.get_states("job").items() if state != "ok"] == ["20260303"]
    logs = project.run("logs", "job", "20260301").output
    assert "from 2026-02-27T00:00:00+00:00 to 2026-03-04" in logs
    assert "from 2026-02-27T00:00:00+00:00 to 2026-03-02" in logs
    assert "from 2026-03-02" not in logs
    assert "in a batch of 3: 20260228 to 20260302" in project.run("show", "job", "20260301").output
    assert "tidegate resume job 20260303" in project.run("why", "job", "20260303", code=None).output
    server = WebServer(project)
    assert "batch 20260228 to 20260304" in server.send_request("GET", "/jobs/job/instances/20260301").text
    assert "to 2026-03-04" in server.send_request("GET", "/api/jobs/job/instances/20260301/log?position=1").text
    project.run("prune", "--before", "2999-01-01")
    assert not list(project.directory.glob(".tidegate/logs/job/*"))


def test_plans_and_simulations_count_runs(project):
    project.write({"job": {"period": "day", "batch": 2, "duration": "1m", "run": "true"}})
    assert "5 instances in 3 runs, about 3m" in project.run("rerun", "job", *DAYS, "--dry-run").output
    assert "5 instances, about 5m" in project.run("rerun", "job", *DAYS, "--dry-run", "--no-batch").output
    assert project.run_json("simulate", "--rerun", "job:20260228..20260304")["jobs"][0]["runs"] == 3


def test_the_job_page_plots_the_latest_outputs_of_a_batch_that_starts_before_its_range(project):
    for row_count, first_id in [(1, "20260303"), (2, "20260301")]:
        command = f'printf "%s:rows={row_count}\\n" 20260303 20260304 > "$TG_OUTPUT"'
        project.write({"job": {"period": "day", "batch": True, "run": command}})
        project.run("rerun", "job", "--from", first_id, "--to", "20260304")
    server = WebServer(project)
    for first_id in ("20260301", "20260303"):
        page = server.send_request("GET", f"/jobs/job?from={first_id}&to=20260304").text
        assert "<title>20260303: 2</title>" in page
        assert "<title>20260304: 2</title>" in page


def test_resume_runs_the_self_dependent_batch_that_it_releases(project):
    job = {"period": "day", "batch": True, "start": "2026-02-28", "depends_on": [{"job": "job", "over": "previous"}]}
    project.write({"job": job | {"run": 'test -e fixed || ! grep -q 20260301 "$TG_INSTANCES_FILE"'}})
    project.run("rerun", "job", *DAYS, code=1)
    (project.directory / "fixed").touch()
    assert "also ran 3 other" in project.run("resume", "job", "20260301").output
    assert set(project.get_states("job").values()) == {"ok"}
