"""The `schedule` and `deps` commands."""

import json
from pathlib import Path

import pytest
from freezegun import freeze_time

CASES = Path(__file__).parent.parent / "cases"


def load_cases(name):
    return [pytest.param(case, id=case["about"]) for case in json.loads((CASES / name).read_text())]


def list_scheduled_ids(project, *arguments):
    return [row["instance"] for row in project.run_json("schedule", *arguments)]


@pytest.mark.parametrize("case", load_cases("windows.json"))
def test_windows(project, case):
    project.write({"job": {**case["job"], "run": "true"}})
    assert project.run_json("schedule", "job", "--from", case["from"], "--to", case["to"]) == case["expect"]


@pytest.mark.parametrize("case", load_cases("deps.json"))
def test_dependencies_in_both_directions(project, case):
    project.write({name: {**job, "run": "true"} for name, job in case["jobs"].items()})
    dependencies = project.run_json("deps", "down", case["instance"])
    assert set(dependencies) == {"upstream", "downstream"}
    assert dependencies["upstream"].get("up", []) == case["expect"]
    for upstream in {*case["expect"][:1], *case["expect"][-1:]}:
        assert case["instance"] in project.run_json("deps", "up", upstream)["downstream"]["down"]


def test_a_skipped_midnight_moves_the_fire_and_the_boundary(project):
    project.write({"weekly": {"cron": "0 0 * * 0", "run": "true"}}, timezone="America/Santiago")
    rows = project.run_json("schedule", "weekly", "--from", "2022-09-01", "--to", "2022-09-20")
    assert [row["instance"] for row in rows] == ["20220904", "20220911", "20220918"]
    assert rows[1]["fires_at"] == rows[1]["window_end"] == "2022-09-11T01:00:00-03:00"


@pytest.mark.parametrize(("weekday", "day"), [(4, "20260305"), (0, "20260308"), (7, "20260308")])
def test_weekdays_are_numbered_as_in_cron(project, weekday, day):
    project.write({"weekly": {"cron": f"30 7 * * {weekday}", "run": "true"}})
    assert list_scheduled_ids(project, "weekly", "--from", "2026-03-02", "--to", "2026-03-08") == [day]


def test_this_week_means_only_this_week(project):
    daily = {"cron": "0 2 * * *", "depends_on": [{"job": "w", "over": "0w"}], "run": "true"}
    project.write({"w": {"cron": "0 1 * * 1", "run": "true"}, "d": daily})
    assert project.run_json("deps", "d", "20230314")["upstream"] == {"w": ["20230313"]}


def test_an_upstreams_start_limits_the_selected_instances(project):
    b = {"cron": "0 2 * * *", "depends_on": [{"job": "a", "over": "0mo..0d"}], "run": "true"}
    project.write({"a": {"cron": "0 1 * * *", "start": "2024-04-28", "run": "true"}, "b": b})
    assert project.run_json("deps", "b", "20240429")["upstream"] == {"a": ["20240428", "20240429"]}


@pytest.mark.parametrize(
    ("arguments", "first", "last"),
    [
        ("--from 2026-03-02 --to 2026-03-02", "2026030200", "2026030223"),
        ("--from 2026030205 --to 2026030207", "2026030205", "2026030207"),
        ("--from 2026-03-02T04:30 --to 2026-03-02T07:00", "2026030205", "2026030207"),
        ("--from 2026-03-02T10:00Z --to 2026-03-02T12:00+00:00", "2026030205", "2026030207"),
        ("--data --from 2026-03-02 --to 2026-03-02", "2026030201", "2026030300"),
        ("--data --from 2026-03-02T04:30 --to 2026-03-02T06:30", "2026030205", "2026030207"),
        ("--from 2026110101 --to 2026110101b", "2026110101", "2026110101b"),
        ("--from 2026030205", "2026030205", "2026030214"),
        ("--to 2026030214", "2026030205", "2026030214"),
    ],
)
def test_ranges_are_read_in_the_jobs_zone(project, arguments, first, last):
    project.write({"hourly": {"cron": "5 * * * *", "timezone": "America/New_York", "run": "true"}})
    instance_ids = list_scheduled_ids(project, "hourly", *arguments.split())
    assert (instance_ids[0], instance_ids[-1]) == (first, last)


def test_instances_exist_only_from_start_to_end(project):
    project.write({"daily": {"cron": "0 2 * * *", "start": "2026-03-02", "end": "2026-03-03", "run": "true"}})
    assert list_scheduled_ids(project, "daily", "--from", "2026-01-01", "--to", "2026-12-31") == [
        "20260302",
        "20260303",
    ]
    assert list_scheduled_ids(project, "daily", "--from", "2026-04-01", "--to", "2026-12-31") == []


def test_the_default_is_the_next_ten(project):
    project.write({"daily": {"cron": "0 2 * * *", "run": "true"}})
    with freeze_time("2026-03-01 01:00"):
        assert list_scheduled_ids(project, "daily") == [f"202603{day:02}" for day in range(1, 11)]
