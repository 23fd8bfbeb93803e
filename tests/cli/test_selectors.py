"""Selectors in commands and in the Python API."""

import pytest

from tests.project_fixture import CONDITIONAL_FAILURE_STEP
from tidegate import InputError
from tidegate.scheduler.model.job_selectors import matches_selector

JOBS_FILE = f"""
defaults: {{run: '{CONDITIONAL_FAILURE_STEP}'}}
groups:
  sales:
    cron: "0 2 * * *"
    owner: "team:growth"
    tags: [tier1]
    jobs:
      extract: {{}}
      load: {{depends_on: [extract]}}
jobs:
  ingest:
    cron: "5 */12 * * *"
    matrix:
      region: {{us: {{timezone: America/New_York, tags: [tier2]}}, eu: {{start: 2026-04-01}}}}
  sales_report: {{cron: "0 4 1 * *"}}
"""
SALES, INGEST = ["sales.extract", "sales.load"], ["ingest.us", "ingest.eu"]


@pytest.fixture
def project(project):
    return project.write(JOBS_FILE)


def list_job_names(project, *arguments):
    return sorted(row["job"] for row in project.run_json("jobs", *arguments))


def get_planned_counts(project, *arguments):
    return {job["job"]: job["instances"] for job in project.run_json(*arguments, "--dry-run")["plan"]["jobs"]}


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("sales", SALES),
        ("sales.load", ["sales.load"]),
        ("ingest", INGEST),
        ("sales*", [*SALES, "sales_report"]),
        ("*est", INGEST),
        ("*.[eu][us]", INGEST),
        ("tag:tier1", SALES),
        ("tag:tier*", [*SALES, "ingest.us"]),
        ("owner:team:growth", SALES),
    ],
)
def test_a_selector_matches_the_same_jobs_in_a_command_and_one_by_one(project, selector, expected):
    assert list_job_names(project, selector) == sorted(expected)
    with project.open_api() as api:
        definitions = api.project.get_definitions().jobs.values()
    assert {job.name for job in definitions if matches_selector(job, selector)} == set(expected)


@pytest.mark.both_transports
def test_jobs_lists_each_selected_job_once_with_its_labels(project):
    project.run("pause", "ingest.us")
    assert project.run_json("jobs", "ingest", "tag:tier2", "sales.load", "--exclude", "*.eu") == [
        {
            "job": "ingest.us",
            "group": None,
            "matrix": {"region": "us"},
            "owner": None,
            "tags": ["tier2"],
            "paused": True,
        },
        {
            "job": "sales.load",
            "group": "sales",
            "matrix": {},
            "owner": "team:growth",
            "tags": ["tier1"],
            "paused": False,
        },
    ]
    assert list_job_names(project, "--exclude", "sales", "--exclude", "ingest") == ["sales_report"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("jobs slaes", "did you mean sales?"),
        ("jobs load", "did you mean sales.load?"),
        ("jobs tier1", "did you mean tag:tier1?"),
        ("jobs tag:zzz", "the tags are tier"),
        ("jobs *growth", "no job matches '*growth'"),
        ("rerun sales --exclude sales.laod", "did you mean sales.load?"),
        ("rerun sales --exclude tag:tier1", "--exclude leaves none"),
        ("rerun --exclude sales", "or give --all"),
        ("pause", "or give --all"),
        ("rerun sales --all", "not both"),
        ("rerun ingest.eu sales_report --from 2026-03-02 --to 2026-03-03", "none of the 2 selected jobs"),
        ("show sales 20260303", "matches 2 jobs: sales.extract, sales.load"),
        ("test ingest", "exactly one job"),
        ("status --state broken", "--state takes waiting"),
        ("forget sales", "sales.extract, sales.load are still in the jobs file"),
    ],
)
def test_a_bad_selection_is_refused(project, command, message):
    assert message in project.run(*command.split(), code=2).stderr
    assert project.read_start_log() == []


def test_one_id_or_range_covers_jobs_with_different_periods_and_starts(project):
    expected = {"sales.extract": 1, "sales.load": 1, "ingest.us": 2}
    assert get_planned_counts(project, "rerun", "--all", "20260303") == expected
    arguments = "rerun", "--all", "--from", "2026-03-03", "--to", "2026-03-03"
    assert get_planned_counts(project, *arguments) == expected
    assert sorted(project.run_json(*arguments, "--dry-run")["plan"]["jobs_without_instances"]) == [
        "ingest.eu",
        "sales_report",
    ]
    assert "covers 2 instances" in project.run("rerun", "ingest.us", "20260303", code=2).stderr


def test_an_exclusion_also_applies_to_the_jobs_that_a_closure_adds(project):
    for command in (["rerun"], ["mark", "ok"]):
        arguments = *command, "sales.load", "20260303", "--upstream"
        assert sorted(get_planned_counts(project, *arguments)) == SALES
        assert list(get_planned_counts(project, *arguments, "--exclude", "*.extract")) == ["sales.load"]


