"""An upgrade of tzdata under a project with history."""

import os
import subprocess
import sys
import zoneinfo
from contextlib import closing
from datetime import datetime
from itertools import pairwise

import pytest
from freezegun import freeze_time
from sqlalchemy import text

from tests.project_fixture import ProjectFixture
from tests.zone_rules import RULES_OF_2025B, substitute_rules
from tidegate.signals.time.zone_names import read_installed_rules

RECORD_WINDOW = 'echo "$TG_JOB $TG_INSTANCE $TG_WINDOW_START $TG_WINDOW_END" >> ledger'
JOBS = {
    "hourly": {"cron": "5 * * * *", "run": RECORD_WINDOW, "parallel": 4},
    "daily": {"cron": "0 2 * * *", "run": RECORD_WINDOW, "depends_on": [{"job": "hourly", "over": "-1h"}]},
}
NEW_OFFSETS = {"America/Vancouver": "-07:00", "Africa/Casablanca": "+00:00"}


@pytest.fixture
def system_zone_directory(tmp_path_factory):
    """An empty directory that stands in for the operating system's zone files."""
    directory = tmp_path_factory.mktemp("zoneinfo")
    zoneinfo.reset_tzpath([directory])
    zoneinfo.ZoneInfo.clear_cache()
    yield directory
    zoneinfo.reset_tzpath()
    zoneinfo.ZoneInfo.clear_cache()


def install_old_rules(directory):
    for zone, substitute in RULES_OF_2025B.items():
        (directory / zone).parent.mkdir()
        (directory / zone).write_bytes(read_installed_rules(substitute))


def delete_stored_rules(project):
    """Format 0001 did not store them."""
    with project.open_api() as api, api.project.get_store().driver.open_transaction(writing=True) as connection:
        connection.execute(text("DELETE FROM zone_rules"))


def assert_windows_tile(project, job):
    rows = sorted(
        (line.split()[1:] for line in project.read_start_log() if line.split()[0] == job), key=lambda row: row[0]
    )
    assert [row[0] for row in rows] == sorted(row["instance"] for row in project.run_json("status", job))
    assert len({row[0] for row in rows}) == len(rows)
    for earlier, later in pairwise(rows):
        assert datetime.fromisoformat(earlier[2]) == datetime.fromisoformat(later[1])
    return rows


@pytest.mark.parametrize("zone", NEW_OFFSETS)
@pytest.mark.parametrize("old_rules", ["stored", "on the system", "unknown"])
def test_a_change_of_rules_neither_doubles_nor_hides_a_window(project, zone, old_rules, system_zone_directory):
    project.write(JOBS, timezone=zone)
    with substitute_rules(RULES_OF_2025B):
        project.serve_once("2026-11-04 20:30")
        project.serve_once("2026-11-05 12:30")
        before = project.run_json("status")
    if old_rules != "stored":
        delete_stored_rules(project)
    if old_rules == "on the system":
        install_old_rules(system_zone_directory)

    with freeze_time("2026-11-05 12:40", tick=True):
        assert project.run_json("status") == before
        assert project.run_json("why", "daily", "20261105")["state"] == "ok"
        project.run("rerun", "hourly", "--from", "2026110500", "--only", "missing")
    project.serve_once("2026-11-06 12:30")

    assert set(project.get_states("daily").items()) == {("20261105", "ok"), ("20261106", "ok")}
    assert len(assert_windows_tile(project, "hourly")) == 40
    assert assert_windows_tile(project, "daily")[-1][2] == f"2026-11-06T00:00:00{NEW_OFFSETS[zone]}"
    with freeze_time("2026-11-06 12:40", tick=True):
        project.run("rerun", "daily", "20261105")
    assert [row["instance"] for row in project.run_json("status", "daily")] == ["20261105", "20261106"]


@pytest.mark.both_stores
def test_unfinished_work_and_start_survive_a_change_of_rules(project):
    feed = {"period": "day", "external": True}
    load = {"cron": "0 2 * * *", "start": "2026-11-03", "run": RECORD_WINDOW, "depends_on": ["feed"]}
    project.write({"feed": feed, "load": load}, timezone="Africa/Casablanca")
    with freeze_time("2026-11-20", tick=True):
        with substitute_rules(RULES_OF_2025B):
            project.run("rerun", "load", "--to", "20261105", code=3)
        project.run("mark", "ok", "feed", "--from", "20261103", "--to", "20261107")
        project.run("rerun", "load", "--from", "20261106", "--to", "20261107")
    project.serve_once("2026-11-20")
    assert project.get_states("load") == {f"2026110{day}": "ok" for day in range(3, 8)}
    assert_windows_tile(project, "load")
    assert project.run_json("show", "load", "20261103")["state"] == "ok"


def test_rules_that_change_before_they_apply_hold_everywhere(project):
    project.write({"daily": {"cron": "0 2 * * *", "run": RECORD_WINDOW}}, timezone="America/Vancouver")
    with substitute_rules(RULES_OF_2025B):
        project.serve_once("2026-10-29 12:00")
        project.serve_once("2026-10-30 12:00")
    project.serve_once("2026-11-03 12:00")
    assert {row[2][-6:] for row in assert_windows_tile(project, "daily")} == {"-07:00"}


def test_pinned_offsets_are_no_difference_between_two_checkouts(project, tmp_path_factory):
    jobs = {"daily": {"period": "day", "start": "2026-11-05", "run": "true"}}
    settings = {"timezone": "Africa/Casablanca", "database": f"sqlite:///{project.directory}/store.db"}
    project.write(jobs, **settings)
    with freeze_time("2026-11-20", tick=True):
        with substitute_rules(RULES_OF_2025B):
            project.run("run", "daily", "20261105")
        project.run("run", "daily", "20261106")
        with closing(ProjectFixture(tmp_path_factory.mktemp("checkout"))) as checkout:
            checkout.write(jobs, **settings).run("run", "daily", "20261107")
    assert list(project.get_states("daily")) == ["20261105", "20261106", "20261107"]


def test_a_request_is_refused_while_the_scheduler_has_other_rules(project):
    project.write({"daily": {"period": "day", "run": RECORD_WINDOW}}, timezone="Africa/Casablanca")
    project.start_service()
    with substitute_rules({"Africa/Casablanca": "Asia/Tokyo"}):
        assert "same version of `tzdata`" in project.run("rerun", "daily", "20250105", code=2).output
    project.run("rerun", "daily", "20250105")


def test_the_system_rules_are_neither_used_nor_changed(project, system_zone_directory):
    install_old_rules(system_zone_directory)
    env = {"OTHER_ZONE": "{{ window.end.in_timezone('Africa/Casablanca').isoformat() }}"}
    job = {"period": "day", "env": env, "run": 'echo "$TG_WINDOW_END $OTHER_ZONE" >> ledger'}
    project.write({"daily": job}, timezone="America/Vancouver")
    script = """
import datetime, zoneinfo, freezegun, tidegate
with freezegun.freeze_time("2026-11-20", tick=True), tidegate.Tidegate() as project:
    project.run("daily", "20261105")
print(zoneinfo.ZoneInfo("America/Vancouver").utcoffset(datetime.datetime(2026, 11, 5)).total_seconds())
"""
    environment = os.environ | {"PYTHONTZPATH": str(system_zone_directory)}
    output = subprocess.check_output([sys.executable, "-P", "-c", script], cwd=project.directory, env=environment)
    assert project.read_start_log() == ["2026-11-05T00:00:00-07:00 2026-11-05T07:00:00+00:00"]
    assert float(output) == -8 * 3600
