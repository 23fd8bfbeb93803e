"""Edits to the jobs file: reloads, broken files, removed jobs, and schedules that change."""

from datetime import datetime
from itertools import pairwise

import pytest
from freezegun import freeze_time

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

DAY = "20260303"


def build_job(cron="0 2 * * *", **keys):
    """Return a job whose `end` is in the past, so that a real service never fires it."""
    return {"cron": cron, "end": "2026-06-30", "run": RECORDING_STEP, **keys}


def list_started_instances(project, name="a"):
    return [line.split()[1] for line in project.read_start_log() if line.split()[0] == name]


def list_windows(project):
    rows = project.run_json("status", "a")
    return [tuple(datetime.fromisoformat(row[end]) for end in ("window_start", "window_end")) for row in rows]


def edit_and_serve(project, at, jobs, code=0):
    project.write(jobs).serve_once(at, code=code)


def list_audit_entries(project, action):
    return [entry for entry in project.run_json("audit") if entry["action"] == action]


def test_hourly_becomes_daily(project):
    edit_and_serve(project, "2026-05-04 00:30", {"a": build_job("0 * * * *")})
    project.serve_once("2026-05-04 01:00")
    edit_and_serve(project, "2026-05-04 01:30", {"a": build_job("0 0 * * *")})
    project.serve_once("2026-05-05 00:00")
    assert list_started_instances(project) == ["2026050401", "20260505"]
    old, new = project.run_json("status", "a")
    assert (old["instance"], new["window_start"]) == ("2026050401", "2026-05-04T01:00:00+00:00")

    project.run("rerun", "a", "2026050401")
    assert project.run_json("status", "a")[0]["window_start"] == old["window_start"]


def test_a_later_time_does_not_run_today_again(project):
    edit_and_serve(project, "2026-03-03 01:00", {"a": build_job()})
    project.serve_once("2026-03-03 02:00")
    edit_and_serve(project, "2026-03-03 04:00", {"a": build_job("0 6 * * *")})
    for now in ("2026-03-03 06:00", "2026-03-04 05:59"):
        project.serve_once(now)
    assert list_started_instances(project) == [DAY]
    project.serve_once("2026-03-04 06:00")
    assert list_started_instances(project) == [DAY, "20260304"]


def test_an_earlier_time_that_has_passed_fires_at_once(project):
    edit_and_serve(project, "2026-03-03 01:00", {"a": build_job("0 6 * * *", catchup="none")})
    edit_and_serve(project, "2026-03-03 04:00", {"a": build_job(catchup="none")})
    assert list_started_instances(project) == [DAY]
    project.serve_once("2026-03-03 06:00")
    assert list_started_instances(project) == [DAY]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (build_job(), build_job("0 */6 * * *")),
        (build_job("0 */6 * * *"), build_job()),
        (build_job(), build_job("0 6 * * 1")),
        (build_job(), build_job("0 3 5 * *", period="month")),
        (build_job(), build_job(period="hour")),
        (build_job(), build_job(timezone="Asia/Tokyo")),
        (build_job(), build_job(timezone="America/Los_Angeles")),
        (build_job("0 */6 * * *", timezone="Asia/Tokyo"), build_job("0 */6 * * *")),
    ],
)
def test_no_edit_loses_or_doubles_a_window(project, before, after):
    edit_and_serve(project, "2026-03-28 12:30", {"a": before})
    project.serve_once("2026-03-30 12:29")
    old_windows = list_windows(project)
    edit_and_serve(project, "2026-03-30 12:30", {"a": after})
    assert list_windows(project) == old_windows
    project.serve_once("2026-04-07 12:30")
    assert list_windows(project)[: len(old_windows)] == old_windows
    assert list_started_instances(project) == list(project.get_states("a"))
    assert len(set(list_started_instances(project))) == len(list_started_instances(project)) > len(old_windows)
    assert all(earlier[1] == later[0] for earlier, later in pairwise(list_windows(project)))


