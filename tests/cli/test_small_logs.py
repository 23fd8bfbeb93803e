"""A small log moves into the store with its attempt's result."""

import pytest

from tests.cli.job_factories import build_daily_job
from tidegate.scheduler.executors.local.small_logs import MAX_SMALL_LOG_BYTES

DAY = "20260303"


def list_log_entries(project):
    return sorted(path.parts[-2] for path in project.directory.glob(".tidegate/logs/*/*"))


@pytest.mark.both_stores
def test_only_a_large_log_keeps_its_file_and_directory(project):
    sizes = {"small": MAX_SMALL_LOG_BYTES, "large": MAX_SMALL_LOG_BYTES + 1}
    project.write({name: build_daily_job(run=f"head -c {size} /dev/zero | tr '\\0' x") for name, size in sizes.items()})
    project.run("rerun", *sizes, DAY)
    assert list_log_entries(project) == ["large"]
    assert {name: project.run("logs", name, DAY).stdout.count("x") for name in sizes} == sizes


@pytest.mark.both_stores
def test_a_small_log_follows_a_rename_and_is_pruned(project):
    steps = [{"name": f"step{index}", "run": f"printf 'line {index}\\0\\n'"} for index in range(8)]
    project.write({"old": {"period": "day", "steps": steps}}, slots=8).run("run", "old", DAY)
    project.write({"new": {"period": "day", "steps": steps, "renamed_from": "old"}}).run("pause", "new")
    assert project.run("logs", "new", DAY).stdout.count("line ") == len(steps)
    assert list_log_entries(project) == []
    project.run("prune", "--before", "2999-01-01")
    with project.open_api() as api, api.project.get_store().open_read_transaction() as session:
        assert session.log_chunks.list_stored_paths("new", DAY) == set()
