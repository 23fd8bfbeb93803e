"""Steps that roll weather readings up from hours to days to months.

Each step takes its time from `ctx`, never from the clock, and replaces its whole output.
That is what makes a retry or a re-run of any window safe. Steps run in the project's directory.
"""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, InvalidOperation
from pathlib import Path

READINGS = Path("readings.csv")
OUTPUT_DIRECTORY = Path("out")
TOTALS = ("readings", "temperatures", "temp_f_sum", "precip_in")


def summarize_hours(ctx) -> None:
    """Write the totals of each hour of the batch. An hour whose digest is the same as before makes nothing stale."""
    rows_by_hour = read_rows_by_hour()
    for hour in ctx.instances:
        rows = rows_by_hour[hour.window_start.astimezone(UTC)]
        temperatures = [parse_number(row, "temp_f") for row in rows if row["temp_f"] != ""]
        totals = {
            "readings": len(rows),
            "temperatures": len(temperatures),
            "temp_f_sum": sum(temperatures),
            "precip_in": sum(parse_number(row, "precip_in") for row in rows),
        }
        write_totals(get_hour_path(hour.window_start), totals)
        ctx.set_output("digest", " ".join(map(str, totals.values())), instance=hour.instance)


def sum_hours(ctx) -> None:
    hours = iter_range(ctx.window_start, ctx.window_end, timedelta(hours=1))
    write_totals(get_day_path(ctx.window_date), aggregate_totals([get_hour_path(hour) for hour in hours]))


def report_day(ctx) -> None:
    day = read_totals(get_day_path(ctx.window_date))
    mean = f"{day['temp_f_sum'] / day['temperatures']:.1f} F" if day["temperatures"] else "unknown"
    report = f"{ctx.window_date}: {day['readings']} readings, mean {mean}, {day['precip_in']} in over all gauges\n"
    write_atomically(OUTPUT_DIRECTORY / "reports" / f"{ctx.window_date}.txt", report)


def sum_days(ctx) -> None:
    days = iter_range(ctx.window_start.date(), ctx.window_end.date(), timedelta(days=1))
    write_totals(
        OUTPUT_DIRECTORY / "months" / f"{ctx.window_start:%Y-%m}.json",
        aggregate_totals([get_day_path(day) for day in days]),
    )


def get_hour_path(time: datetime) -> Path:
    # Named in UTC, because one local hour comes twice on the night that the clocks go back.
    return OUTPUT_DIRECTORY / "hours" / f"{time.astimezone(UTC):%Y-%m-%dT%H}Z.json"


def get_day_path(day: date | str) -> Path:
    return OUTPUT_DIRECTORY / "days" / f"{day}.json"


def iter_range(start, end, step: timedelta) -> Iterator:
    return (start + step * index for index in range((end - start) // step))


def read_rows_by_hour() -> dict[datetime, list[dict[str, str]]]:
    rows_by_hour = defaultdict(list)
    for row in csv.DictReader(READINGS.read_text(encoding="utf-8-sig").splitlines(), restval=""):
        rows_by_hour[datetime.fromisoformat(row["time_utc"]).replace(minute=0, second=0)].append(row)
    return rows_by_hour


def parse_number(row: dict[str, str], column: str) -> Decimal:
    """Return the value of `column`. Only the batch's own values are parsed, so splitting can isolate a bad one."""
    with suppress(InvalidOperation):
        if (value := Decimal(row[column])).is_finite():
            return value
    raise ValueError(f"{READINGS}: {column} for {row['airport']} at {row['time_utc']} is not a number: {row[column]!r}")


def aggregate_totals(paths: list[Path]) -> dict[str, Decimal]:
    parts = [read_totals(path) for path in paths]
    return {name: sum(part[name] for part in parts) for name in TOTALS}


def read_totals(path: Path) -> dict[str, Decimal]:
    return {name: Decimal(value) for name, value in json.loads(path.read_text()).items()}


def write_totals(path: Path, totals: dict) -> None:
    # As text, because most readers of JSON would round a number to a float.
    write_atomically(path, json.dumps({name: str(value) for name, value in totals.items()}) + "\n")


def write_atomically(path: Path, text: str) -> None:
    """Write a temporary file and rename it, so that a terminated step never leaves a partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(text)
    temporary_path.replace(path)
