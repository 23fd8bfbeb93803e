"""The jobs that a manifest gives. Each test starts from the manifest of one real `dbt parse`."""

import copy
import json
import os
import re
import time
from datetime import UTC, datetime

import pytest
import yaml

from tests.dbt.warehouse import ROOT
from tests.polling import wait_until
from tidegate.scheduler.loader.dbt.lineage import Lineage
from tidegate.scheduler.loader.dbt.manifest import read_manifest
from tidegate.scheduler.loader.dbt.selection import build_exact_selector, select_nodes
from tidegate.scheduler.loader.project_loader import load_definitions
from tidegate.scheduler.model.dbt_spec import DbtSpec, decode_spec, encode_spec
from tidegate.scheduler.model.variables import needs_expansion
from tidegate.scheduler.templates.rendering import is_template

DAILY, READINGS, CITY = (f"model.weather.{name}" for name in ("daily_weather", "readings", "city_weather"))
TEST_JOB = "tests_of_airports_and_daily_weather"
ALL_JOBS = {"airport_history", "airports", "city_weather", "daily_weather", TEST_JOB}
INGEST = {"ingest": {"cron": "5 * * * *", "run": "true"}}
SOURCES = {"sources": {"raw.readings": "ingest"}}
LIST_PROGRAM = """
import json, sys
from dbt.cli.main import dbtRunner
runner = dbtRunner(manifest=dbtRunner().invoke(["parse", "-q"]).result)
options = ["ls", "--log-level", "none", "--no-write-json", "--indirect-selection", "empty", "--output", "json", "-s"]
results = {item: runner.invoke([*options, item]).result for item in sys.argv[1:]}
print(json.dumps({item: [json.loads(line)["unique_id"] for line in lines] for item, lines in results.items()}))
"""


def load_jobs(project):
    definitions = load_definitions(project.path, time.time())
    assert definitions.errors == []
    return {name.removeprefix("warehouse."): job for name, job in definitions.jobs.items()}


def list_upstreams(job):
    return {rule.job.removeprefix("warehouse.") for rule in job.upstreams}


def list_tests(job):
    return {test_id.split(".")[2] for test_id in decode_spec(job.steps[0].env).test_selectors}


def update_configs(warehouse, configs):
    manifest = warehouse.read_manifest()
    for node_id, config in configs.items():
        manifest["nodes"][node_id]["config"] |= config
    warehouse.write_manifest(manifest)


def test_each_node_is_a_job_with_its_dependencies_owner_tags_and_tests(project, write_group):
    write_group(SOURCES, {"owner": "data", "tags": ["dbt"]}, INGEST)
    project.run("check", "--strict")
    jobs = load_jobs(project)
    assert {name: list_upstreams(job) for name, job in jobs.items()} == {
        "ingest": set(),
        "airports": set(),
        "airport_history": {"airports"},
        "daily_weather": {"ingest"},  # through the ephemeral model
        TEST_JOB: {"airports", "daily_weather"},
        "city_weather": {"airports", "daily_weather", TEST_JOB},
    }
    assert [jobs[name].owner for name in ("airports", "daily_weather", "city_weather")] == [
        "data",
        "forecasting",
        "climate-team",
    ]
    assert jobs["daily_weather"].tags == ("dbt", "nightly")
    assert [step.name for step in jobs["airports"].steps] == ["build"]
    assert [step.name for step in jobs["daily_weather"].steps] == ["build", "test"]
    assert list_tests(jobs["daily_weather"]) == {"not_null_daily_weather_temp_f_sum"}
    assert list_tests(jobs["city_weather"]) == {
        "accepted_values_city_weather_city__New_York",
        "every_reading_has_a_city",
    }


@pytest.mark.parametrize(
    ("options", "expected_upstreams"),
    [
        ({"select": "city_weather"}, {"city_weather": {"ingest"}}),
        (
            {"select": ["airports", "city_weather"], "exclude": "resource_type:test"},
            {"airports": set(), "city_weather": {"airports", "ingest"}},
        ),
        ({"select": "tag:nightly", "exclude": "city_weather airports"}, {"daily_weather": {"ingest"}}),
    ],
)
def test_dependencies_pass_through_unselected_nodes(project, write_group, options, expected_upstreams):
    write_group(SOURCES | options, jobs=INGEST)
    jobs = load_jobs(project)
    assert {name: list_upstreams(job) for name, job in jobs.items() if job.group} == expected_upstreams


