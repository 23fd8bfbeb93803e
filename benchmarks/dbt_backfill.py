"""A month's backfill of a dbt project, beside plain `dbt build` with the same windows.

Both sides run the project of the tests from a partial parse, on an empty database, and must give the same rows.
"""

import csv
import shutil
import statistics
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import yaml

from benchmarks.harness import assert_equal, enter_temporary_directory, print_progress, print_table, time_call
from tests.dbt.warehouse import DBT_BIN, Warehouse

DAY_COUNT = 30
SAMPLE_DAY_COUNT = 5  # in config/readings.csv
# The selection, and the number of jobs that it gives.
CASES = {
    "one microbatch model and its test": ({"select": "daily_weather", "exclude": "airports city_weather"}, 1),
    "the whole project": ({}, 5),
}
ROWS_QUERY = "select * from daily_weather order by all"


def create_month_project(directory, batch_size):
    """Return the parsed project, with the sample's days repeated until they fill November."""
    warehouse = Warehouse.copy_project(directory)
    with (directory / "readings.csv").open() as file:
        header, *rows = csv.reader(file)
    with (directory / "readings.csv").open("w") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for offset in range(0, DAY_COUNT, SAMPLE_DAY_COUNT):
            for time, *values in rows:
                writer.writerow([f"{datetime.fromisoformat(time) + timedelta(days=offset):%FT%TZ}", *values])
    warehouse.replace_text("models/marts/daily_weather.sql", "batch_size='day'", f"batch_size='{batch_size}'")
    warehouse.replace_text("models/marts/daily_weather.sql", "date_trunc('day'", f"date_trunc('{batch_size}'")
    warehouse.run_program("dbt", "parse")
    return warehouse


def run_plain_dbt(warehouse, selection):
    options = [argument for key, value in selection.items() for argument in (f"--{key}", value)]
    warehouse.run_program(
        "dbt", "build", *options, "--event-time-start", "2013-11-01", "--event-time-end", "2013-12-01"
    )


def run_tidegate(warehouse, selection):
    group = {"cron": "0 3 * * *", "dbt": {"executable": str(DBT_BIN / "dbt"), **selection}}
    (warehouse.directory / "tidegate.yaml").write_text(yaml.safe_dump({"groups": {"warehouse": group}}))
    arguments = ["rerun", "warehouse", "--data", "--from", "2013-11-01", "--to", "2013-11-30"]
    command = [sys.executable, "-P", "-m", "tidegate", *arguments]
    result = subprocess.run(command, cwd=warehouse.directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def measure_side(run_side, template, selection):
    """Return the seconds that `run_side` takes on a copy of `template`, and the rows that it builds."""
    warehouse = Warehouse(Path(shutil.copytree(template.directory, template.directory.with_name("copy"))))
    seconds = time_call(run_side, warehouse, selection)
    rows = warehouse.query_rows(ROWS_QUERY)
    shutil.rmtree(warehouse.directory)
    return seconds, rows


def main(rounds, batch_size):
    table_rows, overheads = [], []
    with enter_temporary_directory() as directory:
        template = create_month_project(directory / "template", batch_size)
        for case, (selection, job_count) in CASES.items():
            timings = []
            for _ in range(rounds):
                dbt_seconds, expected_rows = measure_side(run_plain_dbt, template, selection)
                tidegate_seconds, rows = measure_side(run_tidegate, template, selection)
                assert_equal("rows", rows, expected_rows)
                print_progress(f"{case}: dbt {dbt_seconds:.2f} s, Tidegate {tidegate_seconds:.2f} s")
                timings.append((dbt_seconds, tidegate_seconds))
            dbt_seconds, tidegate_seconds = map(statistics.median, zip(*timings, strict=True))
            ratio = f"{tidegate_seconds / dbt_seconds:.2f}x"
            table_rows.append([case, str(job_count), f"{dbt_seconds:.2f} s", f"{tidegate_seconds:.2f} s", ratio])
            overheads.append((job_count, tidegate_seconds - dbt_seconds))
    print_table(["selection", "jobs", "dbt build", "Tidegate", "ratio"], table_rows)
    (first_count, first_overhead), (last_count, last_overhead) = overheads
    print(f"\nEach further job costs {(last_overhead - first_overhead) / (last_count - first_count):.2f} s more.")
