import pytest

from tidegate.scheduler.engine import claim_expansion

JOBS = {"source": {"period": "hour", "steps": []}, "sink": {"period": "hour", "depends_on": ["source"], "steps": []}}
JANUARY = ("--from", "2026-01-01", "--to", "2026-01-31")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(claim_expansion, "MAX_OPEN_PER_JOB", 20)


def count_unfinished_executions(project):
    with project.open_api() as tidegate, tidegate.project.open_snapshot() as snapshot:
        return len(snapshot.reader.read_unfinished_executions())


def test_a_blocked_request_stays_a_range_and_still_runs_what_becomes_ready(project):
    project.write(JOBS, slots=4)
    report = project.run_json("rerun", "sink", *JANUARY, code=3)
    assert (report["blocked"], report["unexplained"]) == (744, 744 - count_unfinished_executions(project))
    assert count_unfinished_executions(project) <= 100
    assert set(project.get_states("sink").values()) == {"waiting"}

    project.run("rerun", "source", "--from", "2026-01-30", "--to", "2026-01-30")
    ok_instances = [instance for instance, state in project.get_states("sink").items() if state == "ok"]
    assert ok_instances == [f"20260130{hour:02}" for hour in range(24)]

    project.run("rerun", "source", *JANUARY, "--only", "missing")
    assert list(project.get_states("sink").values()) == ["ok"] * 744


def test_a_run_that_waits_on_another_requests_blocked_range_ends_as_blocked(project):
    project.write(JOBS | {"last": {"period": "hour", "depends_on": ["sink"], "steps": []}}, slots=4)
    project.run("rerun", "sink", *JANUARY, code=3)
    assert project.run_json("run", "last", "2026013100", code=3)["blocked"] == 1


def test_a_dependency_on_too_many_instances_is_refused(project):
    rule = {"job": "tick", "over": "-365d..-1d"}
    project.write({"tick": {"period": "minute", "external": True}, "year": {"period": "day", "depends_on": [rule]}})
    assert "picks 525,600 instances" in project.run("check", code=2).stdout


def test_logs_follow_an_instance_that_the_request_has_not_expanded_yet(project):
    project.write({"job": {"period": "hour", "run": "echo $TG_INSTANCE"}}, slots=4)
    project.run("rerun", "job", "--from", "2026-01-01", "--to", "2026-01-05", "--no-wait")
    with project.open_api() as tidegate:
        assert "large request" in tidegate.show("job", "2026010523").reason
        outputs = tidegate.logs("job", "2026010523", follow=True)
        project.spawn_command("serve", "--once")
        assert b"".join(output.data for output in outputs) == b"2026010523\n"
