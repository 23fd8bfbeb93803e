"""Secrets reach only the steps that list them, and are never stored or shown."""

import pytest

from tests.polling import wait_until
from tidegate.scheduler.runtime.command_runner import CommandRunner

DAY = "20260303"
PASSWORD = "pa55\\w'ord/x7"
SOURCES = {"PASSWORD": {"env": "PROD_PASSWORD"}, "KEY": {"file": "key.pem"}}
CALLS_SOURCE = """
import os
def fail(): raise KeyError("." * 980 + os.environ["PASSWORD"])
def set_output(ctx): ctx.set_output("dsn", "user:" + os.environ["PASSWORD"])
def record_process(): print(os.getpid(), os.environ.get("KEY", "none").split()[0], file=open("ledger", "a"))
"""


@pytest.fixture(autouse=True)
def create_sources(project, monkeypatch):
    monkeypatch.setenv("PROD_PASSWORD", PASSWORD)
    (project.directory / "key.pem").write_text("first-line\n  second-line\n}\n")
    (project.directory / "calls.py").write_text(CALLS_SOURCE)


def write_job(project, job, **settings):
    project.write({"job": {"period": "day", **job}}, secrets=SOURCES, **settings)


def read_logs(project):
    return project.run("logs", "job", DAY).stdout


def assert_not_stored(project):
    for path in (project.directory / ".tidegate").rglob("*"):
        assert not path.is_file() or b"pa55" not in path.read_bytes(), path


@pytest.mark.both_stores
@pytest.mark.parametrize("on_worker", [False, True])
def test_only_the_listing_step_gets_a_secret_and_its_log_is_masked(project, request, monkeypatch, on_worker):
    command = 'printf %s "$PASSWORD|$KEY|$DSN" > values; env > first; echo "<$DSN>"; echo "$KEY"; sed -n 2p key.pem'
    steps = [
        {"name": "a", "secrets": ["PASSWORD", "KEY"], "env": {"DSN": "u:${PASSWORD}@h"}, "run": command},
        {"name": "b", "run": "env > second", "env_file": ".env"},
    ]
    (project.directory / ".env").write_text("PROD_PASSWORD=pa55\n")
    write_job(project, {"steps": steps})
    if on_worker:
        monkeypatch.setenv("TIDEGATE_BROKER", request.getfixturevalue("redis_url"))
        project.spawn_command("worker")
        monkeypatch.delenv("PROD_PASSWORD")
    project.run("rerun", "job", DAY)
    assert (project.directory / "values").read_text() == f"{PASSWORD}|first-line\n  second-line\n}}|u:{PASSWORD}@h"
    assert "PROD_PASSWORD" not in (project.directory / "first").read_text()
    assert "PASSWORD" not in (project.directory / "second").read_text()
    assert "<u:***@h>\n***\n  ***\n" in read_logs(project)
    assert_not_stored(project)


@pytest.mark.parametrize("reuse_process", [False, True])
def test_a_message_is_masked_before_it_is_truncated(project, reuse_process):
    write_job(project, {"call": "calls:fail", "secrets": "PASSWORD", "reuse_process": reuse_process})
    project.run("rerun", "job", DAY, code=1)
    assert project.get_executions("job", DAY)[0]["reason"].endswith('.***"')
    assert_not_stored(project)


@pytest.mark.parametrize(
    "step",
    [
        {"run": 'echo "dsn=$PASSWORD" >> "$TG_OUTPUT"'},
        {"call": "calls:set_output"},
        {"call": "calls:set_output", "reuse_process": True},
    ],
)
def test_an_output_with_a_secret_fails_the_attempt(project, step):
    write_job(project, step, defaults={"secrets": ["PASSWORD"]})
    assert "an output contains the secret PASSWORD" in project.run("rerun", "job", DAY, code=1).output
    assert_not_stored(project)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("PASSWORD", None, "secret PASSWORD, from the variable PROD_PASSWORD: it is not set"),
        ("KEY", None, "key.pem: No such file"),
        ("KEY", "\n", "key.pem: it is empty"),
        ("KEY", "a\0b", "NUL"),
        pytest.param("KEY", "x" * 64_001, "The limit is 64,000 bytes", id="large"),
    ],
)
def test_an_unusable_source_fails_the_attempt(project, monkeypatch, name, content, expected):
    monkeypatch.delenv("PROD_PASSWORD")
    path = project.directory / "key.pem"
    path.unlink() if content is None else path.write_text(content)
    write_job(project, {"run": "true", "secrets": [name]})
    assert expected in project.run("rerun", "job", DAY, code=1).output


def test_names_add_up_and_an_empty_list_inherits_none(project):
    command = 'echo "${PASSWORD:+P}${KEY:+K}." >> ledger'
    steps = [{"name": "a", "secrets": ["KEY"]}, {"name": "b"}, {"name": "c", "secrets": []}]
    write_job(project, {"steps": [step | {"run": command} for step in steps]}, defaults={"secrets": ["PASSWORD"]})
    project.run("rerun", "job", DAY)
    assert project.read_start_log() == ["PK.", "P.", "."]


