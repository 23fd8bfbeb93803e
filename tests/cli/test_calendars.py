"""Calendars and intervals, from the jobs file to the recorded windows."""

import subprocess
import sys
from collections import Counter

import pytest
from freezegun import freeze_time
from msgspec.structs import replace

from tidegate.scheduler.loader import calendar_builder
from tidegate.scheduler.queries.job_summary import build_job_summary
from tidegate.signals.schedule.business_calendar import encode_holidays
from tidegate.signals.schedule.holiday_sources import load_holidays
from tidegate.signals.time.wall_time import to_day_number

NYSE = {"nyse": {"holidays": "NYSE"}}
CLOSE = {"cron": "0 18 * * *", "calendar": "nyse", "run": "true"}
LOG_WINDOW = 'echo "$TG_WINDOW_START $TG_WINDOW_END" >> ledger'


def list_schedule(project, job, first, last, column="instance"):
    return [row[column] for row in project.run_json("schedule", job, "--from", first, "--to", last)]


def install_holidays(monkeypatch, release, *dates):
    data = replace(load_holidays("NYSE"), release=release, bitmap=encode_holidays(to_day_number(*day) for day in dates))
    monkeypatch.setattr(calendar_builder, "load_holidays", lambda source: data)


def test_calendar_keys_close_and_open_days(project):
    calendar = {"holidays": "NYSE", "weekend": ["sun"], "closed": ["2026-12-28..2026-12-30"], "open": ["25 Dec 2026"]}
    project.write({"close": CLOSE}, calendars={"nyse": calendar})
    expected = ["20261225", "20261226", "20261231", "20270102"]
    assert list_schedule(project, "close", "2026-12-25", "2027-01-03") == expected


def test_business_day_with_shared_keys(project):
    defaults = {"cron": "0 6 * * *", "period": "month", "calendar": "nyse", "run": "true"}
    project.write({"books": {"business_day": 3}, "last": {"business_day": -1}}, calendars=NYSE, defaults=defaults)
    project.run("check", "--strict")
    assert list_schedule(project, "books", "202601", "202601", "fires_at") == ["2026-01-06T06:00:00+00:00"]
    assert list_schedule(project, "last", "202605", "202605", "fires_at") == ["2026-05-29T06:00:00+00:00"]


@pytest.mark.parametrize(
    ("every", "start", "expected"),
    [
        ("90m", "2026-03-08", {"202603080000": "00:00:00-05", "202603080130": "01:30:00-05"}),
        ("2h", "2026-03-08T00:30", {"2026030800": "00:30:00-05", "2026030803": "03:30:00-04"}),
        ("48h", "2026-03-07T06:00", {"20260307": "06:00:00-05", "20260309": "07:00:00-04"}),
        ("2d", "2026-03-07T06:00", {"20260307": "06:00:00-05", "20260309": "06:00:00-04"}),
        ("2w", "2026-03-08T02:30", {"20260308": "03:00:00-04", "20260322": "02:30:00-04"}),
    ],
)
def test_every_is_counted_from_start(project, every, start, expected):
    jobs = {"poll": {"every": every, "start": start, "run": "true"}}
    project.write(jobs, timezone="America/New_York", defaults={"cron": "@daily"})
    rows = project.run_json("schedule", "poll", "--from", "2026-03-01", "--to", "2026-03-23")[:2]
    assert {row["instance"]: row["fires_at"][11:22] for row in rows} == expected


