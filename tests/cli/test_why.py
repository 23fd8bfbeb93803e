"""`why` finds each kind of root cause, and the command that it prints clears it."""

import random
import shlex
from functools import partial

import pytest
from freezegun import freeze_time

from tests.cli.job_factories import build_daily_job, generate_random_jobs
from tests.project_fixture import BLOCKING_STEP, CONDITIONAL_FAILURE_STEP, RECORDING_STEP

DAY = "20260303"


def build_hourly_job(**keys):
    return {"cron": "5 * * * *", "run": CONDITIONAL_FAILURE_STEP, **keys}


def get_causes(project, job, instance=DAY):
    causes = project.run_json("why", job, instance)["causes"]
    return [(cause["cause"], cause["job"], cause["first"], cause["last"]) for cause in causes]


def run_suggested_commands(project, job, instance=DAY, code=0):
    """Run the commands that `why` prints, in order."""
    lines = [line.strip() for line in project.run("why", job, instance).stdout.splitlines()]
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("tidegate ")]
    assert commands
    for arguments in commands:
        project.run(*arguments, code=code)


def test_a_wait_is_followed_to_any_depth_and_grouped_into_ranges(project):
    project.write(
        {
            "hourly": build_hourly_job(),
            "a": build_daily_job("hourly"),
            "b": build_daily_job("a"),
            "c": build_daily_job("b"),
        }
    )
    for hour in ("03", "04", "05", "09"):
        project.create_file(f"fail-hourly-20260302{hour}")
    project.run("rerun", "hourly", "--from", "2026030201", "--to", "2026030220", code=1)
    project.run("rerun", "a", "b", "c", DAY, code=3)
    assert get_causes(project, "c") == [
        ("failed", "hourly", "2026030203", "2026030205"),
        ("failed", "hourly", "2026030209", "2026030209"),
        ("missing", "hourly", "2026030221", "2026030300"),
    ]
    first = project.run_json("why", "c", DAY)["causes"][0]
    assert (first["instances"], first["path"]) == (3, ["c", "b", "a", "hourly"])
    assert "step main" in first["detail"]

    for file in project.directory.glob("fail-*"):
        file.unlink()
    run_suggested_commands(project, "c")
    assert project.get_states("c") == {DAY: "ok"}
    assert get_causes(project, "c") == []


def test_commands_come_upstream_first_even_by_the_longer_route(project):
    project.write(
        {
            "z": build_daily_job(),
            "m": build_daily_job("z"),
            "a": build_daily_job("m"),
            "top": build_daily_job("z", "m", "a"),
        }
    )
    assert [job for _, job, _, _ in get_causes(project, "top")] == ["z", "m", "a", "top"]
    run_suggested_commands(project, "top")
    assert project.get_states("top") == {DAY: "ok"}


def test_a_jobs_own_past_is_followed_back_to_its_start(project):
    project.write({"a": build_daily_job({"job": "a", "over": "previous"}, start="2026-02-01")})
    assert get_causes(project, "a") == [("missing", "a", "20260201", DAY)]
    run_suggested_commands(project, "a")
    assert len(project.read_start_log()) == 31


def test_a_truncated_traversal_still_suggests_a_complete_command(project, monkeypatch):
    monkeypatch.setattr("tidegate.scheduler.queries.root_causes.MAX_VISITED_INSTANCES", 5)
    project.write({"a": build_daily_job({"job": "a", "over": "previous"}, start="2026-02-20")})
    run_suggested_commands(project, "a")
    assert project.get_states("a")[DAY] == "ok"


def test_skipped(project):
    project.write({"a": build_daily_job(catchup="none"), "b": build_daily_job("a")})
    project.serve_once("2026-03-02 12:00")
    project.serve_once("2026-03-03 12:00", code=3)
    assert get_causes(project, "b") == [("skipped", "a", DAY, DAY)]
    run_suggested_commands(project, "b")
    assert project.get_states("b") == {DAY: "ok"}


