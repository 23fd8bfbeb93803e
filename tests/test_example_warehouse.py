"""The example in config/warehouse gives the results of a direct group-by, and behaves as its README says."""

import csv
import hmac
import json
import shutil
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest

from tests.project_fixture import ProjectFixture

CONFIG = Path(__file__).parents[1] / "config"
SIGNING_KEY = "key-of-this-test"


@pytest.fixture
def warehouse(project, monkeypatch):
    monkeypatch.setenv("REPORT_SIGNING_KEY", SIGNING_KEY)
    shutil.copy(CONFIG / "readings.csv", project.directory)
    ignore = shutil.ignore_patterns("out", ".tidegate")
    directory = shutil.copytree(CONFIG / "warehouse", project.directory / "warehouse", ignore=ignore)
    with closing(ProjectFixture(directory)) as warehouse_project:
        yield warehouse_project


def compute_expected_report(start, end):
    temperatures = defaultdict(list)
    for row in csv.DictReader((CONFIG / "readings.csv").read_text().splitlines()):
        if start <= row["time_utc"] < end:
            temperatures[row["airport"]].append(float(row["temp_f"]))
    return {
        airport: {"readings": len(values), "max_temperature": pytest.approx(max(values), abs=0.051)}
        for airport, values in temperatures.items()
    }


def test_reports_cover_closed_days_and_gaps_only_warn(warehouse):
    warehouse.run("check", "--strict")
    warehouse.run("rerun", "reports.morning", "20131104", "--upstream")
    report_path = warehouse.directory / "out/reports.morning/20131104.json"
    report = report_path.read_bytes()
    assert json.loads(report) == compute_expected_report("2013-11-01T04", "2013-11-04T05")
    assert report_path.with_suffix(".sig").read_text() == hmac.digest(SIGNING_KEY.encode(), report, "sha256").hex()
    assert warehouse.get_states("warehouse.load.JFK") == dict.fromkeys(["20131102", "20131103", "20131104"], "ok")
    assert "JFK has 24 of 25 hourly temperatures" in warehouse.run("logs", "warehouse.load.JFK", "20131104").stdout
    assert list((warehouse.directory / "out/staging").iterdir()) == []

    warehouse.run("run", "reports.morning", "20131104", "--param", "unit=celsius")
    fahrenheit, celsius = (json.loads(text)["JFK"]["max_temperature"] for text in (report, report_path.read_bytes()))
    assert celsius == pytest.approx((fahrenheit - 32) / 1.8, abs=0.1)
    stored_files = [path for path in warehouse.directory.rglob("*") if path.is_file()]
    assert [path for path in stored_files if SIGNING_KEY.encode() in path.read_bytes()] == []


def test_a_failed_load_cleans_up_and_an_empty_window_publishes_nothing(warehouse):
    database = warehouse.directory / "out/warehouse.duckdb"
    database.mkdir(parents=True)  # so that `merge` cannot open it
    warehouse.run("rerun", "warehouse.load.JFK", "20131107", code=1)
    assert list((warehouse.directory / "out/staging").iterdir()) == []
    database.rmdir()
    warehouse.run("resume", "warehouse.load.JFK")
    warehouse.run("rerun", "reports.morning", "20131107", "--upstream")
    assert warehouse.get_states("reports.morning") == {"20131107": "ok"}
    assert not (warehouse.directory / "out/reports.morning").exists()


def test_the_monthly_report_fires_on_the_third_business_day(warehouse):
    rows = warehouse.run_json("schedule", "reports.month_end", "--from", "201312", "--to", "201401")
    assert [row["fires_at"][:10] for row in rows] == ["2013-12-04", "2014-01-06"]
