"""The expected and the actual totals of the example project, both as {day or month: Totals}.

Both omit days and months with no readings.
"""

import csv
import json
import shutil
from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

EXAMPLE = Path(__file__).parent.parent / "config"
NEW_YORK = ZoneInfo("America/New_York")
KEY_FORMATS = {"days": "%Y-%m-%d", "months": "%Y-%m"}


class Totals(NamedTuple):
    readings: int
    temperatures: int
    temp_f_sum: Decimal
    precip_in: Decimal


def copy_example(directory):
    """Copy the example project to `directory`, without the state or output of earlier runs."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    for name in ("tidegate.yaml", "tidegate.schema.json", "weather.py", "readings.csv"):
        shutil.copy(EXAMPLE / name, directory)


def compute_expected_totals(readings, unit):
    """Return the totals of the CSV file `readings` by local "days" or "months", independently of the example's code."""
    groups = defaultdict(list)
    with open(readings, newline="") as file:
        for row in csv.DictReader(file):
            groups[datetime.fromisoformat(row["time_utc"]).astimezone(NEW_YORK).strftime(KEY_FORMATS[unit])].append(row)
    return {
        key: Totals(
            readings=len(rows),
            temperatures=sum(1 for row in rows if row["temp_f"]),
            temp_f_sum=sum(Decimal(row["temp_f"] or 0) for row in rows),
            precip_in=sum(Decimal(row["precip_in"]) for row in rows),
        )
        for key, rows in groups.items()
    }


def read_outputs(project, unit):
    """Return the totals that the example in the directory `project` wrote for "days" or "months"."""
    written = {path.stem: json.loads(path.read_text()) for path in sorted(Path(project, "out", unit).glob("*.json"))}
    return {
        key: Totals(
            int(text["readings"]), int(text["temperatures"]), Decimal(text["temp_f_sum"]), Decimal(text["precip_in"])
        )
        for key, text in written.items()
        if int(text["readings"])
    }
