"""The example's step functions, called directly with the windows that Tidegate would give them."""

import runpy
import shutil
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tests.weather import EXAMPLE, NEW_YORK, compute_expected_totals, read_outputs

MIDNIGHTS = [datetime(2013, 11, 1, tzinfo=NEW_YORK) + timedelta(days=day) for day in range(31)]
HOURS = [datetime(2013, 11, 1, 4, tzinfo=UTC) + timedelta(hours=hour) for hour in range(30 * 24 + 1)]
SECOND_ONE_OCLOCK = datetime(2013, 11, 3, 6, tzinfo=UTC)


@pytest.fixture
def readings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE / "readings.csv", tmp_path)
    return tmp_path / "readings.csv"


@pytest.fixture
def steps(readings):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE / "weather.py")))


def build_context(start, end):
    start, end = (datetime.fromisoformat(time.astimezone(NEW_YORK).isoformat()) for time in (start, end))
    return SimpleNamespace(window_start=start, window_end=end, window_date=start.date().isoformat())


def run_hours(steps, hours=HOURS):
    """Run `hours` as one batch, which is split if it fails. Return the error of each hour that fails alone."""
    instances = [SimpleNamespace(instance=str(hour), window_start=hour.astimezone(NEW_YORK)) for hour in hours]
    try:
        steps.summarize_hours(SimpleNamespace(instances=instances, set_output=lambda name, value, instance: None))
    except ValueError as error:
        if middle := len(hours) // 2:
            return run_hours(steps, hours[:middle]) | run_hours(steps, hours[middle:])
        return {hours[0]: str(error)}
    return {}


def run_november(steps):
    assert run_hours(steps) == {}
    for start, end in pairwise(MIDNIGHTS):
        steps.sum_hours(build_context(start, end))
        steps.report_day(build_context(start, end))
    steps.sum_days(build_context(MIDNIGHTS[0], MIDNIGHTS[-1]))


def set_temperature(readings, text):
    row = f"{SECOND_ONE_OCLOCK:%Y-%m-%dT%H}:00:00Z,JFK,"
    before, after = readings.read_text().split(row)
    readings.write_text(before + row + text + after[after.index(",") :])


def test_days_and_the_month_equal_a_direct_group_by(steps, readings):
    run_november(steps)
    days = read_outputs(".", "days")
    assert list(days) == [f"2013-11-0{day}" for day in range(1, 6)]
    assert days == compute_expected_totals(readings, "days")
    assert read_outputs(".", "months") == compute_expected_totals(readings, "months")


def test_a_reading_with_no_temperature_still_counts(steps, readings):
    set_temperature(readings, "")
    run_november(steps)
    days = read_outputs(".", "days")
    assert days == compute_expected_totals(readings, "days")
    assert days["2013-11-03"].temperatures == days["2013-11-03"].readings - 1


def test_reports_give_a_mean_only_where_there_are_readings(steps, readings):
    run_november(steps)
    day = compute_expected_totals(readings, "days")["2013-11-03"]
    reports = readings.parent / "out" / "reports"
    assert f"mean {day.temp_f_sum / day.temperatures:.1f} F" in (reports / "2013-11-03.txt").read_text()
    assert "0 readings, mean unknown" in (reports / "2013-11-20.txt").read_text()


@pytest.mark.parametrize("invalid_value", ["warm", "NaN"])
def test_a_bad_reading_fails_only_its_hour_until_it_is_corrected(steps, readings, invalid_value):
    set_temperature(readings, invalid_value)
    assert run_hours(steps) == {
        SECOND_ONE_OCLOCK: f"readings.csv: temp_f for JFK at 2013-11-03T06:00:00Z is not a number: '{invalid_value}'"
    }
    set_temperature(readings, "51.98")
    run_november(steps)
    assert read_outputs(".", "days") == compute_expected_totals(readings, "days")
