"""`renamed_from`, through the command line."""

import pytest

from tests.cli.job_factories import build_daily_job
from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

PRINT_JOB = RECORDING_STEP + '; seq 2000; echo "output of $TG_JOB"'  # so large that the log stays a file
HOURLY = {"cron": "5 * * * *", "run": PRINT_JOB}


def list_stale_jobs(project):
    return sorted(row["job"] for row in project.run_json("status") if row["stale"])


@pytest.mark.both_stores
def test_history_follows_the_name_before_and_after_the_load(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a", run=PRINT_JOB), "c": build_daily_job("b")})
    project.run("rerun", "a", "b", "c", "20260303")
    project.run("rerun", "a", "20260303")
    project.run("pause", "b")
    project.write(
        {
            "a": build_daily_job(),
            "middle": build_daily_job("a", run=PRINT_JOB, renamed_from="b"),
            "c": build_daily_job("middle"),
        }
    )

    def read_history():
        assert list_stale_jobs(project) == ["c", "middle"]
        assert "output of b" in project.run("logs", "middle", "20260303").stdout
        assert "a 20260303 became OK after it" in project.run("why", "middle", "20260303", code=None).stdout
        assert "b was renamed to middle" in project.run("status", "b", code=2).output
        with project.open_api() as api, api.project.open_snapshot() as snapshot:
            assert snapshot.jobs["middle"].paused
        return project.run_json("status"), project.run_json("show", "middle", "20260303")

    before_load = read_history()
    project.run("pause", "a")
    assert read_history() == before_load
    assert [path.name for path in (project.directory / ".tidegate" / "logs").glob("[bm]*")] == ["middle"]
    assert project.run_json("repair")["ok"] == 2


@pytest.mark.both_stores
def test_key_that_is_added_afterwards_merges_both_histories(project, caplog):
    project.write({"old": HOURLY})
    project.serve_once("2026-03-03 10:10")
    project.serve_once("2026-03-03 12:10")
    project.write({"new": HOURLY})
    assert "add `renamed_from: old` to new" in project.serve_once("2026-03-03 13:40").output
    project.serve_once("2026-03-03 14:10")
    project.run("rerun", "new", "2026030312")

    project.write({"new": HOURLY | {"renamed_from": "old"}})
    assert list(project.get_states("new")) == ["2026030311", "2026030312", "2026030314"]
    project.serve_once("2026-03-03 14:20")

    assert project.get_states("new") == {f"20260303{hour}": "ok" for hour in range(11, 15)}
    assert project.read_start_log()[4:] == ["new 2026030313 main"]  # neither name had fired it
    assert len(project.get_executions("new", "2026030312")) == 2
    assert len(project.get_executions("new", "2026030314")) == 1
    logs = project.run("logs", "new", "2026030312", "--all").stdout
    assert "output of old" in logs and "output of new" in logs


def test_running_and_waiting_work_continues_under_the_new_name(project):
    command = "seq 2000; echo before; " + BLOCKING_STEP + "; echo after"
    project.write({"old": build_daily_job(run=command)})
    project.start_service()
    follower = project.spawn_command("rerun", "old", "--from", "2026-03-03", "--to", "2026-03-04")
    project.wait_for_blocking_step()
    project.write({"new": build_daily_job(run=command, renamed_from="old")})
    wait_until(lambda: "renamed" in project.run("audit").stdout)
    assert project.get_states("new") == {"20260303": "running", "20260304": "queued"}

    project.create_file("go")
    assert follower.wait() == 0
    assert project.read_start_log() == ["old 20260303 main", "new 20260304 main"]
    assert "before\nafter\n" in project.run("logs", "new", "20260303").stdout
    assert not (project.directory / ".tidegate" / "logs" / "old").exists()


def test_resume_keeps_its_idempotency_key(project):
    job = build_daily_job(run='echo "$TG_IDEMPOTENCY_KEY" >> ledger; test -e fixed')
    project.write({"old": job}).run("run", "old", "20260303", code=1)
    project.create_file("fixed")
    project.write({"new": job | {"renamed_from": "old"}}).run("resume", "new")
    first_key, second_key = project.read_start_log()
    assert first_key == second_key


def test_histories_with_different_windows_are_not_merged(project):
    project.write({"old": build_daily_job(run=PRINT_JOB)}).run("run", "old", "20260303")
    project.write({"new": HOURLY}).run("run", "new", "2026030212")
    project.write({"new": HOURLY | {"renamed_from": "old"}})
    assert "tidegate forget new --force" in project.serve_once("2026-03-03 10:10").output
    assert project.get_states("old") == {"20260303": "ok"}

    project.run("forget", "new", "--force")
    assert project.get_states("new") == {"20260303": "ok"}
    assert "output of old" in project.run("logs", "new", "20260303").stdout
    assert not (project.directory / ".tidegate" / "logs" / "new" / "2026030212").exists()


@pytest.mark.parametrize(
    ("old_names", "expected_error"),
    [
        ({"a": "b", "b": "a"}, "is still defined"),
        ({"b": "a", "c": "b"}, "is still defined"),
        ({"a": "a"}, "its own name"),
        ({"b": "a", "c": "a"}, "both have `renamed_from: a`"),
    ],
)
def test_ambiguous_renames_are_errors(project, old_names, expected_error):
    project.write({name: build_daily_job(renamed_from=old_name) for name, old_name in old_names.items()})
    assert expected_error in project.run("check", code=2).output


def test_key_is_refused_in_defaults(project):
    project.write({"a": build_daily_job()}, defaults={"renamed_from": "b"})
    assert "cannot be a default" in project.run("check", code=2).output