def test_external_jobs_are_marked_but_not_run_and_invalid_ones_are_not_skipped(project):
    jobs = {"a_feed": {"external": True, "period": "day"}, "a_load": {"cron": "@daily", "run": "true"}}
    project.write(jobs)
    assert list(get_planned_counts(project, "rerun", "a_*", "20260303")) == ["a_load"]
    assert sorted(get_planned_counts(project, "mark", "ok", "a_*", "20260303")) == ["a_feed", "a_load"]
    assert "a_feed is external" in project.run("rerun", "*feed", code=2).stderr
    project.write(jobs | {"a_invalid": {"cron": "never", "run": "true"}})
    assert "the jobs file has errors" in project.run("rerun", "--all", "--dry-run", code=2).stderr
    assert list(get_planned_counts(project, "rerun", "--all", "--exclude", "a_invalid")) == ["a_load"]


@pytest.mark.both_transports
def test_a_failure_in_a_group_is_found_explained_and_resumed(project):
    project.create_file("fail-sales.extract-20260303")
    project.run("run", "sales", "ingest", "20260303", code=1)
    rows = project.run_json("status", "--state", "failed,waiting")
    assert [(row["job"], row["state"]) for row in rows] == [("sales.extract", "failed"), ("sales.load", "waiting")]
    explanation = project.run_json("why", "--all", "20260303")
    assert (explanation["state"], explanation["reason"]) == ("failed", "of 4 instances, 1 failed, 1 waiting, 2 ok")
    (cause,) = explanation["causes"]
    assert cause["words"] == ["resume", "sales.extract", "20260303"]
    (project.directory / "fail-sales.extract-20260303").unlink()
    assert project.run_json("resume", "--all", "20260303")["ok"] == 1
    assert {row["state"] for row in project.run_json("status")} == {"ok"}
    assert {entry["job"] for entry in project.run_json("audit", "ingest", "--exclude", "*.eu")} == {"ingest.us"}


def test_cancel_stops_only_the_selected_jobs(project):
    project.run("rerun", "--all", "20260303", "--no-wait")
    assert project.run_json("cancel", "--all", "--exclude", "ingest") == {"cancelled": 2}
    assert {row["job"] for row in project.run_json("status", "--state", "waiting,queued")} == {"ingest.us"}


def test_pause_is_one_request_with_an_audit_entry_for_each_job(project):
    assert project.run_json("pause", "tag:tier1", "--reason", "migration") == {"jobs": SALES, "paused": True}
    entries = [entry for entry in project.run_json("audit") if entry["action"] == "pause"]
    assert [(entry["job"], entry["detail"], entry["reason"]) for entry in entries] == [
        (job, "request 1", "migration") for job in SALES
    ]
    with project.open_api() as api:
        assert api.unpause("sales", exclude="sales.load") == ["sales.extract"]
        assert [listing.job for listing in api.jobs(all=True) if listing.paused] == ["sales.load"]
        with pytest.raises(InputError, match="at least one job"):
            api.pause([])


def test_a_removed_job_whose_name_a_matrix_took_is_forgotten_alone(project):
    project.write({"ingest": {"cron": "@daily", "run": "true"}}).run("mark", "ok", "ingest", "20260303")
    project.write(JOBS_FILE).run("mark", "ok", "ingest", "20260303")
    assert {row["job"] for row in project.run_json("status", "ingest")} == {"ingest", "ingest.us"}
    assert project.run_json("forget", "ingest", "--force") == {"job": "ingest", "forgotten": True}
    assert {row["job"] for row in project.run_json("status", "ingest")} == {"ingest.us"}


def test_forget_deletes_a_selection_unless_it_is_a_dry_run(project):
    project.run("mark", "ok", "--all", "20260303")
    assert project.run_json("forget", "sales", "--force", "--dry-run") == {"jobs": SALES, "forgotten": False}
    assert len(project.run_json("status", "sales")) == 2
    assert project.run("forget", "sales", "--force").stdout == "2 jobs are forgotten:\n  sales.extract\n  sales.load\n"
    assert {row["job"] for row in project.run_json("status")} == {"ingest.us"}


@pytest.mark.both_transports
def test_simulate_takes_selectors_that_contain_colons(project):
    options = "--from", "2026-03-03", "--assume-history", "--rerun", "tag:tier1:2026-03-01T00:00..2026-03-02T00:00"
    simulation = project.run_json("simulate", *options, "--fail", "tag:tier2:20260303")
    assert [row["job"] for row in simulation["instances"] if row["state"] == "failed"] == ["ingest.us"] * 2
    assert sum(row["job"] in SALES for row in simulation["instances"]) == 6


def test_a_matrix_with_an_error_can_be_paused_but_not_run(project):
    project.run("mark", "ok", "ingest", "20260303")
    project.write(JOBS_FILE.replace("region: {us:", "- {us:"))
    assert sorted(project.run_json("pause", "ingest")["jobs"]) == sorted(INGEST)
    assert "the jobs file has errors" in project.run("rerun", "ingest", code=2).stderr
