import os
from datetime import datetime

import pytest

from tests.project_fixture import RECORDING_STEP

DAY = ("--from", "2026-03-03", "--to", "2026-03-03")
DAY_WITH_HISTORY = (*DAY, "--assume-history")


def build_job(cron, duration, **keys):
    return {"cron": cron, "duration": duration, **({} if "steps" in keys else {"run": RECORDING_STEP}), **keys}


PIPELINE = {
    "ingest": build_job("5 * * * *", "10m"),
    "report": build_job("0 0 * * *", "30m", depends_on=["ingest"], deadline="1h"),
}


def index_rows(result):
    return {(row["job"], row["instance"]): row for row in result["instances"]}


def get_clock_times(result, name, instance="20260303"):
    row = index_rows(result)[name, instance]
    return tuple(timestamp and timestamp[11:19] for timestamp in (row["started_at"], row["finished_at"]))


def list_critical_path(miss):
    return [(delay["job"], delay["instance"]) for delay in miss["chain"]]


@pytest.mark.sqlite_only
def test_each_instance_starts_after_its_upstreams_and_no_file_is_written(project):
    result = project.write(PIPELINE, timezone="America/New_York").run_json("simulate", *DAY_WITH_HISTORY)
    assert len(result["instances"]) == 25
    assert {row["state"] for row in result["instances"]} == {"ok"}
    report = index_rows(result)["report", "20260303"]
    assert (report["started_at"], report["finished_at"]) == ("2026-03-03T00:15:00-05:00", "2026-03-03T00:45:00-05:00")
    assert result["misses"] == result["blocked"] == []
    assert os.listdir(project.directory) == ["tidegate.yaml"]


@pytest.mark.parametrize(("day", "hours"), [("2026-03-08", 23), ("2026-11-01", 25), ("2090-01-01", 24)])
def test_a_date_covers_its_day_in_each_zone(project, day, hours):
    project.write(
        {"west": build_job("5 * * * *", "1m", timezone="America/New_York"), "utc": build_job("5 * * * *", "1m")}
    )
    result = project.run_json("simulate", "--from", day, "--to", day)
    assert {summary["job"]: summary["ok"] for summary in result["jobs"]} == {"west": hours, "utc": 24}


def test_instances_are_simulated_to_their_end_and_through_later_upstreams(project):
    later = {"job": "ingest", "over": "1d"}
    project.write({"ingest": PIPELINE["ingest"], "ahead": build_job("0 0 * * *", "3d", depends_on=[later])})
    result = project.run_json("simulate", *DAY_WITH_HISTORY)
    assert len(result["instances"]) == 25
    assert index_rows(result)["ahead", "20260303"]["finished_at"] == "2026-03-07T23:15:00+00:00"


def test_missing_history_is_named_as_the_reason_that_an_instance_never_starts(project):
    result = project.write(PIPELINE).run_json("simulate", *DAY)
    report = index_rows(result)["report", "20260303"]
    assert (report["state"], report["started_at"], report["finished_at"]) == ("waiting", None, None)
    assert report["reason"] == "waits for ingest 2026030223, which has never run"
    assert [(group["job"], group["cause"]["job"]) for group in result["blocked"]] == [("report", "ingest")]
    assert "--assume-history" in project.run("simulate", *DAY).output


@pytest.mark.both_stores
def test_earlier_instances_are_as_recorded_and_the_range_is_simulated_from_scratch(project):
    project.write(PIPELINE).run("mark", "ok", "ingest", "--from", "2026-03-02", "--to", "2026-03-02")
    project.run("mark", "failed", "ingest", "--from", "2026-03-03", "--to", "2026-03-03")
    before = project.run_json("status"), project.open_api().audit()
    assert get_clock_times(project.run_json("simulate", *DAY), "report") == ("00:15:00", "00:45:00")
    assert project.run_json("simulate", "--from", "2026-03-04")["blocked"][0]["cause"]["detail"] == "has failed"
    assert (project.run_json("status"), project.open_api().audit()) == before


@pytest.mark.parametrize("step_parallelism", [1, 2, 7])
def test_duration_is_for_the_whole_instance(project, step_parallelism):
    steps = [{"name": f"s{index}", "run": "true", "after": ["s0"] if index else []} for index in range(7)]
    project.write({"a": build_job("0 0 * * *", "10m", steps=steps, step_parallelism=step_parallelism)}, slots=8)
    assert project.run_json("simulate", *DAY)["instances"][0]["finished_at"] == "2026-03-03T00:10:00+00:00"