def test_a_test_does_not_run_before_an_unselected_parent_that_is_built_later(project, write_group):
    write_group({"select": "daily_weather"})
    jobs = load_jobs(project)
    assert "every_reading_has_a_city" not in {*list_tests(job) for job in jobs.values()}


def test_selectors_agree_with_dbt_ls(warehouse):
    lineage = Lineage(read_manifest(warehouse.manifest_path).index_enabled_nodes())
    exact_selectors = {build_exact_selector(node): node_id for node_id, node in lineage.nodes.items()}
    exact_selectors = {item: node_id for item, node_id in exact_selectors.items() if not node_id.startswith("source")}
    selectors = [
        *("tag:night*", "marts", "weather.marts.*", "*_weather", "+city_weather", "1+city_weather", "airports+1"),
        *("@airport_history", "source:raw+", "models/marts", "readings.sql", "group:climate", "retired"),
        *("config.materialized:table airports", "tag:nightly,config.meta.owner:forecasting", "package:this"),
    ]
    output = warehouse.run_program("python", "-c", LIST_PROGRAM, *selectors, *exact_selectors)
    listed = json.loads(output.splitlines()[-1])
    assert {item: listed[item] for item in exact_selectors} == {item: [key] for item, key in exact_selectors.items()}
    for selector in selectors:
        assert select_nodes(lineage, selector, "weather") == set(listed[selector]), selector


@pytest.mark.parametrize(
    ("config", "expected_cron", "expected_start", "expected_recheck_hours"),
    [
        ({}, "15 3 * * *", "2013-11-02", [24, 48]),
        ({"batch_size": "hour", "begin": "2013-11-01T04:30:00", "lookback": 0}, "15 * * * *", "2013-11-01T05", []),
        ({"batch_size": "hour", "lookback": 72}, "15 * * * *", "2013-11-01T01", [*range(3, 73, 3)]),
        ({"batch_size": "month", "begin": "2013-01-31T00:00:00", "lookback": 1}, "15 3 1 * *", "2013-02-01", [744]),
        ({"batch_size": "year", "lookback": 3}, "15 3 1 1 *", "2014-01-01", [366 * 24]),
    ],
)
def test_a_microbatch_model_has_utc_windows_from_its_begin(
    project, warehouse, write_group, config, expected_cron, expected_start, expected_recheck_hours
):
    update_configs(warehouse, {DAILY: config})
    write_group(group={"parallel": True}, timezone="Asia/Kolkata")
    jobs = load_jobs(project)
    job = jobs["daily_weather"]
    assert (job.schedule.cron, job.schedule.timezone, job.parallel) == (expected_cron, "UTC", 1)
    assert job.start == datetime.fromisoformat(expected_start).replace(tzinfo=UTC).timestamp()
    assert [delay / 3600 for delay in job.recheck] == expected_recheck_hours
    assert jobs["city_weather"].schedule.timezone == "Asia/Kolkata"


def test_a_table_that_feeds_a_faster_microbatch_model_takes_its_schedule(project, warehouse, write_group):
    update_configs(warehouse, {DAILY: {"batch_size": "hour"}, READINGS: {"materialized": "table"}})
    write_group()
    periods = {name: job.schedule.period for name, job in load_jobs(project).items()}
    assert periods == dict.fromkeys(ALL_JOBS, "day") | {"readings": "hour", "daily_weather": "hour"}


def list_needed_instances(project, job, instance_id, upstream):
    needs = project.run("deps", f"warehouse.{job}", instance_id).output.partition("is needed by")[0]
    return re.search(rf"{upstream}: .*\n(.*)", needs)[1].split()


@pytest.mark.parametrize(
    ("batch_size", "materialized", "ingest_cron", "job", "instance_id", "expected_instances"),
    [
        ("hour", "ephemeral", "0 1 * * *", "daily_weather", "2013110205", ["20131103"]),
        ("hour", "table", "0 1 * * *", "readings", "2013110205", ["20131103"]),
        ("day", "ephemeral", "0 1 * * 1-5", "daily_weather", "20131103", ["20131104"]),  # Monday loads the weekend
        ("day", "view", "0 1 * * 1-5", "readings", "20131103", ["20131104"]),
        ("day", "ephemeral", "0 1 * * *", "daily_weather", "20131103", ["20131103"]),
    ],
)
def test_a_window_waits_for_the_load_that_contains_it(
    project, warehouse, write_group, batch_size, materialized, ingest_cron, job, instance_id, expected_instances
):
    update_configs(warehouse, {DAILY: {"batch_size": batch_size}, READINGS: {"materialized": materialized}})
    write_group(SOURCES, jobs={"ingest": {"cron": ingest_cron, "run": "true"}})
    assert list_needed_instances(project, job, instance_id, "ingest") == expected_instances


