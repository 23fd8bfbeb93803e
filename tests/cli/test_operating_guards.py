"""Retention under a wrong clock, the rename warning of `check`, and a home directory that is a symbolic link."""

import pytest

from tests.cli.job_factories import build_daily_job


@pytest.mark.both_stores
def test_retention_ignores_a_clock_jump_for_a_week(project):
    project.write({"a": build_daily_job(run="echo hello")}, retention="30d")
    for time in ("2026-03-01 02:01", "2026-03-02 02:01"):
        project.serve_once(time)
    assert project.get_executions("a", "20260302")

    for time in ("2026-05-02 02:01", "2026-05-03 02:01"):
        project.serve_once(time)
        assert project.get_executions("a", "20260302")

    project.serve_once("2026-05-10 02:01")
    assert not project.get_executions("a", "20260302")


@pytest.mark.both_stores
def test_check_warns_of_a_rename_without_renamed_from(project):
    project.write({"old": build_daily_job()}).run("run", "old")
    audit_entries = project.run_json("audit")

    project.write({"new": build_daily_job()})
    assert "add `renamed_from: old` to new" in project.run("check", "--strict", code=2).output
    assert project.run_json("audit") == audit_entries

    project.write({"new": build_daily_job(renamed_from="old")})
    assert project.run_json("check")["warnings"] == []


def test_a_symlinked_home_directory_is_not_a_deployment(project, monkeypatch):
    home, target = project.directory / "home", project.directory / "volume"
    target.mkdir()
    home.symlink_to(target)
    project.write({"a": build_daily_job()}).path.rename(target / "tidegate.yaml")
    project.run("-c", home / "tidegate.yaml", "run", "a", code=2)

    monkeypatch.setenv("HOME", str(home))
    project.run("-c", home / "tidegate.yaml", "run", "a")