def test_cancelled(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a")})
    project.run("rerun", "a", "b", DAY, "--no-wait")
    project.run("cancel", "a", DAY)
    assert get_causes(project, "b") == [("cancelled", "a", DAY, DAY)]
    run_suggested_commands(project, "b")
    assert project.get_states("b") == {DAY: "ok"}


def test_not_due_has_a_command_only_once_the_window_has_ended(project):
    project.write({"a": build_daily_job(cron="0 9 * * *"), "b": build_daily_job("a")})
    with freeze_time("2026-03-02 23:00", tick=True):
        assert [(cause["cause"], cause["command"]) for cause in project.run_json("why", "b", DAY)["causes"]] == [
            ("not due", None),
            ("not due", None),
        ]
    with freeze_time("2026-03-03 03:00", tick=True):
        project.run("run", "b", DAY, code=3)
        assert get_causes(project, "b") == [("not due", "a", DAY, DAY)]
        assert "2026-03-03T09:00:00+00:00" in project.run("why", "b", DAY).stdout
        run_suggested_commands(project, "b")
    assert project.get_states("b") == {DAY: "ok"}


@pytest.mark.parametrize("catchup", ["all", "latest", "none"])
def test_paused(project, catchup):
    project.write({"a": build_daily_job(catchup=catchup), "b": build_daily_job("a")})
    project.serve_once("2026-03-02 12:00")
    project.run("pause", "a")
    project.serve_once("2026-03-03 12:00", code=3)
    with freeze_time("2026-03-03 12:01", tick=True):
        assert get_causes(project, "b")[0] == ("paused", "a", DAY, DAY)
        later_details = [cause["detail"] for cause in project.run_json("why", "b", DAY)["causes"][1:]]
        assert later_details == ["it fell due in the pause, and `catchup: none` may skip it"] * (catchup == "none")
        run_suggested_commands(project, "b")
    project.serve_once("2026-03-03 12:02", code=None)
    assert project.get_states("b") == {DAY: "ok"}


def test_a_pause_is_named_before_any_service_has_run(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a")})
    project.run("pause", "a")
    project.run("run", "b", DAY, code=3)
    assert [cause for cause, *_ in get_causes(project, "b")] == ["paused", "missing"]
    run_suggested_commands(project, "b")
    assert project.get_states("b") == {DAY: "ok"}


def test_external_and_then_no_scheduler(project):
    project.write({"feed": {"period": "hour", "external": True}, "b": build_daily_job("feed")})
    project.run("run", "b", DAY, code=3)
    assert get_causes(project, "b") == [("external", "feed", "2026030201", "2026030300")]
    run_suggested_commands(project, "b")
    assert get_causes(project, "b") == [("no scheduler", "b", DAY, DAY)]
    run_suggested_commands(project, "b")
    assert project.get_states("b") == {DAY: "ok"}


@pytest.mark.parametrize("wait", [{"file": "in/{{ instance }}"}, {"command": "test -e in/$TG_INSTANCE"}])
@pytest.mark.parametrize(("timeout_keys", "code"), [({}, 3), ({"max_wait": "0.1s"}, 1)])
def test_external_condition(project, wait, timeout_keys, code):
    project.write({"a": build_daily_job(wait | timeout_keys), "b": build_daily_job("a")})
    project.run("rerun", "a", "b", DAY, code=code)
    cause = project.run_json("why", "b", DAY)["causes"][-1]
    assert cause["cause"] == "outside wait"
    assert (f"in/{DAY}" if "file" in wait else "its `depends_on` command") in cause["detail"]
    run_suggested_commands(project, "b")
    assert project.get_states("b") == {DAY: "ok"}


def test_an_upstream_that_was_removed(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a")})
    project.run("run", "b", DAY, code=3)
    project.write({"b": build_daily_job("a")})
    assert get_causes(project, "b") == [("definition", "a", DAY, DAY)]
    run_suggested_commands(project, "b")
    run_suggested_commands(project, "b", code=2)  # it runs, but the file still names a job that is gone
    assert project.get_states("b") == {DAY: "ok"}


def test_lost_competition(project):
    project.write({"feed": {"period": "day", "external": True}, "a": build_daily_job("feed")})
    project.run("rerun", "a", DAY, code=3)
    project.run("run", "a", DAY, code=3)
    lost = project.run_json("why", "a", DAY)["causes"][-1]
    assert lost["cause"] == "lost competition"
    assert project.get_executions("a", DAY)[0]["execute_id"] in lost["detail"]
    run_suggested_commands(project, "a")
    assert project.get_states("a") == {DAY: "ok"}


def test_stale_names_what_changed(project):
    project.write({"hourly": build_hourly_job(), "a": build_daily_job("hourly"), "b": build_daily_job("a")})
    project.run("rerun", "b", DAY, "--upstream")
    project.run("rerun", "hourly", "2026030207")
    assert "hourly 2026030207 became OK after it" in project.run("why", "a", DAY).stdout
    assert f"a {DAY} is stale" in project.run("why", "b", DAY).stdout
    run_suggested_commands(project, "b")
    assert get_causes(project, "b") == []


@pytest.mark.parametrize(
    ("settings", "keys", "expected_cause", "detail"),
    [
        ({"slots": 1}, {}, "no slot", "the only slot is busy"),
        ({"pools": {"db": 1}}, {"pool": "db"}, "pool", "pool db is full"),
        ({"slots": 4, "tenants": {"t": {"share": 0.25}}}, {"tenant": "t"}, "no slot", "tenant t"),
    ],
)
def test_exhausted_capacity(project, settings, keys, expected_cause, detail):
    project.write({"blocker": build_daily_job(run=BLOCKING_STEP, **keys), "a": build_daily_job(**keys)}, **settings)
    project.spawn_command("run", "blocker", DAY)
    project.wait_for_blocking_step()
    project.run("run", "a", DAY, "--no-wait")
    (cause,) = project.run_json("why", "a", DAY)["causes"]
    assert (cause["cause"], cause["words"]) == (expected_cause, ["cancel", "blocker", DAY])
    assert detail in cause["detail"]
    run_suggested_commands(project, "a")
    project.serve_once("2026-03-03 12:00")
    assert project.get_states("a") == {DAY: "ok"}


def test_a_jobs_own_limit_is_not_taken_for_a_pool_by_its_name(project):
    project.write({"pool cleanup": build_daily_job(run=BLOCKING_STEP, pool="db")}, pools={"db": 4})
    project.spawn_command("run", "pool cleanup", DAY)
    project.wait_for_blocking_step()
    project.run("run", "pool cleanup", "20260101", "--no-wait")
    (cause,) = project.run_json("why", "pool cleanup", "20260101")["causes"]
    assert (cause["cause"], cause["words"]) == ("no slot", ["cancel", "pool cleanup", DAY])


def test_unfinished_work_is_explained_while_the_jobs_file_is_broken(project):
    project.write({"blocker": build_daily_job(run=BLOCKING_STEP), "a": build_daily_job(run=RECORDING_STEP)}, slots=1)
    project.spawn_command("run", "blocker", DAY)
    project.wait_for_blocking_step()
    project.run("run", "a", DAY, "--no-wait")
    project.write("jobs: [")
    assert get_causes(project, "blocker") == [("running", "blocker", DAY, DAY)]
    assert get_causes(project, "a") == [("no slot", "a", DAY, DAY)]


def test_no_suggested_command_cancels_what_the_wait_needs(project):
    project.write({"hourly": build_hourly_job(run=BLOCKING_STEP), "a": build_daily_job("hourly", run=RECORDING_STEP)})
    project.spawn_command("rerun", "a", DAY, "--upstream")
    project.wait_for_blocking_step()
    causes = project.run_json("why", "a", DAY)["causes"]
    assert [(cause["cause"], cause["instances"], cause["command"]) for cause in causes] == [
        ("running", 1, None),
        ("no slot", 23, None),
    ]


def test_commands_work_from_another_directory_and_quote_names(project):
    (project.directory / "my jobs").mkdir()
    project.write({"*": build_daily_job(run=RECORDING_STEP), "it's b": build_daily_job("*", run=RECORDING_STEP)})
    path = project.path.rename(project.directory / "my jobs" / "jobs.yaml")
    for cause in project.run_json("-c", path, "why", "it's b", DAY)["causes"]:
        project.run(*shlex.split(cause["command"])[1:])
    assert [row["state"] for row in project.run_json("-c", path, "status")] == ["ok", "ok"]


@pytest.mark.parametrize("seed", range(8))
def test_the_commands_clear_any_mix_of_causes_in_a_random_project(project, seed):
    rng = random.Random(seed)
    jobs = generate_random_jobs(rng)
    with project.write(jobs).open_api() as api:
        api.rerun(rng.sample(list(jobs), 2), start="2026-03-06", wait=False)
        all_instances = [(job, fire.instance) for job in jobs for fire in api.schedule(job, "2026-03-01", "2026-03-31")]
        *others, target = all_instances
        for key in rng.sample(others, 8):
            rng.choice([api.cancel, partial(api.mark, "failed"), partial(api.mark, "ok")])(*key)
        api.serve(once=True)
        for cause in api.why(*target).causes:
            assert project.run(*cause.words, code=None).exit_code == 0, cause
        assert api.show(*target).state == "ok"
