"""`version`, `version_since`, the recorded commit, and `diff`."""

import subprocess

import pytest
from freezegun import freeze_time

from tests.cli.job_factories import build_daily_job
from tests.cli.test_stale import FIVE_DAYS, list_stale_instances, run_repair
from tests.project_fixture import CONDITIONAL_FAILURE_STEP, ProjectFixture
from tidegate.scheduler.runtime.git_commit import GitCommitReader

NO_DIFFERENCE = {"added": [], "removed": [], "changed": [], "stale_count": 0, "estimated_seconds": 0}


def write_chain(project, **keys):
    return project.write({"a": build_daily_job() | keys, "b": build_daily_job("a")})


def run_git(directory, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout.strip()


def create_commit(directory):
    run_git(directory, "commit", "--allow-empty", "-m", "Edit")
    return run_git(directory, "rev-parse", "HEAD")


@pytest.fixture
def chain(project):
    write_chain(project).run("rerun", "a", "b", *FIVE_DAYS)
    return project


@pytest.mark.both_stores
def test_another_version_is_stale_from_version_since_until_repaired(chain):
    write_chain(chain, version=2, version_since="2026-03-04")
    expected = ["a 20260304", "a 20260305", "b 20260304", "b 20260305"]
    assert list_stale_instances(chain) == expected
    assert "built with version 1, and the job is at version 2" in chain.run("why", "a", "20260304").output
    assert sorted(run_repair(chain)) == expected
    assert list_stale_instances(chain) == []
    assert [execution["version"] for execution in chain.get_executions("a", "20260304")] == [1, 2]

    write_chain(chain)
    assert list_stale_instances(chain) == expected


def test_an_edit_of_steps_changes_only_the_hash(chain):
    before = chain.run_json("show", "a", "20260303")
    write_chain(chain, run="true").run("rerun", "a", "20260306")
    assert list_stale_instances(chain) == []
    assert chain.run_json("show", "a", "20260303")["definition_hash"] == before["definition_hash"]
    assert chain.run_json("show", "a", "20260306")["definition_hash"] not in (before["definition_hash"], None)


def test_the_version_survives_prune_and_rename(chain):
    write_chain(chain, version=2).run("rerun", "a", "b", "--from", "2026-03-02", "--to", "2026-03-05")
    with freeze_time("2040-01-01"):
        chain.run("prune", "--before", "2039-01-01")
    detail = chain.run_json("show", "a", "20260303")
    assert (detail["version"], detail["executions"]) == (2, [])
    chain.write({"c": build_daily_job() | {"version": 2, "renamed_from": "a"}, "b": build_daily_job("c")})
    assert list_stale_instances(chain) == ["b 20260301", "c 20260301"]
    assert chain.run_json("diff") == NO_DIFFERENCE | {"changed": ["c", "b"]}


def test_a_mark_records_the_current_version(chain):
    write_chain(chain, version=2, version_since="2026-03-05").run("mark", "ok", "a", "20260305")
    assert list_stale_instances(chain) == ["b 20260305"]


def test_resume_skips_no_step_of_another_version(project):
    steps = [{"name": name, "run": CONDITIONAL_FAILURE_STEP} for name in ("first", "second")]
    project.write({"a": {"period": "day", "steps": steps}}).create_file("fail-second")
    project.run("rerun", "a", "20260303", code=1)
    (project.directory / "fail-second").unlink()
    project.write({"a": {"period": "day", "steps": steps, "version": 2}}).run("resume", "a", "20260303")
    assert [line.split()[-1] for line in project.read_start_log()] == ["first", "second"] * 2
    assert list_stale_instances(project) == []


@pytest.mark.both_transports
def test_diff_counts_only_new_staleness_and_changes_nothing(chain):
    chain.run("rerun", "a", "20260305")
    assert chain.run_json("diff") == NO_DIFFERENCE
    audit = chain.run_json("audit")
    write_chain(chain, version=2, version_since="2026-03-04")
    result = chain.run_json("diff")
    assert (result["changed"], result["stale_count"]) == (["a"], 3)
    assert result["estimated_seconds"] > 0
    assert "changed  a: version 1 to 2, version_since" in chain.run("diff").output
    chain.write({"a": build_daily_job(), "c": build_daily_job()})
    with chain.open_api() as api:
        assert (api.diff().added, api.diff().removed) == (["c"], ["b"])
    assert chain.run_json("audit") == audit
    write_chain(chain, version="two").run("diff", code=2)


def test_diff_creates_no_store(project):
    assert write_chain(project).run_json("diff") == NO_DIFFERENCE | {"added": ["a", "b"]}
    assert list(project.directory.iterdir()) == [project.path]


def test_diff_reads_the_store_of_another_checkout(chain, tmp_path_factory, monkeypatch):
    checkout = write_chain(ProjectFixture(tmp_path_factory.mktemp("checkout")), version=2)
    with chain.open_api() as api:
        store = api.project.get_store()
        monkeypatch.setenv("TIDEGATE_DATABASE", store.name if store.is_postgres else f"sqlite:///{store.name}")
    assert checkout.run_json("diff")["stale_count"] == 10


def test_each_execution_records_its_commit(project):
    write_chain(project).run("rerun", "a", "20260303")
    run_git(project.directory, "init")
    commit = create_commit(project.directory)
    project.run("rerun", "a", "20260303")
    detail = project.run_json("show", "a", "20260303")
    assert [execution["commit"] for execution in detail["executions"]] == [None, commit]
    assert detail["commit"] == commit


def test_the_commit_reader_follows_head(tmp_path):
    (directory := tmp_path / "repository" / "jobs").mkdir(parents=True)
    run_git(directory.parent, "init")
    reader = GitCommitReader(directory)
    assert reader.read_commit() is None
    for arguments in (["status"], ["pack-refs", "--all"], ["checkout", "--detach"]):
        commit = create_commit(directory)
        run_git(directory, *arguments)
        assert reader.read_commit() == commit
    run_git(directory, "worktree", "add", "-b", "linked", worktree := tmp_path / "linked")
    assert create_commit(worktree) == GitCommitReader(worktree).read_commit() != reader.read_commit()


def test_a_new_version_with_the_same_digest_runs_no_dependant(project):
    step = CONDITIONAL_FAILURE_STEP + '; echo digest=same >> "$TG_OUTPUT"'
    write_chain(project, run=step).run("rerun", "a", "b", "20260303")
    assert run_repair(write_chain(project, run=step, version=2)) == ["a 20260303"]
    assert list_stale_instances(project) == []
