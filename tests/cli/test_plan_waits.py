"""A dry run names the upstream instances that its request would wait for."""

import pytest

from tests.cli.job_factories import build_daily_job
from tidegate.scheduler.queries import plan_waits

DAYS = ["--from", "2026-03-01", "--to", "2026-03-04"]


def get_waits(project, *arguments):
    plan = project.run_json(*arguments, *DAYS, "--dry-run")["plan"]
    return [tuple(wait.values()) for wait in plan["waits_for"]]


def test_a_dry_run_names_the_first_instance_that_the_request_would_block_on(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a")})
    project.run("rerun", "a", "--from", "2026-03-01", "--to", "2026-03-02")
    assert get_waits(project, "rerun", "b") == [("b", "20260303", "a", "20260303")]
    assert "b 20260303 would wait for a 20260303" in project.run("rerun", "b", *DAYS, "--dry-run").stdout
    project.run("rerun", "b", *DAYS, code=3)
    assert [day for day, state in project.get_states("b").items() if state != "ok"] == ["20260303", "20260304"]


@pytest.mark.parametrize(
    "arguments",
    [("rerun", "b", "--upstream"), ("rerun", "a", "b"), ("rerun", "b", "--ignore-deps"), ("mark", "ok", "b")],
)
def test_a_plan_that_includes_or_ignores_its_upstreams_has_no_waits(project, arguments):
    project.write({"a": build_daily_job(), "b": build_daily_job("a")})
    assert get_waits(project, *arguments) == []


@pytest.mark.parametrize(
    ("keys", "expected"), [({}, []), ({"start": "2026-02-01"}, [("a", "20260301", "a", "20260228")])]
)
def test_a_job_waits_for_its_previous_instance_only_within_its_history(project, keys, expected):
    project.write({"a": build_daily_job({"job": "a", "over": "previous"}, **keys)})
    assert get_waits(project, "rerun", "a") == expected


def test_a_large_plan_counts_the_instances_that_were_not_checked(project, monkeypatch):
    monkeypatch.setattr(plan_waits, "MAX_CHECKED_INSTANCES", 3)
    project.write({"a": build_daily_job(), "b": build_daily_job("a")})
    assert "not checked for 1 instance" in project.run("rerun", "b", *DAYS, "--dry-run").stdout


@pytest.mark.parametrize("is_external", [False, True])
def test_a_report_suggests_the_upstream_option_only_if_it_helps(project, is_external):
    upstream = {"period": "day", "external": True} if is_external else build_daily_job()
    project.write({"a": upstream, "b": upstream, "c": build_daily_job() | {"depends_on": ["a", "b"]}})
    for arguments, code in ((["--dry-run"], 0), ([], 3)):
        output = project.run("rerun", "c", *DAYS, *arguments, code=code).stdout
        assert ("repeat the command with --upstream" in output) != is_external
