"""Jobs that run real dbt on DuckDB. Each invocation takes about three seconds, so the tests count them."""

import csv
import json
from collections import defaultdict
from decimal import Decimal

import pytest

from tests.polling import wait_until

DAYS = ("--from", "20131102", "--to", "20131107")  # their windows are the UTC days from 1 to 6 November
DAILY = "warehouse.daily_weather"


def list_ranges(project):
    """Return the event time range of each invocation so far, as days of the month, or else its command."""
    invocations = [line.split() for line in project.read_start_log()]
    return [
        (int(words[2][8:10]), int(words[4][8:10])) if words[1] == "--event-time-start" else words[0]
        for words in invocations
    ]


def compute_daily_totals(warehouse):
    totals = defaultdict(lambda: [0, Decimal()])
    with (warehouse.directory / "readings.csv").open() as file:
        for row in csv.DictReader(file):
            total = totals[row["time_utc"][:10], row["airport"]]
            total[0] += 1
            total[1] += Decimal(row["temp_f"])
    return sorted([*key, count, f"{temp_f_sum:.2f}"] for key, (count, temp_f_sum) in totals.items())


def query_daily_totals(warehouse):
    return warehouse.query_rows("select day::date, airport, reading_count, temp_f_sum from daily_weather order by all")


def corrupt_days(warehouse, *days):
    """Add an invalid reading to each of these days of November."""
    with (warehouse.directory / "readings.csv").open("a") as file:
        file.writelines(f"2013-11-{day:02}T12:00:00Z,JFK,invalid,0\n" for day in days)


def write_executable(project, script):
    (project.directory / "dbt").write_text(f"#!/bin/bash\n{script}\n")


def write_results(project, *results):
    """Replace dbt with a script that logs its arguments, and writes `results` to its `--target-path`."""
    (project.directory / "results.json").write_text(json.dumps({"results": results}))
    find_target_path = 'until [ "$1" = --target-path ]; do shift; done'
    write_executable(project, f'echo "$@" >> ../ledger; {find_target_path}; cp ../results.json "$2/run_results.json"')


def test_a_backfill_equals_a_direct_group_by_and_a_rerun_makes_other_zones_stale(project, warehouse, write_group):
    report = {"cron": "0 5 * * *", "timezone": "America/New_York", "depends_on": [DAILY], "run": "true"}
    write_group(group={"env": {"DBT_FULL_REFRESH": "true", "DBT_EMPTY": "true"}}, jobs={"report": report})
    project.run("rerun", "warehouse", *DAYS)
    assert sorted(list_ranges(project), key=str) == [(1, 7), "build", "build", "build", "test"]  # one for each job
    expected_totals = compute_daily_totals(warehouse)
    assert query_daily_totals(warehouse) == expected_totals
    assert warehouse.query_rows("select sum(reading_count) from city_weather") == [
        [sum(row[2] for row in expected_totals)]
    ]
    log = project.run("logs", "warehouse.city_weather", "20131104", "--step", "build").output
    assert "PASS city_weather::airports_of_one_city_are_summed" in log
    assert "Unable to do partial parsing" not in log
    steps = project.get_executions("warehouse.city_weather", "20131104")[0]["steps"]
    assert "accepted_values_city_weather_city__New_York" in json.dumps(steps[2])

    project.run("rerun", "report", "--from", "20131102", "--to", "20131106")
    warehouse.replace_text("readings.csv", "2013-11-03T12:00:00Z,JFK,", "2013-11-03T12:00:00Z,JFK,1")
    project.run("rerun", DAILY, "20131104")
    assert query_daily_totals(warehouse) == compute_daily_totals(warehouse) != expected_totals
    stale_instances = [row["instance"] for row in project.run_json("status", "report") if row["stale"]]
    assert stale_instances == ["20131103", "20131104"]  # the New York days that overlap 3 November in UTC


def test_only_the_bad_windows_fail_even_if_one_is_the_first(project, warehouse, write_group):
    corrupt_days(warehouse, 1, 4)
    write_group({"exclude": "resource_type:test"})
    project.run("rerun", DAILY, *DAYS, code=1)
    assert list(project.get_states(DAILY).values()) == ["failed", "ok", "ok", "failed", "ok", "ok"]
    assert "the batch from 2013-11-04T00:00:00 UTC" in project.run("why", DAILY, "20131105", code=None).output
    warehouse.replace_text("readings.csv", "invalid", "50")
    project.run("resume", DAILY, "--from", "20131103", "--to", "20131107")
    assert list_ranges(project) == [(1, 7), (2, 7), (4, 5)]
    assert query_daily_totals(warehouse) == [row for row in compute_daily_totals(warehouse) if row[0] != "2013-11-01"]


def test_a_broken_microbatch_model_fails_after_three_invocations(project, warehouse, write_group):
    warehouse.replace_text("models/marts/daily_weather.sql", "count(*)", "count(unknown_column)")
    write_group()
    output = project.run("rerun", DAILY, *DAYS, code=1).output
    assert "so dbt skipped the other 3" in output
    assert list(project.get_states(DAILY).values()) == ["failed"] * 6
    assert list_ranges(project) == [(1, 7), (2, 7), (3, 7)]