@pytest.mark.both_stores
def test_history_replaces_duration_which_replaces_the_default(project):
    project.write(
        {
            "ran": build_job("0 0 * * *", "9h"),
            "declared": build_job("0 0 * * *", "9h"),
            "new": build_job("0 0 * * *", None),
        }
    )
    project.run("run", "ran", "20260101")
    result = project.run_json("simulate", *DAY)
    ran, declared, new = ((summary["duration_source"], summary["duration_seconds"]) for summary in result["jobs"])
    assert (ran[0], declared, new) == ("history", ("duration", 9 * 3600), ("default", 60))
    assert ran[1] < 3600
    assert any("takes 1m: new" in assumption for assumption in result["assumptions"])


def test_a_miss_includes_its_critical_path(project):
    jobs = {
        "slow": build_job("0 0 * * *", "2h", priority=9),
        "raw": build_job("0 0 * * *", "10m"),
        "clean": build_job("0 0 * * *", "10m", depends_on=["raw"]),
        "report": build_job("0 0 * * *", "10m", depends_on=["clean"], deadline="30m"),
    }
    (miss,) = project.write(jobs, slots=1).run_json("simulate", *DAY)["misses"]
    assert [name for name, _ in list_critical_path(miss)] == ["report", "clean", "raw"]
    assert (miss["late_seconds"], miss["at_fault"]["job"]) == (7200, "raw")
    assert "queues for 2h (the only slot is busy)" in miss["at_fault"]["detail"]
    assert project.run_json("simulate", *DAY, "--slots", 2)["misses"] == []  # it ends exactly on time


def test_a_long_critical_path_keeps_its_root(project):
    project.write({"a": build_job("0 * * * *", "1m", deadline="1h", depends_on=[{"job": "a", "over": "previous"}])})
    result = project.run_json("simulate", "--from", "2026-01-01", "--to", "2026-03-01", "--fail", "a:2026010100")
    assert len(result["misses"]) == 60 * 24
    assert (len(list_critical_path(result["misses"][-1])), result["misses"][-1]["omitted"]) == (8, 60 * 24 - 8)
    assert result["misses"][-1]["at_fault"]["instance"] == "2026010100"


def test_a_failure_uses_its_retries_and_blocks_only_its_dependants(project):
    project.write({**PIPELINE, "ingest": build_job("5 * * * *", "10m", retries=1, retry_delay="5m")})
    result = project.run_json("simulate", *DAY_WITH_HISTORY, "--fail", "ingest:2026030300")
    assert get_clock_times(result, "ingest", "2026030300") == ("00:05:00", "00:30:00")
    assert [row["state"] for row in result["instances"]] == ["failed", *["ok"] * 23, "waiting"]
    assert list_critical_path(result["misses"][0]) == [("report", "20260303"), ("ingest", "2026030300")]


@pytest.mark.parametrize(("then", "state", "started"), [("run", "ok", "02:00:00"), ("fail", "failed", None)])
def test_max_wait_is_simulated(project, then, state, started):
    wait = {"job": "ingest", "max_wait": "2h", "then": then}
    project.write({**PIPELINE, "report": {**PIPELINE["report"], "depends_on": [wait]}})
    result = project.run_json("simulate", *DAY_WITH_HISTORY, "--fail", "ingest:2026030300")
    assert (index_rows(result)["report", "20260303"]["state"], get_clock_times(result, "report")[0]) == (state, started)
    assert result["misses"][0]["at_fault"]["job"] == "ingest"


@pytest.mark.parametrize(("catchup", "skipped"), [("all", 0), ("latest", 2), ("none", 3)])
def test_fires_missed_in_an_outage_follow_catchup(project, catchup, skipped):
    project.write({"a": build_job("0 * * * *", "10m", catchup=catchup)})
    result = project.run_json("simulate", *DAY, "--outage", "2026-03-03T01:30..2026-03-03T04:30")
    assert [row["state"] for row in result["instances"]].count("skipped") == skipped
    assert get_clock_times(result, "a", "2026030302")[0] == ("04:30:00" if catchup == "all" else None)


def test_a_rerun_shares_a_serial_job_with_its_schedule(project):
    project.write({"a": build_job("30 * * * *", "20m")})
    result = project.run_json("simulate", *DAY_WITH_HISTORY, "--rerun", "a:2026-01-01..2026-01-31")
    reruns = [row for row in result["instances"] if row["kind"] == "rerun"]
    assert (len(reruns), len(result["instances"])) == (744, 768)
    assert {row["state"] for row in result["instances"]} == {"ok"}
    assert get_clock_times(result, "a", "2026030300") == ("00:40:00", "01:00:00")
    assert reruns[-1]["finished_at"].startswith("2026-03-18")  # two in each hour, as the schedule continues


