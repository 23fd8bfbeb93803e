"""Help, JSON, and bad input."""

import json
import shlex
from importlib.util import find_spec

import pytest
from freezegun import freeze_time

from tidegate.scheduler.cli.main import cli

SIGNAL_FIELDS = {
    *("job", "instance", "status", "state", "kind", "execute_id", "compete_priority"),
    *("window_start", "window_end", "resume_step", "stale", "tolerated"),
}


@pytest.fixture
def starter(project):
    project.run("init")
    return project


def list_examples(project, name):
    help_text = project.run(name, "--help").stdout.partition("Example")[2]
    return [line.strip() for line in help_text.splitlines()[1:]]


def test_the_overview_describes_every_command_in_full(project):
    overview = project.run("--help").stdout
    assert all(f"\n  {name} " in overview for name in cli.commands)
    assert "...\n" not in overview.partition("Options:")[2]


@pytest.mark.parametrize("name", cli.commands)
def test_every_command_has_an_example(project, name):
    assert any("tidegate " in line and name in line for line in list_examples(project, name))


def test_the_examples_work_on_the_starter_project(starter):
    with freeze_time("2026-03-10 12:00", tick=True):
        for name in ("check", "schedule", "deps", "run", "rerun", "resume", "status", "show", "logs"):
            for line in list_examples(starter, name):
                arguments = shlex.split(line)[1:]
                assert starter.run(*arguments).output, line


def test_every_command_prints_json_on_request(project):
    assert project.run_json("init")["written"]
    assert project.run_json("check")["ok"]
    assert project.run_json("serve", "--once")["failed"] == 0
    assert project.run_json("rerun", "daily", "20260303", "--upstream")["ok"] == 25
    assert project.run_json("run", "daily", "20260303")["ok"] == 1
    assert project.run_json("resume", "daily")["plan"]["total"] == 0
    assert "day from 2026-03-02" in project.run_json("logs", "daily", "20260303")[0]["text"]
    (signal,) = json.loads(project.run("--json", "status", "daily").stdout)
    assert set(signal) == SIGNAL_FIELDS
    detail = project.run_json("show", "daily", "20260303")
    assert detail.items() >= signal.items()
    assert [(execution["kind"], execution["state"]) for execution in detail["executions"]] == [
        ("rerun", "ok"),
        ("single", "ok"),
    ]
    assert detail["executions"][-1]["steps"][0].items() >= {"name": "main", "state": "ok", "attempts": 1}.items()


def test_the_commands_that_init_suggests_work_wherever_it_wrote(project):
    output = project.run("-c", "my jobs/tidegate.yaml", "init").stdout
    suggested = next(line for line in output.splitlines() if " run " in line)
    project.run(*shlex.split(suggested, comments=True)[1:])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("init", "already exists"),
        ("frobnicate", "No such command"),
        ("-c nowhere.yaml status", "no jobs file"),
        ("run dayly", "did you mean daily"),
        ("run ../daily", "no job named"),
        ("run daily 20260230", "does not exist"),
        ("run daily 2026030310", "yyyyMMdd"),
        ("run daily 20990101", "does not end until"),
        ("run hourly 2026-03-03", "covers 24 instances"),
        ("run daily ''", "is not a time"),
        ("rerun daily 20990101", "not due"),
        ("rerun daily nope", "no job named 'nope'"),
        ("rerun daily 20260303 --from 20260301", "not both"),
        ("rerun daily --from 2026-03-05 --to 2026-03-01", "is after"),
        ("rerun daily --from 03/04/2026", "ambiguous"),
        ("rerun daily --to 2026-03-01", "--from"),
        ("rerun daily --only broken", "missing, failed and stale"),
        ("rerun daily --max-parallel 0", "--max-parallel"),
        ("rerun hourly --from 0001-01-01", "year"),
        ("rerun daily 20260301 20260303", "--from and --to"),
        ("resume daily 20260303", "nothing to resume"),
        ("schedule hourly --from 2000-01-01 --to 2150-01-01", "1,000,000"),
        ("schedule daily --from soon", "is not a time"),
        ("deps daily 202603", "covers 31 instances"),
        ("status nope", "no job named"),
        ("status --from 2026-13-01", "does not exist"),
        ("show daily 20260303", "no signal"),
        ("logs daily 20260303", "never run"),
        ("serve --port 99999", "--port"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(starter, line, message):
    before = {path: path.read_bytes() for path in starter.directory.iterdir()}
    result = starter.run(*shlex.split(line), code=2)
    assert message in result.stderr
    assert result.stdout == ""
    assert {path: path.is_file() and path.read_bytes() for path in starter.directory.iterdir()} == before


@pytest.mark.parametrize("cron", ["*/5 * * * *", "@daily"])
@pytest.mark.parametrize("line", ["check", "run job", "status", "schedule job", "serve --once"])
def test_an_unquoted_cron_is_explained(project, cron, line):
    project.write(f"jobs:\n  job:\n    cron: {cron}\n    run: 'true'\n")
    output = project.run(*line.split(), code=2).output
    assert "tidegate.yaml:3" in output
    assert "quote it" in output
    assert not (project.directory / ".tidegate").exists()


def test_a_job_defined_twice_is_refused_with_both_locations(project):
    for name in ("a.yaml", "b.yaml"):
        (project.directory / name).write_text("jobs:\n  report: {period: day, run: 'true'}\n")
    project.write({}, include=["a.yaml", "b.yaml"])
    for line in ("check", "run report"):
        output = project.run(*line.split(), code=2).output
        assert "a.yaml:2" in output
        assert "b.yaml:2" in output


def test_an_error_in_one_job_is_a_warning_for_the_others(project):
    project.write({"valid": {"period": "day", "run": "true"}, "broken": {"period": "week", "run": "true"}})
    assert "warning: the jobs file has errors" in project.run("run", "valid").stderr
    assert project.run("run", "broken", code=2).stderr.startswith("error: the jobs file has errors")


def test_a_request_that_could_not_be_started_does_not_run_later(starter, monkeypatch):
    monkeypatch.setenv("TIDEGATE_BROKER", "carrier-pigeon://")
    starter.run("run", "hourly", code=2)
    monkeypatch.delenv("TIDEGATE_BROKER")
    starter.run("serve", "--once")
    assert starter.run_json("status") == []


def test_check_reports_every_error_at_once(project):
    project.write("jobs:\n  a: {cron: '0 0 31 2 *', run: x}\n  b: {period: day, run: x, depends_on: [nope]}\n")
    assert [error["line"] for error in project.run_json("check", code=2)["errors"]] == [2, 3]


def test_a_job_typed_in_the_wrong_case_gets_its_name(project):
    project.write({"ETL": {"period": "day", "run": "true"}})
    assert "did you mean ETL?" in project.run("status", "etl", code=2).stderr


@pytest.mark.parametrize("line", ["status", "status --grid", "show daily 20260303", "why daily 20260304"])
def test_a_command_that_reads_loads_nothing_that_schedules(project, line):
    project.run("init")
    project.run("mark", "ok", "daily", "20260303")
    process = project.spawn_command(*line.split(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert process.wait() == 0
    loaded = process.log.read_text()
    assert "scheduler.store.reader" in loaded
    for module_name in (
        "runtime.event_loop",
        "operations.request_planner",
        "engine.engine",
        "executors.local.executor",
        "executors.celery",
    ):
        assert find_spec(f"tidegate.scheduler.{module_name}")
        assert f"scheduler.{module_name}" not in loaded
