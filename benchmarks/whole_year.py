"""Roll a year of readings up from hours to days to months, and check every total against a direct group-by.

Run with `python benchmarks/whole_year.py PATH_TO_CSV`. The file has the columns of `config/readings.csv`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.weather import compute_expected_totals, copy_example, read_outputs  # noqa: E402

YEAR = ("--data", "--from", "2013-01-01", "--to", "2013-12-31")
DST_DAY_HOURS = {"2013-03-10": 23, "2013-11-03": 25}


def run_tidegate(directory, *arguments):
    env = {name: value for name, value in os.environ.items() if not name.startswith("TIDEGATE_")}
    command = [Path(sys.executable).with_name("tidegate"), *arguments, "--json"]
    completed = subprocess.run(command, cwd=directory, env=env, stdout=subprocess.PIPE, text=True)
    if completed.returncode:
        sys.exit(f"`tidegate {' '.join(arguments)}` ended with {completed.returncode}: {completed.stdout}")
    return json.loads(completed.stdout)


def compare_totals(directory, readings, unit):
    written, expected = read_outputs(directory, unit), compute_expected_totals(readings, unit)
    wrong = sorted(key for key in written.keys() | expected.keys() if written.get(key) != expected.get(key))
    verdict = f"these differ: {' '.join(wrong)}" if wrong else "all equal the group-by"
    print(f"{len(expected)} {unit} with readings: {verdict}")
    return bool(expected) and not wrong


def has_hour_count(directory, day, expected):
    instance = f"{datetime.fromisoformat(day) + timedelta(days=1):%Y%m%d}"
    hours = len(run_tidegate(directory, "deps", "daily", instance)["upstream"]["hourly"])
    print(f"{day} needs {hours} hours")
    return hours == expected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readings", type=Path, metavar="PATH_TO_CSV")
    readings = parser.parse_args().readings
    if not readings.is_file():
        parser.error(f"there is no file at {readings}")
    with tempfile.TemporaryDirectory() as directory:
        copy_example(directory)
        shutil.copy(readings, Path(directory, "readings.csv"))
        start_time = time.perf_counter()
        report = run_tidegate(directory, "rerun", "monthly", *YEAR, "--upstream")
        seconds = time.perf_counter() - start_time
        jobs = ", ".join(f"{job['instances']:,} {job['job']}" for job in report["plan"]["jobs"])
        print(f"{report['ok']:,} instances OK in {seconds:.1f} s: {jobs}")
        checks = [compare_totals(directory, readings, unit) for unit in ("days", "months")]
        checks += [has_hour_count(directory, day, hours) for day, hours in DST_DAY_HOURS.items()]
    sys.exit(0 if all(checks) else 1)


if __name__ == "__main__":
    main()