@pytest.mark.parametrize(("deadline", "expected"), [("5h", 1), ("3h", 2), ("2h", 3), ("1h", 5), ("59m", None)])
def test_fewest_slots(project, deadline, expected):
    project.write({name: build_job("0 0 * * *", "1h", deadline=deadline) for name in "abcde"})
    assert project.run_json("simulate", *DAY, "--fewest-slots")["fewest_slots"] == expected


@pytest.mark.parametrize("timing", [{"period": "day"}, {"cron": "30 0 * * *"}])
def test_external_inputs_are_on_time_and_cost_no_queue_position(project, timing):
    jobs = {
        "plain": build_job("0 1 * * *", "1h"),
        "feed": {**timing, "external": True},
        "fed": build_job("0 1 * * *", "1h", priority=1, depends_on=["feed", {"command": "touch probed"}]),
    }
    result = project.write(jobs, slots=1).run_json("simulate", *DAY)
    assert [(row["job"], row["state"]) for row in result["instances"]] == [("fed", "ok"), ("plain", "ok")]
    assert not (project.directory / "probed").exists()
    assert project.run_json("simulate", *DAY, "--fail", "feed:20260303")["blocked"][0]["cause"]["job"] == "feed"


def test_a_job_without_a_cron_never_fires_and_a_paused_one_does(project):
    jobs = {"manual": {"period": "day", "run": "true"}, "after": build_job("0 0 * * *", "1m", depends_on=["manual"])}
    project.write({**jobs, "paused": build_job("0 0 * * *", "1m")}).run("pause", "paused")
    result = project.run_json("simulate", *DAY)
    assert {row["job"]: row["state"] for row in result["instances"]} == {"paused": "ok", "after": "waiting"}
    assert "no cron" in result["blocked"][0]["cause"]["detail"]


def test_start_and_end_bound_a_job_however_wide_the_range(project):
    project.write({"a": build_job("* * * * *", "1s", start="2026-03-03T00:00", end="2026-03-03T00:09")})
    assert len(project.run_json("simulate", "--from", "2000-01-01", "--to", "2099-01-01")["instances"]) == 10
    assert "no job fires" in project.run("simulate", "--from", "2000-01-01").output


def test_no_more_run_at_once_than_the_slots_allow(project):
    project.write({f"j{index}": build_job("0 * * * *", f"{7 + index}m", parallel=True) for index in range(12)}, slots=3)
    result = project.run_json("simulate", *DAY)
    intervals = [
        [datetime.fromisoformat(row[key]) for key in ("started_at", "finished_at")] for row in result["instances"]
    ]
    assert (
        max(sum(start <= timestamp < end for start, end in intervals) for timestamp, _ in intervals)
        == result["peak_slots"]
        == 3
    )


def test_the_summary_has_a_timeline_the_misses_and_their_causes(project):
    text = project.write(PIPELINE).run("simulate", *DAY_WITH_HISTORY, "--fail", "ingest:2026030300").output
    assert "\ningest  X" in text
    assert "Deadlines missed: 1 of 1" in text
    assert "report 20260303 needs ingest 2026030300, which fails" in text


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["--to", "2026-03-01"], "swap"),
        (["--to", "soon"], "not a time"),
        (["--to", "2200-01-01"], "1,000,000"),
        (["--slots", "0"], "at least 1"),
        (["--rerun", "ingest"], "JOB:FROM..TO"),
        (["--rerun", "ingest:2026-01-01.."], "not a time"),
        (["--rerun", "ingset:2026-01-01..2026-01-02"], "did you mean ingest"),
        (["--rerun", "ingest:2027-01-01..2027-01-02"], "due by --to"),
        (["--outage", "2026-03-03"], "FROM..TO"),
        (["--outage", "2026-03-04..2026-03-03"], "swap"),
        (["--outage", "2026-03-03..2200-01-01"], "1,000,000"),
        (["--fail", "ingest"], "JOB:ID"),
        (["--fail", "ingest:2026030500"], "not played"),
        (["--html", "missing/chart.html"], "no directory"),
    ],
)
def test_invalid_input_is_rejected_with_a_hint(project, arguments, hint):
    assert hint in project.write(PIPELINE).run("simulate", *DAY, *arguments, code=2).output


def test_a_file_with_errors_is_not_simulated_in_part(project):
    project.write({**PIPELINE, "broken": {"cron": "never", "run": "true"}})
    assert "has errors" in project.run("simulate", *DAY, code=2).output