def test_a_process_is_shared_only_while_its_secrets_are_equal(project):
    call = {"call": "calls:record_process", "reuse_process": True}
    steps = [call, call, {"run": "echo rotated > key.pem"}, call, call | {"secrets": []}]
    write_job(
        project, {"secrets": ["KEY"], "steps": [{"name": f"s{index}", **step} for index, step in enumerate(steps)]}
    )
    project.run("rerun", "job", DAY)
    pids, values = zip(*map(str.split, project.read_start_log()), strict=True)
    assert values == ("first-line", "first-line", "rotated", "none")
    assert pids[0] == pids[1]
    assert len(set(pids)) == 3


def test_waits_and_alerts_do_not_inherit_a_source(project):
    job = {
        "cron": "0 2 * * *",
        "depends_on": [{"command": "env > wait"}],
        "secrets": ["PASSWORD"],
        "call": "calls:fail",
    }
    write_job(project, job, notify=[{"command": "(env; cat) > alert"}])
    project.run("run", "job", DAY, code=1)
    assert "KeyError" in (project.directory / "alert").read_text()
    assert "pa55" not in (project.directory / "wait").read_text() + (project.directory / "alert").read_text()


def test_a_source_is_hidden_from_the_reload_that_declares_it(project):
    job = {"period": "day", "run": 'echo "${PROD_PASSWORD:+inherited}." >> ledger'}
    project.write({"job": job}).start_service()
    project.run("rerun", "job", DAY)
    write_job(project, job)
    project.run("rerun", "job", DAY)
    assert project.read_start_log() == ["inherited.", "."]


def test_a_split_secret_is_masked_after_the_scheduler_has_died(project):
    command = 'printf "live ${PASSWORD:0:3}"; until [ -e go ]; do sleep 0.02; done; echo "${PASSWORD:3} end"'
    write_job(project, {"run": command, "secrets": ["PASSWORD"]})
    service = project.start_service()
    project.run("rerun", "job", DAY, "--no-wait")
    (log,) = wait_until(lambda: list(project.directory.glob(".tidegate/logs/job/*/*.log")))
    assert wait_until(log.read_text) == "live "
    service.kill()
    service.wait()
    project.create_file("go")
    wait_until(lambda: log.read_text() == "live *** end\n")


def test_the_test_command_masks_and_hides_too(project):
    write_job(project, {"run": 'set -x; echo "$PASSWORD ${PROD_PASSWORD:-hidden}"', "secrets": ["PASSWORD"]})
    assert "+ echo '*** hidden'\n*** hidden\n" in project.run("test", "job").stdout


@pytest.mark.parametrize(
    ("job", "sources", "expected"),
    [
        ({"secrets": ["PASWORD"]}, SOURCES, "did you mean 'PASSWORD'"),
        ({"secrets": ["KEY"]}, {}, "unknown secret 'KEY'"),
        ({"env": {"COPY": "${PROD_PASSWORD:-}"}}, SOURCES, "PROD_PASSWORD is the source of the secret PASSWORD"),
        ({"secrets": ["KEY"], "env": {"KEY": "x"}}, SOURCES, "KEY is both in `env` and in `secrets`"),
        ({}, {"KEY": {"env": "A", "file": "b"}}, "needs either `env` or `file`"),
        ({}, {"KEY": "pa55"}, "expected a map"),
    ],
)
def test_check_reports_a_mistake(project, job, sources, expected):
    project.write({"job": {"period": "day", "run": "true", **job}}, secrets=sources)
    output = project.run("check", code=2).output
    assert expected in output
    assert "pa55" not in output


def test_no_command_runs_while_the_sources_are_unknown(project):
    write_job(project, {"run": "true"}, slots="many")
    with project.open_api() as api:
        assert "the jobs file is invalid" in CommandRunner(api.project).run("env > ledger", 10, {})
    assert project.read_start_log() == []


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"run": 'psql "$SOURCE"'}, "`run` reads $SOURCE, the source of the secret DSN"),
        ({"steps": [{"name": "a", "run": "psql ${SOURCE}"}]}, "`run` reads $SOURCE"),
        ({"secrets": ["DSN"], "run": "true", "depends_on": [{"command": 'psql "$DSN"'}]}, "only steps get secrets"),
        ({"secrets": ["DSN"], "run": 'psql "$DSN" "${SOURCE:-none}" "$SOURCE_2"'}, "1 job, no errors\n"),
    ],
)
def test_check_warns_of_a_command_that_reads_a_hidden_variable(project, job, expected):
    project.write({"job": {"period": "day", **job}}, secrets={"DSN": {"env": "SOURCE"}})
    output = project.run("check").output
    assert expected in output
    assert ("warning" in output) == ("no errors" not in expected)
