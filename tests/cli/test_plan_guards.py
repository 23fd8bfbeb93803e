"""`--expect-plan`, `--skip-ok` and `--rest-of`."""

import pytest

from tests.project_fixture import CONDITIONAL_FAILURE_STEP

JOBS = {
    "load": {"period": "day", "run": CONDITIONAL_FAILURE_STEP},
    "report": {"period": "day", "depends_on": ["load"], "run": "true"},
    "mail": {"period": "day", "depends_on": ["report"], "run": "true"},
}
DAYS = ("--from", "20260301", "--to", "20260303")


def test_expect_plan_refuses_a_plan_that_has_changed(project):
    command = ("rerun", "load", *DAYS, "--only", "missing")
    digest = project.write(JOBS).run_json(*command, "--dry-run")["plan"]["digest"]
    assert "has changed" in project.run(*command, "--reverse", "--expect-plan", digest, code=2).output
    project.run("mark", "ok", "load", "20260302")
    assert "it now has 2 instances" in project.run(*command, "--expect-plan", digest, code=2).output
    assert project.read_start_log() == []
    digest = project.run_json(*command, "--dry-run")["plan"]["digest"]
    assert project.run_json(*command, "--expect-plan", digest, "--reason", "checked")["ok"] == 2


@pytest.mark.both_stores
def test_mark_ok_announces_what_becomes_stale_and_can_skip_ok_instances(project):
    project.write(JOBS).run("mark", "ok", "mail", "--from", "20260301", "--to", "20260302", "--upstream")
    project.run("mark", "failed", "report", "20260301")
    output = project.run("mark", "ok", "load", *DAYS, "--dry-run").output
    assert "OK already: 2 instances; --skip-ok" in output
    assert "makes stale: 2 instances of mail, report" in output
    plan = project.run_json("mark", "ok", "load", *DAYS, "--skip-ok")["plan"]
    assert (plan["total"], plan["skipped_ok"], plan["becomes_stale"]) == (1, 2, [])
    assert project.run_json("status", "--state", "stale") == []

    announced = project.run_json("mark", "ok", "load", *DAYS)["plan"]["becomes_stale"]
    stale = project.run_json("status", "--state", "stale")
    assert {(row["job"], row["first"]) for row in announced} == {(row["job"], row["instance"]) for row in stale}
    assert project.run_json("mark", "ok", "report", "20260302", "--skip-ok")["plan"]["total"] == 1


def test_rest_of_runs_what_a_request_left_undone(project):
    project.write(JOBS).create_file("fail-load-20260302")
    project.run("rerun", "load", *DAYS, code=1)
    project.run("resume", "load", code=1)
    assert "give no jobs" in project.run("rerun", "load", "--rest-of", 1, code=2).output
    assert project.run_json("rerun", "--rest-of", 2, "--dry-run")["plan"]["action"] == "resume"
    (project.directory / "fail-load-20260302").unlink()
    assert [(job["first"], job["last"]) for job in project.run_json("rerun", "--rest-of", 1)["plan"]["jobs"]] == [
        ("20260302", "20260302")
    ]
    assert "nothing to do" in project.run("rerun", "--rest-of", 2).output