def test_a_failed_test_fails_its_step_without_a_split(project, warehouse, write_group):
    warehouse.replace_text("models/marts/daily_weather.sql", "sum(nullif(temp_f, 'NA')::decimal(9, 2))", "null::int")
    write_group()
    output = project.run("rerun", DAILY, *DAYS, code=1).output
    assert "step test: test.weather.not_null_daily_weather_temp_f_sum" in output
    assert list(project.get_states(DAILY).values()) == ["failed"] * 6
    assert list_ranges(project) == [(1, 7), "test"]
    assert "is older than models/marts/daily_weather.sql" in project.run("logs", DAILY, "20131102").output


def test_lookback_loads_late_rows_under_serve_once(project, warehouse, write_group):
    write_group({"select": "daily_weather", "exclude": "resource_type:test"}, {"end": "2013-11-02"})
    project.serve_once("2013-11-02 03:00")
    project.serve_once("2013-11-02 03:16")
    warehouse.replace_text("readings.csv", "2013-11-01T13:00:00Z,JFK,", "2013-11-01T13:00:00Z,JFK,1")
    project.serve_once("2013-11-03 03:16")
    assert list_ranges(project) == [(1, 2), (1, 2)]
    assert project.get_executions(DAILY, "20131102")[-1]["requested_by"] == "recheck"
    assert query_daily_totals(warehouse) == [row for row in compute_daily_totals(warehouse) if row[0] == "2013-11-01"]


def test_resume_builds_an_edited_node_again_after_a_failed_test(project, warehouse, write_group):
    write_group({"select": "daily_weather"})
    manifest = warehouse.read_manifest()
    batches = {"successful": [["2013-11-01T00:00:00Z", "2013-11-02T00:00:00Z"]]}
    write_results(project, {"unique_id": "model.weather.daily_weather", "status": "success", "batch_results": batches})
    project.run("rerun", DAILY, "20131102", code=1)
    project.run("resume", DAILY, "20131102", code=1)
    manifest["nodes"]["model.weather.daily_weather"]["checksum"]["checksum"] = "edited"
    warehouse.write_manifest(manifest)
    project.run("resume", DAILY, "20131102", code=1)
    assert list_ranges(project) == [(1, 2), "test", "test", (1, 2), "test"]


def test_a_model_that_became_microbatch_after_the_parse_is_not_ok(project, write_group):
    write_group({"select": "city_weather", "exclude": "resource_type:test"})
    write_results(project, {"unique_id": "model.weather.city_weather", "status": "success", "batch_results": {}})
    assert "has become a microbatch model" in project.run("rerun", "warehouse", "20131102", code=1).output


def test_a_node_that_dbt_does_not_run_on_a_worker_is_not_ok(
    project, warehouse, write_group, postgres_url, redis_url, monkeypatch
):
    monkeypatch.setenv("TIDEGATE_DATABASE", postgres_url)
    monkeypatch.setenv("TIDEGATE_BROKER", redis_url)
    warehouse.replace_text("snapshots/airport_history.yml", "config: {", "config: {enabled: false, ")
    write_group({"select": "airport_history"})
    project.spawn_command("worker")
    output = project.run("rerun", "warehouse.airport_history", *DAYS, code=1).output
    assert "dbt did not run snapshot.weather.airport_history" in output
    assert list_ranges(project) == ["build"]


@pytest.mark.parametrize(
    ("script", "expected_error"),
    [("exit 0", "exited with code 0 and ran nothing"), (None, "No such file or directory; set `executable`")],
)
def test_the_results_of_an_earlier_invocation_do_not_count(project, warehouse, write_group, script, expected_error):
    target_directory = warehouse.directory / "target/tidegate/jobs/warehouse.airports"
    target_directory.mkdir(parents=True)
    results = {"results": [{"unique_id": "seed.weather.airports", "status": "success"}]}
    (target_directory / "run_results.json").write_text(json.dumps(results))
    write_executable(project, script) if script else (project.directory / "dbt").unlink()
    write_group()
    assert expected_error in project.run("rerun", "warehouse.airports", "20131102", code=1).output


def test_steps_on_duckdb_wait_for_each_other_even_outside_the_pool(project, warehouse, write_group):
    write_executable(project, "echo start >> ../ledger; until [ -e ../go ]; do sleep 0.02; done")
    write_group(
        {"select": "airports daily_weather", "exclude": "resource_type:test"}, {"pool": "wide"}, pools={"wide": 4}
    )
    command = project.spawn_command("rerun", "warehouse", "20131102")
    wait_until(
        lambda: any(
            "waiting for another dbt" in log.read_text() for log in project.directory.rglob(".tidegate/**/*.log")
        )
    )
    wait_until(project.read_start_log)
    assert project.read_start_log() == ["start"]
    project.create_file("go")
    command.wait()
    assert project.read_start_log() == ["start", "start"]


def test_dbt_gets_int_when_its_step_is_cancelled(project, warehouse, write_group):
    write_executable(
        project, "trap 'echo INT >> ../ledger; exit 2' INT; echo start >> ../ledger; while :; do sleep 0.1; done"
    )
    write_group()
    command = project.spawn_command("rerun", "warehouse.airports", "20131102")
    wait_until(project.read_start_log)
    project.run("cancel", "warehouse.airports", "20131102")
    command.wait()
    wait_until(lambda: project.read_start_log() == ["start", "INT"])