@pytest.mark.parametrize(
    ("job", "calendar", "expected"),
    [
        ({"every": "90m"}, {}, "counted from `start`"),
        ({"every": "90m", "cron": "@daily", "start": "2026-01-01"}, {}, "both `cron` and `every`"),
        ({"every": "90s", "start": "2026-01-01"}, {}, "whole number of minutes"),
        ({"every": "400d", "start": "2026-01-01"}, {}, "limit of 366d"),
        ({"every": "1h", "start": "2026-01-01T00:00:30"}, {}, "remove the seconds"),
        ({"every": "90m", "start": "2026-01-01", "period": "day"}, {}, "share an ID"),
        ({"every": "1w", "start": "2026-01-03", "calendar": "nyse"}, {}, "never fires"),
        ({"cron": "0 0 25 12 *", "calendar": "nyse"}, {"holidays": "US"}, "never fires"),
        ({"cron": "@daily", "calendar": "nyse", "business_day": 25}, {}, "never fires"),
        ({"cron": "@daily", "calendar": "nyes"}, {}, "did you mean 'nyse'"),
        ({"cron": "@daily", "business_day": 3}, {}, "needs a `calendar`"),
        ({"cron": "@daily", "calendar": "nyse", "business_day": 0}, {}, "not a business day"),
        ({"cron": "@monthly", "calendar": "nyse", "business_day": 3}, {}, "* in both day fields"),
        (CLOSE, {"holidays": "Atlantis"}, "unknown country or market"),
        (CLOSE, {"weekend": ["mon..sun"]}, "all seven days"),
        (CLOSE, {"closed": ["2026-12"]}, "is not one day"),
        (CLOSE, {"closed": ["2026-01-01..2046-01-01"]}, "limit of 5,000"),
        (CLOSE, {"closed": ["2026-12-24"], "open": ["2026-12-24"]}, "in both"),
    ],
)
def test_check_reports_an_invalid_schedule_once(project, job, calendar, expected):
    project.write({"job": {"run": "true", **job}}, calendars={"nyse": calendar})
    (error,) = project.run_json("check", code=2)["errors"]
    assert expected in f"{error['message']} {error['fix']}"


@pytest.mark.parametrize(
    ("defaults", "expected"),
    [
        ({"cron": "*/90 * * * *"}, "every: 90m"),
        ({"cron": "@monthly", "calendar": "nyse"}, "business_day: 1"),
        ({"cron": "@daily", "calendar": "nyse", "business_day": 22}, "-1 the last"),
    ],
)
def test_check_warns_once_of_an_inherited_schedule(project, defaults, expected):
    project.write({"first": {"run": "true"}, "second": {"run": "true"}}, calendars=NYSE, defaults=defaults)
    (warning,) = project.run_json("check")["warnings"]
    assert expected in warning["fix"]


def test_an_id_without_an_instance_gives_the_reason(project):
    project.write({"close": CLOSE, "poll": {"every": "90m", "start": "2026-01-01", "run": "true"}}, calendars=NYSE)
    error = project.run("run", "close", "20260703", code=2).stderr
    assert "2026-07-03 is closed in the calendar nyse, as a holiday, and the nearest are 20260702 and 20260706" in error
    assert "fires every 90m" in project.run("run", "poll", "202601010100", code=2).stderr


def test_catch_up_batches_intervals_and_business_days(project):
    close = CLOSE | {"batch": True, "run": LOG_WINDOW, "depends_on": [{"job": "poll", "over": "last 1d"}]}
    project.write({"close": close, "poll": {"every": "36h", "start": "2026-07-02", "steps": []}}, calendars=NYSE)
    project.serve_once("2026-07-01T19:00")
    project.serve_once("2026-07-08T01:00")
    assert project.get_states("poll") == dict.fromkeys(
        ["2026070200", "2026070312", "2026070500", "2026070612", "2026070800"], "ok"
    )
    assert project.get_states("close") == dict.fromkeys(["20260702", "20260706", "20260707"], "ok")
    assert project.read_start_log() == ["2026-07-01T00:00:00+00:00 2026-07-07T00:00:00+00:00"]


def test_simulate_fires_intervals_and_business_days(project):
    project.write({"close": CLOSE, "poll": {"every": "90m", "start": "2026-07-02", "run": "true"}}, calendars=NYSE)
    runs = project.run_json("simulate", "--from", "2026-07-01", "--to", "2026-07-06")["instances"]
    assert Counter(run["job"] for run in runs) == {"close": 3, "poll": 80}