def test_a_window_waits_for_the_longer_batch_that_contains_it(project, warehouse, write_group):
    config = warehouse.read_manifest()["nodes"][DAILY]["config"]
    update_configs(warehouse, {READINGS: config, DAILY: {"batch_size": "hour"}})
    write_group()
    assert list_needed_instances(project, "daily_weather", "2013110205", "readings") == ["20131103"]


def test_an_hourly_window_waits_for_the_tests_of_its_own_rows(project, warehouse, write_group):
    manifest = warehouse.read_manifest()
    test = next(node for node in manifest["nodes"].values() if node["name"].startswith("not_null"))
    test["depends_on"]["nodes"] = [READINGS]
    warehouse.write_manifest(manifest)
    update_configs(warehouse, {DAILY: {"batch_size": "hour"}})
    write_group(SOURCES, jobs=INGEST)
    assert list_needed_instances(project, "daily_weather", "2013110205", "tests_of_readings") == ["2013110205"]
    assert list_needed_instances(project, "tests_of_readings", "2013110205", "ingest") == ["2013110205"]


def test_a_written_dependency_replaces_the_generated_one_on_that_job(project, write_group):
    entries = {
        "city_weather": {"depends_on": [{"job": "airports", "over": "latest"}]},
        "daily_weather": {"depends_on": [{"job": "ingest", "over": "previous"}]},
    }
    write_group(SOURCES, {"jobs": entries}, INGEST)
    jobs = load_jobs(project)
    assert {(rule.job.removeprefix("warehouse."), rule.over) for rule in jobs["city_weather"].upstreams} == {
        *(("airports", "latest"), ("daily_weather", None), (TEST_JOB, None))
    }
    assert [rule.over for rule in jobs["daily_weather"].upstreams] == ["previous"]


def test_the_pool_stays_declared_while_the_manifest_is_missing(project, warehouse, write_group):
    warehouse.manifest_path.unlink()
    write_group(jobs={"ingest": INGEST["ingest"] | {"pool": "dbt-duckdb"}})
    definitions = load_definitions(project.path, time.time())
    assert (list(definitions.jobs), len(definitions.errors)) == (["ingest"], 1)
    assert definitions.settings.pools["dbt-duckdb"] == 1


def test_a_microbatch_model_has_no_closed_days_and_respects_the_groups_keys(project, write_group):
    group = {"calendar": "work", "start": "2014-01-06", "batch": "month", "recheck": "7d"}
    write_group(group=group, calendars={"work": {"weekend": ["sat", "sun"]}})
    jobs = load_jobs(project)
    job = jobs["daily_weather"]
    assert (job.schedule.calendar, job.batch, job.recheck) == (None, "month", (7 * 86400,))
    assert job.start == datetime(2014, 1, 6, tzinfo=UTC).timestamp()
    assert jobs["city_weather"].batch == "all"


def test_entries_of_jobs_adjust_the_generated_jobs(project, write_group):
    entries = {"airports": {"retries": 2}, "retired": {"retries": 2}, "export": {"run": "true"}}
    write_group(group={"jobs": entries})
    assert "'retired' is not a selected dbt node" in project.run("check").output
    jobs = load_jobs(project)
    assert jobs.keys() == ALL_JOBS | {"export"}
    assert jobs["airports"].steps[0].retries == 2


def test_versions_and_packages_give_distinct_names(project, warehouse, write_group):
    manifest = warehouse.read_manifest()
    for node_id, changes in {"a.v1": {"version": 1}, "a.v2": {"version": 2}, "b": {"package_name": "other"}}.items():
        manifest["nodes"][node_id] = copy.deepcopy(manifest["nodes"][CITY]) | changes | {"unique_id": node_id}
    warehouse.write_manifest(manifest)
    write_group()
    assert {name for name in load_jobs(project) if "city" in name} == {
        *("city_weather_v1", "city_weather_v2", "other.city_weather", "weather.city_weather")
    }


def test_a_source_may_be_loaded_by_a_job_with_the_name_of_its_model(project, write_group):
    write_group({"sources": {"raw": "daily_weather"}}, jobs={"daily_weather": INGEST["ingest"]})
    definitions = load_definitions(project.path, time.time())
    assert [rule.job for rule in definitions.jobs["warehouse.daily_weather"].upstreams] == ["daily_weather"]