def test_a_rerun_after_a_change_of_zone_gets_the_same_window(project):
    keys = {"cron": "0 2 * * *", "env": {"DAY": "{{ window.start }}"}}
    keys["run"] = 'echo "$TG_WINDOW_DATE $TG_WINDOW_START $TG_FIRES_AT $DAY" >> ledger'
    project.write({"a": keys}).run("run", "a", DAY)
    project.write({"a": keys | {"timezone": "America/Los_Angeles"}}).run("rerun", "a", DAY)
    first, second = project.read_start_log()
    assert second == first
    assert project.run_json("show", "a", DAY)["window_start"] == "2026-03-02T00:00:00+00:00"


def test_a_dependant_needs_the_recorded_windows_on_both_sides_of_an_edit(project):
    b = build_job(depends_on=["a"])
    edit_and_serve(project, "2026-03-02 02:30", {"a": build_job("0 */6 * * *"), "b": b})
    edit_and_serve(project, "2026-03-02 12:30", {"a": build_job("0 0 * * *"), "b": b})
    project.serve_once("2026-03-03 02:00")
    assert project.run_json("deps", "b", DAY)["upstream"] == {"a": ["2026030206", "2026030212", DAY]}
    assert project.get_states("b") == {DAY: "ok"}


@pytest.mark.parametrize(("catchup", "missed"), [("all", "ok"), ("none", "skipped")])
def test_a_removed_job_keeps_its_history_and_follows_catchup_when_it_returns(project, catchup, missed):
    jobs = {"a": build_job(catchup=catchup), "b": build_job()}
    edit_and_serve(project, "2026-03-01 01:00", jobs)
    project.serve_once("2026-03-01 02:00")
    edit_and_serve(project, "2026-03-02 02:00", {"b": build_job()})
    assert project.get_states("a") == {"20260301": "ok"}
    assert "no longer in the jobs file" in project.run("run", "a", code=2).stderr
    edit_and_serve(project, "2026-03-03 02:00", jobs)
    assert project.get_states("a") == {"20260301": "ok", "20260302": missed, DAY: "ok"}


@pytest.mark.parametrize("broken", ["jobs: [", "", "slots: none\njobs: {}", "jobs: {a: {cron: nonsense, run: x}}"])
def test_the_last_good_definition_outlives_a_broken_file_under_a_service(project, broken):
    project.write({"a": build_job(depends_on=[{"file": "ready", "poll": "0.05s"}])})
    service = project.start_service()
    project.run("run", "a", DAY, "--no-wait")
    project.write(broken)
    wait_until(lambda: "last valid definition" in service.log.read_text())
    project.create_file("ready")
    wait_until(lambda: list_started_instances(project) == [DAY])
    assert list_audit_entries(project, "removed") == []


def test_a_broken_included_file_keeps_its_jobs_firing_while_others_change(project):
    included_file = project.directory / "more.yaml"
    included_file.write_text(f"jobs: {{a: {{cron: '0 2 * * *', run: '{RECORDING_STEP}'}}}}")
    project.write({}, include=["more.yaml"]).serve_once("2026-03-03 01:00")
    included_file.write_text("jobs: [")
    project.write({"b": build_job()}, include=["more.yaml"]).serve_once("2026-03-03 01:30", code=None)
    project.serve_once("2026-03-03 02:00", code=None)
    assert (list_started_instances(project), list_started_instances(project, "b")) == ([DAY], [DAY])


def test_a_started_execution_keeps_its_definition_and_an_unstarted_one_takes_the_new(project):
    def write_version(version):
        steps = [{"name": "hold", "run": BLOCKING_STEP}, {"name": version, "run": RECORDING_STEP, "after": ["hold"]}]
        project.write({"a": {"period": "day", "steps": steps}})

    write_version("old")
    project.start_service()
    project.run("rerun", "a", "--from", "20260302", "--to", DAY, "--no-wait")
    project.wait_for_blocking_step()
    write_version("new")
    wait_until(lambda: list_audit_entries(project, "edited"))
    project.create_file("go")
    wait_until(lambda: project.get_states("a").get(DAY) == "ok")
    assert [line for line in project.read_start_log() if "hold" not in line] == ["a 20260302 old", f"a {DAY} new"]


