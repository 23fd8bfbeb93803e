"""Three DuckDB models over a year of readings: Tidegate beside SQLMesh, and beside plain SQL.

Commands are timed whole, with the interpreter's start. Each side starts with no database and no state, builds 2013,
and then redoes 30 days and what follows after one reading has changed. All sides run the same queries in UTC, which
SQLMesh's intervals use. After each workload, the side's tables must equal a direct group-by over the file.
"""

import csv
import os
import re
import shutil
import subprocess
from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from statistics import median

from benchmarks.harness import ROOT, Stopwatch, enter_temporary_directory, format_number, print_progress, print_table
from benchmarks.processes import COMMAND
from benchmarks.projects import write_project
from benchmarks.sides import duckdb_models

SQLMESH_BIN = ROOT / ".venv-sqlmesh" / "bin"
BUILD, REDO = "build 2013", "redo 30 days, one hour changed"
YEAR, REDO_DAYS = ("2013-01-01", "2013-12-31"), ("2013-06-01", "2013-06-30")
LATE_READING = "2013-06-15T12:00:00Z,TEB,71.06,0.25\n"
WINDOW_FORMATS = {"hourly": "%F %H:00:00", "daily": "%F 00:00:00", "monthly": "%Y-%m-01 00:00:00"}
GOAL_RATIO = 0.5


def run_process(*command):
    """Run `command` to its end, and return its output."""
    # Every side may cache its bytecode, as in an ordinary installation.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    completed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
    assert completed.returncode == 0, f"{command}: exit {completed.returncode}: {completed.stdout}{completed.stderr}"
    return completed.stdout


class TidegateSide:
    """Default isolation: each run is a new process, which imports DuckDB."""

    name = "Tidegate"

    def write_project(self):
        step = {"call": "duckdb_models:replace_window", "python": str(SQLMESH_BIN / "python"), "batch": True}
        jobs = {
            "hourly": {"cron": "@hourly"} | step,
            "daily": {"cron": "@daily", "depends_on": ["hourly"]} | step,
            "monthly": {"cron": "@monthly", "period": "month", "depends_on": ["daily"]} | step,
        }
        write_project(jobs, timezone="UTC", slots=1)  # a DuckDB file has one writer

    def list_commands(self, workload):
        if workload == BUILD:
            return [self._build_rerun_command("monthly", YEAR, "--upstream")]
        return [self._build_rerun_command("hourly", REDO_DAYS, "--downstream")]

    def count_runs(self, output):
        run_log = Path("runs.log")
        run_count = len(run_log.read_text().splitlines())
        run_log.unlink()
        return run_count

    def _build_rerun_command(self, job, days, *options):
        return [COMMAND, "rerun", job, "--data", "--from", days[0], "--to", days[1], *options]


class TidegateRepairSide(TidegateSide):
    """Two commands, of which the second runs only the day and the month whose inputs have changed."""

    name = "Tidegate, `rerun` and `repair`"

    def list_commands(self, workload):
        if workload == BUILD:
            return super().list_commands(workload)
        return [self._build_rerun_command("hourly", REDO_DAYS), [COMMAND, "repair"]]


class SqlmeshSide:
    """Default settings, except that it sends no analytics, and skips its linter, unit tests and text diff."""

    name = "SQLMesh"

    def write_project(self):
        Path("config.yaml").write_text(
            f"gateways: {{local: {{connection: {{type: duckdb, database: {duckdb_models.DATABASE_FILE}}}}}}}\n"
            f"model_defaults: {{dialect: duckdb, start: '{YEAR[0]}'}}\n"
            "disable_anonymized_analytics: true\n"
        )
        Path("models").mkdir()
        for model in duckdb_models.QUERIES:
            Path("models", f"{model}.sql").write_text(
                f"MODEL (name weather.{model}, kind INCREMENTAL_BY_TIME_RANGE (time_column window_start),"
                f" cron '@{model}', end '{YEAR[1]}');\n{duckdb_models.format_query(model, '@start_ts', '@end_ts')}\n"
            )

    def list_commands(self, workload):
        options = ["--auto-apply", "--no-prompts", "--skip-tests", "--skip-linter", "--no-diff"]
        if workload == REDO:
            options += ["--restate-model", "weather.hourly", "--start", REDO_DAYS[0], "--end", REDO_DAYS[1]]
        return [[SQLMESH_BIN / "sqlmesh", "plan", *options]]

    def count_runs(self, output):
        return len(re.findall(r"\[\s*\d+/\d+\] +weather\.", output))


