"""Text about many jobs is rolled up by group, and JSON stays complete."""

import shlex

import pytest

from tests.project_fixture import CONDITIONAL_FAILURE_STEP

DAY = "20260303"


def write_groups(project, group_count, job_count):
    """Write groups g0, g1, ... of daily jobs j0, j1, ..., and a job `total` that needs g0 and g1."""
    groups = {
        f"g{group}": {"cron": "@daily", "jobs": {f"j{job}": {} for job in range(job_count)}}
        for group in range(group_count)
    }
    jobs = {"total": {"cron": "@daily", "depends_on": ["g0", "g1"]}}
    return project.write(jobs, groups=groups, defaults={"run": CONDITIONAL_FAILURE_STEP})


def read_lines(project, *arguments):
    return [" ".join(line.split()) for line in project.run(*arguments).stdout.splitlines()]


@pytest.mark.both_transports
def test_plans_diffs_and_simulations_have_a_line_for_each_group(project):
    write_groups(project, 2, 30)
    assert sorted(read_lines(project, "diff")[:-1]) == ["added g0 (30 jobs)", "added g1 (30 jobs)", "added total"]
    plan = read_lines(project, "rerun", "--all", "--exclude", "total", DAY, "--dry-run")
    assert [line.partition(",")[0] for line in plan[:-1]] == [
        f"rerun g{group} (30 jobs) {DAY}: 30 instances" for group in (0, 1)
    ]
    assert len(project.run_json("rerun", "--all", DAY, "--dry-run")["plan"]["jobs"]) == 61
    assert f"g1 (30 jobs) {DAY}, needed by total" in read_lines(project, "rerun", "total", DAY, "--dry-run")
    assert any(line.startswith("g0 (30 jobs) 30 ") for line in read_lines(project, "simulate", "--from", DAY))
    assert read_lines(project, "pause", "g?") == ["60 jobs are paused:", "g0 (30 jobs)", "g1 (30 jobs)"]


def test_the_commands_of_rolled_up_causes_resolve_them_and_run_nothing_that_is_ok(project):
    write_groups(project, 3, 12)
    project.run("mark", "failed", "g0", DAY)
    project.run("mark", "ok", "g0.j0", "g1.j0", DAY)
    commands = [line for line in read_lines(project, "why", "total", DAY) if line.startswith("tidegate")]
    assert len(commands) == 3
    for command in commands:
        project.run(*shlex.split(command, comments=True)[1:])
    expected = {f"g{group}.j{job}" for group in (0, 1) for job in range(1, 12)} | {"total"}
    assert sorted(line.split()[0] for line in project.read_start_log()) == sorted(expected)


@pytest.mark.parametrize("options", [[], ["--grid"]])
def test_status_shows_a_failure_among_more_groups_than_fit(project, options):
    write_groups(project, 55, 2).run("mark", "ok", "--all", DAY)
    project.run("mark", "failed", "g54.j1", DAY)
    lines = read_lines(project, "status", *options)
    assert lines[1].startswith("g54 (2 jobs) ") and lines[2] == "109 other jobs: 109 OK"
    assert f"g54.j1 {DAY}" in "\n".join(lines) and len(lines) < 10
    assert len(project.run_json("status")) == len(read_lines(project, "status", "--list")) - 1 == 111


def test_status_of_one_large_group_shows_its_jobs_that_are_not_ok(project):
    write_groups(project, 2, 55).run("mark", "ok", "g0", DAY)
    project.run("mark", "failed", "g0.j7", DAY)
    assert read_lines(project, "status", "g0")[1:3] == [f"g0.j7 1 g0.j7 {DAY}", "54 other jobs: 54 OK"]


def test_the_grid_notes_a_group_whose_failure_precedes_its_first_column(project):
    write_groups(project, 2, 30).run("mark", "ok", "--all", DAY)
    project.run("mark", "failed", "g1.j0", "20250101")
    rows = {line.split()[0]: line for line in read_lines(project, "status", "--grid") if line}
    assert rows["g1"].endswith(" earlier: failed") and "earlier" not in rows["g0"]