def test_a_service_notices_a_new_included_file_and_its_removal(project):
    (project.directory / "jobs").mkdir()
    project.write({"a": build_job()}, include=["jobs/*.yaml"]).start_service()
    new = project.directory / "jobs" / "new.yaml"
    new.write_text("jobs: {b: {period: day, run: 'true'}}")
    wait_until(lambda: [entry["job"] for entry in list_audit_entries(project, "added")] == ["a", "b"])
    new.unlink()
    wait_until(lambda: [entry["job"] for entry in list_audit_entries(project, "removed")] == ["b"])


def test_removing_a_dependency_releases_what_waited_for_it(project):
    feed = {"period": "day", "external": True}
    project.write({"feed": feed, "a": build_job(depends_on=["feed"])}).start_service()
    project.run("run", "a", DAY, code=3)
    project.write({"feed": feed, "a": build_job()})
    wait_until(lambda: DAY in list_started_instances(project))


def test_resume_survives_a_failed_step_being_renamed_and_another_inserted(project):
    def write_steps(*steps):
        chained = [{"name": name, "run": run, "after": after} for name, run, after in steps]
        project.write({"a": {"cron": "0 2 * * *", "steps": chained}})

    write_steps(("one", RECORDING_STEP, []), ("two", "false", ["one"]))
    project.run("run", "a", DAY, code=1)
    write_steps(("one", RECORDING_STEP, []), ("new", RECORDING_STEP, ["one"]), ("second", RECORDING_STEP, ["new"]))
    project.run("resume", "a", DAY)
    assert [line.split()[2] for line in project.read_start_log()] == ["one", "new", "second"]


FIRST_DAY = {
    "raw": build_job("5 * * * *"),
    "hourly": build_job("10 * * * *", depends_on=["raw"]),
    "a": build_job(depends_on=["hourly"]),
    "b": build_job(depends_on=[{"job": "a", "over": "-2d..0d"}, {"job": "b", "over": "previous"}], start="2026-03-01"),
}


def parse_suggested_commands(notice, command_name):
    return [line.split("tidegate ")[1].split() for line in notice.splitlines() if f"tidegate {command_name} " in line]


@pytest.mark.parametrize("command_name", ["rerun", "mark"])
def test_either_suggested_command_of_the_first_load_lets_the_first_night_run(project, command_name):
    notice = project.write(FIRST_DAY).serve_once("2026-03-02 12:30").output
    assert "b 20260303 to 20260304 will wait for a 20260301 to 20260302" in notice
    with freeze_time("2026-03-02 12:31", tick=True):
        for arguments in parse_suggested_commands(notice, command_name):
            project.run(*arguments)
    assert bool(project.read_start_log()) == (command_name == "rerun")
    assert "will wait" not in project.serve_once("2026-03-03 02:00").output
    assert project.get_states("b")[DAY] == "ok"
    assert not any(row["stale"] for row in project.run_json("status"))


def test_accepting_history_does_not_change_finished_instances(project):
    rolling = build_job(depends_on=[{"job": "a", "over": "-4d..0d"}])
    project.write({"a": build_job(), "same": build_job(depends_on=["a"]), "rolling": rolling})
    project.run("run", "same", "20260301", "--upstream")
    (arguments,) = parse_suggested_commands(project.serve_once("2026-03-02 12:30").output, "mark")
    project.run(*arguments)
    assert len(project.get_states("a")) == 4
    assert not project.run_json("show", "same", "20260301")["stale"]


def test_the_first_load_does_not_warn_when_no_history_is_needed(project):
    project.write({"a": build_job(), "b": build_job(depends_on=["a", {"job": "b", "over": "previous"}])})
    assert "will wait" not in project.serve_once("2026-03-02 12:30").output
    project.serve_once("2026-03-04 02:00")
    assert list_started_instances(project, "b") == [DAY, "20260304"]