class PlainSqlSide:
    """The lower bound: no scheduler and no state, so both workloads rebuild all three tables."""

    name = "three SQL statements"

    def write_project(self):
        pass

    def list_commands(self, workload):
        return [[SQLMESH_BIN / "python", "duckdb_models.py", "rebuild"]]

    def count_runs(self, output):
        return len(duckdb_models.QUERIES)


SIDES = (TidegateSide(), SqlmeshSide(), TidegateRepairSide(), PlainSqlSide())


def compute_expected_rows(readings_text):
    """Return the rows of all three tables for 2013, computed without DuckDB and formatted as by `print_tables`."""
    groups = defaultdict(list)
    for row in csv.DictReader(readings_text.splitlines()):
        if (time := datetime.fromisoformat(row["time_utc"])).year == 2013:
            for model, window_format in WINDOW_FORMATS.items():
                groups[model, time.strftime(window_format)].append(row)
    return sorted(
        f"{model},{window_start},{len(rows)},"
        + ",".join(f"{sum(Decimal(row[column] or 0) for row in rows):.2f}" for column in ("temp_f", "precip_in"))
        for (model, window_start), rows in groups.items()
    )


def measure_side(side, inputs):
    """Yield each workload with its seconds and its run count. `inputs` maps it to its CSV text and expected rows."""
    with enter_temporary_directory():
        shutil.copy(duckdb_models.__file__, ".")
        side.write_project()
        for workload, (readings_text, expected_rows) in inputs.items():
            Path("readings.csv").write_text(readings_text)
            with Stopwatch() as timer:
                output = "".join(run_process(*command) for command in side.list_commands(workload))
            rows = sorted(run_process(SQLMESH_BIN / "python", "duckdb_models.py", "print").splitlines())
            assert rows == expected_rows, f"{side.name}, {workload}: {sorted({*rows} ^ {*expected_rows})[:4]} differ"
            yield workload, timer.seconds, side.count_runs(output)


def main(readings, rounds):
    if not (SQLMESH_BIN / "sqlmesh").exists():
        raise SystemExit("SQLMesh is not installed: run `make bench-less-work READINGS=PATH_TO_CSV`")
    if not readings.is_file():
        raise SystemExit(f"there is no file at {readings}")
    text = readings.read_text().rstrip("\n") + "\n"
    inputs = {BUILD: text, REDO: text + LATE_READING}
    inputs = {workload: (text, compute_expected_rows(text)) for workload, text in inputs.items()}
    timings, run_counts = defaultdict(list), defaultdict(set)
    for round_index in range(rounds):
        first = round_index % len(SIDES)
        for side in SIDES[first:] + SIDES[:first]:
            for workload, seconds, run_count in measure_side(side, inputs):
                print_progress(f"round {round_index + 1}, {side.name}, {workload}: {seconds:.2f} s, {run_count} runs")
                timings[workload, side.name].append(seconds)
                run_counts[workload, side.name].add(run_count)
    rows = []
    for workload in inputs:
        for side in SIDES:
            if (workload, side.name) == (BUILD, TidegateRepairSide.name):
                continue  # the same command as Tidegate's
            seconds = timings[workload, side.name]
            ratio = median(seconds) / median(timings[workload, SqlmeshSide.name])
            verdict = "met" if ratio <= GOAL_RATIO else "MISSED"
            rows.append(
                [
                    workload,
                    side.name,
                    f"{median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})",
                    " or ".join(map(str, sorted(run_counts[workload, side.name]))),
                    format_number(ratio),
                    f"{GOAL_RATIO}, {verdict}" if isinstance(side, TidegateSide) else "",
                ]
            )
    print_table(["workload", "side", "seconds", "runs", "of SQLMesh's time", "goal"], rows)
