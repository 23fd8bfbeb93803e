"""The options of `rerun` in combination, and what `--dry-run` shows."""

import pytest

from tests.cli.job_factories import build_daily_job
from tests.project_fixture import RECORDING_STEP

DAYS = ["--from", "2026-03-01", "--to", "2026-03-04"]


def run_rerun(project, *arguments, code=0):
    """Run `rerun`, and return the started instances in order, each as its job and day of the month."""
    before = len(project.read_start_log())
    project.run("rerun", *arguments, code=code)
    return [f"{job}{int(instance[-2:])}" for job, instance, _ in map(str.split, project.read_start_log()[before:])]


@pytest.fixture
def two_jobs(project):
    return project.write({"a": build_daily_job(), "b": build_daily_job("a")})


def test_only_filters_dependants_too(two_jobs):
    run_rerun(two_jobs, "a", "b", *DAYS)
    run_rerun(two_jobs, "a", "20260302")
    assert run_rerun(two_jobs, "a", *DAYS, "--downstream", "--only", "stale") == ["b2"]


def test_dependants_of_what_only_selects_are_not_left_stale(two_jobs):
    run_rerun(two_jobs, "a", "b", *DAYS)
    two_jobs.run("mark", "failed", "a", "20260302")
    assert run_rerun(two_jobs, "a", *DAYS, "--downstream", "--only", "failed") == ["a2", "b2"]


def test_only_with_no_range_covers_all_history(two_jobs):
    run_rerun(two_jobs, "a", *DAYS)
    two_jobs.run("mark", "failed", "a", "20260302")
    assert run_rerun(two_jobs, "a", "--only", "failed,stale") == ["a2"]
    assert "nothing to do" in two_jobs.run("rerun", "a", "--only", "failed").stdout


def test_only_refuses_an_unknown_state(two_jobs):
    assert "missing, failed and stale" in two_jobs.run("rerun", "a", *DAYS, "--only", "broken", code=2).stderr


def test_reverse_and_max_parallel_never_break_a_dependency(project):
    project.write(
        {
            "a": build_daily_job({"job": "a", "over": "previous"}, parallel=True),
            "b": build_daily_job("a", parallel=True),
        }
    )
    started = run_rerun(project, "a", "b", *DAYS, "--reverse", "--max-parallel", "1")
    assert [label for label in started if label[0] == "a"] == ["a1", "a2", "a3", "a4"]
    assert all(started.index(f"a{day}") < started.index(f"b{day}") for day in range(1, 5))


def test_max_parallel_counts_across_jobs(project):
    exclusive_step = f"{RECORDING_STEP}; mkdir busy && sleep 0.02 && rmdir busy"
    project.write({name: build_daily_job(run=exclusive_step, parallel=True) for name in "ab"}, slots=8)
    assert len(run_rerun(project, "a", "b", *DAYS, "--max-parallel", "1")) == 8


def test_ignore_deps_skips_upstreams_and_external_conditions(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a", {"file": "never"})})
    assert run_rerun(project, "b", *DAYS, "--ignore-deps", "--reverse") == ["b4", "b3", "b2", "b1"]


def test_a_dry_run_shows_counts_data_range_superseded_executions_and_estimate(project):
    project.write(
        {"hourly": {"cron": "5 * * * *", "run": RECORDING_STEP, "duration": "1m"}, "b": build_daily_job("hourly")}
    )
    project.run("run", "b", "20260302", code=3)
    arguments = ["rerun", "b", "--from", "2026-03-02", "--to", "2026-03-03", "--upstream", "--dry-run"]
    plan = project.run_json(*arguments)["plan"]
    assert [(job_plan["job"], job_plan["instances"]) for job_plan in plan["jobs"]] == [("b", 2), ("hourly", 48)]
    assert {(job_plan["data_start"], job_plan["data_end"]) for job_plan in plan["jobs"]} == {
        ("2026-03-01T00:00:00+00:00", "2026-03-03T00:00:00+00:00")
    }
    assert plan["supersedes"] == [{"job": "b", "instance": "20260302", "kind": "single", "state": "waiting"}]
    assert (plan["estimated_seconds"], plan["unestimated_jobs"]) == (48 * 60, ["b"])
    assert "about 48m, not counting b (no history or `duration`)" in project.run(*arguments).stdout
    assert project.get_states("b") == {"20260302": "waiting"}

    project.run("run", "b", "20260101", "--ignore-deps")
    assert project.run_json(*arguments)["plan"]["estimated_seconds"] >= 48 * 60
    assert "supersedes b 20260302" in project.run(*arguments).stdout