def test_the_summary_has_the_schedule_and_the_next_fire(project):
    books = CLOSE | {"period": "month", "business_day": -1}
    project.write({"books": books, "poll": {"every": "2w", "start": "2026-01-02T09:00", "run": "true"}}, calendars=NYSE)
    with freeze_time("2026-05-05"), project.open_api().project.open_snapshot() as snapshot:
        summaries = [build_job_summary(snapshot, job) for job in ("books", "poll")]
    assert [(summary.schedule, summary.next_fire) for summary in summaries] == [
        ("0 18 * * * on the last business day of nyse", "2026-05-29T18:00:00+00:00"),
        ("every 2w", "2026-05-08T09:00:00+00:00"),
    ]


def test_recheck_runs_only_business_days_again(project):
    project.write({"close": CLOSE | {"recheck": ["1d"], "run": 'echo "$TG_INSTANCE" >> ledger'}}, calendars=NYSE)
    for day in (1, 2, 3, 5):
        project.serve_once(f"2026-07-0{day}T19:00")
    assert project.read_start_log() == ["20260702", "20260702"]


@pytest.mark.both_stores
def test_a_calendar_edit_keeps_recorded_windows(project):
    project.write({"close": CLOSE | {"run": LOG_WINDOW}}, calendars=NYSE)
    project.serve_once("2026-07-01T19:00")
    project.serve_once("2026-07-06T19:00")
    edited = {"holidays": "NYSE", "closed": ["2026-07-02", "2026-07-07"], "open": ["2026-07-03"]}
    project.write({"close": CLOSE | {"run": LOG_WINDOW}}, calendars={"nyse": edited})
    project.serve_once("2026-07-06T20:00")
    project.serve_once("2026-07-08T19:00")
    project.run("rerun", "close", "20260706")
    assert "under the schedule of that time" in project.run("run", "close", "20260703", code=2).stderr
    assert [(line[8:10], line[34:36]) for line in project.read_start_log()] == [
        ("01", "02"),
        ("02", "06"),
        ("06", "08"),
        ("02", "06"),
    ]


def test_only_newer_holiday_data_applies_and_only_to_the_future(project, monkeypatch):
    project.write({"close": CLOSE}, calendars=NYSE)
    install_holidays(monkeypatch, (0, 9), (2026, 7, 7))
    project.serve_once("2026-07-05T19:00")
    project.serve_once("2026-07-08T19:00")
    install_holidays(monkeypatch, (0, 10), (2026, 7, 7))
    assert project.run_json("diff")["changed"] == []

    install_holidays(monkeypatch, (0, 11), (2026, 7, 6), (2026, 7, 9))
    project.serve_once("2026-07-08T20:00")
    expected = ["20260706", "20260708", "20260710"]
    with freeze_time("2026-07-08T21:00"):
        assert list_schedule(project, "close", "2026-07-06", "2026-07-10") == expected
        install_holidays(monkeypatch, (0, 9), (2026, 7, 7))
        assert list_schedule(project, "close", "2026-07-06", "2026-07-10") == expected


def test_holidays_is_imported_only_for_a_calendar_that_names_a_source(project):
    project.write({"close": CLOSE}, calendars={"nyse": {}})
    script = "import sys, tidegate; tidegate.Tidegate(sys.argv[1]).status(); print('holidays' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, project.path], text=True) == "False\n"


@pytest.mark.parametrize(
    ("source", "bounds", "year"),
    [
        ("NYSE", {"start": "2020-01-01"}, None),
        ("NYSE", {"end": "2101-06-01"}, 2101),
        ("ECB", {"start": "1995-01-01"}, 1995),  # the source has no dates
        ("IN", {"start": "2030-01-01", "end": "2090-01-01"}, 2090),  # the source has only its fixed dates
    ],
)
def test_check_warns_of_years_that_the_holiday_data_lacks(project, source, bounds, year):
    project.write({"close": CLOSE | bounds}, calendars={"nyse": {"holidays": source}})
    output = project.run("check").output
    assert f"{source} are missing or incomplete in {year}" in output if year else "warning" not in output


def test_diff_names_the_changed_schedule_keys(project):
    project.write({"close": CLOSE}, calendars=NYSE)
    project.run("pause", "close")
    project.write({"close": CLOSE | {"owner": "finance"}}, calendars={"nyse": {"holidays": "US"}})
    assert "changed  close: schedule (calendar), owner\n" in project.run("diff").stdout