@pytest.mark.parametrize(
    ("options", "config", "expected_error"),
    [
        ({"select": "tag:nightyl"}, {}, "no enabled model, seed, snapshot or test is selected"),
        ({"select": "state:modified"}, {}, "the method 'state' is not supported"),
        ({"select": "a,,b"}, {}, "'' is not a dbt selector"),
        ({"sources": {"raw.reading": "ingest"}}, {}, "did you mean 'raw.readings'?"),
        ({"sources": {"raw.readings": "ingst"}}, {}, "unknown job, 'ingst'"),
        ({"arguments": ["--full-refresh"]}, {}, "--full-refresh is not allowed here"),
        ({"project_directory": "elsewhere"}, {}, "elsewhere/target/manifest.json does not exist"),
        ({}, {"full_refresh": True}, "building one window would drop the others"),
    ],
)
def test_check_explains_an_invalid_dbt_key(project, warehouse, write_group, options, config, expected_error):
    update_configs(warehouse, {DAILY: config})
    write_group(options, jobs=INGEST)
    result = project.run("check", code=None)
    assert result.exit_code != 0
    assert expected_error in result.output


def test_check_warns_of_an_edit_but_not_of_a_checkout_after_the_parse(project, warehouse, write_group):
    write_group()
    os.utime(warehouse.directory / "models/marts/city_weather.sql")
    project.run("check", "--strict")
    warehouse.replace_text("models/marts/city_weather.sql", "'table'", "'view'")
    assert "is older than models/marts/city_weather.sql" in project.run("check").output
    (warehouse.directory / "models/marts/city_weather.sql").unlink()
    assert "is older than models/marts/city_weather.sql" in project.run("check").output


def test_serve_reloads_the_manifest_and_keeps_its_jobs_while_it_is_unusable(project, warehouse, write_group):
    write_group(group={"jobs": {"airports": {"retries": 1}}})
    project.run("mark", "ok", "warehouse.airports", "20131102")
    service, text = project.start_service(), warehouse.manifest_path.read_text()
    for content, expected_message in [
        (text[: len(text) // 2], "is incomplete or is not JSON"),
        (text.replace("manifest/v12.json", "manifest/v99.json"), "has the schema version v99"),
        (None, "does not exist"),
    ]:
        warehouse.manifest_path.write_text(content) if content else warehouse.manifest_path.unlink()
        wait_until(lambda message=expected_message: message in service.log.read_text())
        assert {row["job"].removeprefix("warehouse.") for row in project.run_json("jobs")} == ALL_JOBS
        assert project.get_states("warehouse.airports") == {"20131102": "ok"}
    manifest = json.loads(text)
    manifest["nodes"]["new"] = manifest["nodes"][CITY] | {"name": "new_model", "unique_id": "new"}
    warehouse.write_manifest(manifest)
    wait_until(lambda: "warehouse.new_model" in project.run("audit").output)


def test_the_example_in_the_docs_loads(project, warehouse):
    example = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "dbt.md").read_text(), re.DOTALL)[0]
    example = example.replace("raw.clicks", "raw.readings").replace("daily_sales", "daily_weather")
    project.write(example + yaml.safe_dump({"jobs": INGEST}))
    assert load_jobs(project)["daily_weather"].steps[0].retries == 2
    assert project.run("check").output.endswith("no errors\n")


def test_a_specification_survives_templates_and_the_size_limit_of_a_variable():
    selectors = {f"test.{index}": "x" * 200 for index in range(1000)}
    spec = DbtSpec("~/a$B", "m", arguments=("--vars", "{{{ a }} {% b %} {# ${C}"), test_selectors=selectors)
    env = encode_spec(spec)
    assert decode_spec(env) == spec
    assert not any(is_template(value) or needs_expansion(value) or len(value) > 100_000 for value in env.values())


def test_a_strict_check_finds_a_missing_executable(project, write_group):
    write_group({"executable": "bin/dbt", "select": "airport_history"})
    assert "dbt: the program 'bin/dbt' was not found" in project.run("check", "--strict", code=2).output


def test_an_inherited_image_is_one_error(project, write_group):
    write_group(defaults={"image": "dbt:1.11"})
    (error,) = load_definitions(project.path, time.time()).errors
    assert "cannot run in an `image`" in error.message
    write_group(group={"image": None}, defaults={"image": "dbt:1.11"})
    assert load_jobs(project).keys() == ALL_JOBS
