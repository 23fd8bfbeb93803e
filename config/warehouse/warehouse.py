"""The steps of the warehouse example. Each replaces what an earlier run wrote for the same window."""

import hmac
import json
import os
import sys
from pathlib import Path

import duckdb

READINGS = Path("../readings.csv")
OUTPUT_DIRECTORY = Path("out")
DATABASE = OUTPUT_DIRECTORY / "warehouse.duckdb"
IN_WINDOW = "time_utc >= $start AND time_utc < $end"
TEMPERATURES = {"fahrenheit": "temp_f", "celsius": "(temp_f - 32) / 1.8"}


def stage_readings(ctx) -> None:
    """Copy one airport's readings for the window to a Parquet file."""
    get_staged_path(ctx).parent.mkdir(parents=True, exist_ok=True)
    query = f"""
        SELECT * FROM read_csv($file, types = {{temp_f: 'DECIMAL(5, 2)', precip_in: 'DECIMAL(5, 2)'}})
        WHERE airport = $airport AND {IN_WINDOW}
    """
    duckdb.sql(query, params=get_partition(ctx) | {"file": str(READINGS)}).write_parquet(str(get_staged_path(ctx)))


def merge_readings(ctx) -> None:
    """Replace the airport's rows for the window with the staged ones, in one transaction."""
    staged = {"file": str(get_staged_path(ctx))}
    with duckdb.connect(DATABASE) as connection:
        connection.begin()
        connection.execute("CREATE TABLE IF NOT EXISTS readings AS FROM read_parquet($file) LIMIT 0", staged)
        connection.execute(f"DELETE FROM readings WHERE airport = $airport AND {IN_WINDOW}", get_partition(ctx))
        connection.execute("INSERT INTO readings FROM read_parquet($file)", staged)
        connection.commit()


def check_completeness(ctx) -> None:
    """Fail unless every hour of the window has a temperature."""
    query = f"SELECT count(temp_f) FROM readings WHERE airport = $airport AND {IN_WINDOW}"
    with duckdb.connect(DATABASE) as connection:
        [(actual_count,)] = connection.execute(query, get_partition(ctx)).fetchall()
    expected_count = round((ctx.window_end.timestamp() - ctx.window_start.timestamp()) / 3600)
    if actual_count != expected_count:
        sys.exit(f"{ctx.matrix['airport']} has {actual_count} of {expected_count} hourly temperatures")


def remove_staged_file(ctx) -> None:
    """Delete the staged file, if `stage_readings` wrote one."""
    get_staged_path(ctx).unlink(missing_ok=True)


def summarize_readings(ctx) -> None:
    """Set the outputs `reading_count` and `airports`, which has each airport's figures as JSON."""
    if (temperature := TEMPERATURES.get(ctx.params["unit"])) is None:
        sys.exit(f"the parameter unit must be one of {', '.join(TEMPERATURES)}")
    query = f"""
        SELECT airport, {{readings: count(*), max_temperature: round(max({temperature}), 1)::DOUBLE}}
        FROM readings WHERE {IN_WINDOW} GROUP BY airport ORDER BY airport
    """
    with duckdb.connect(DATABASE) as connection:
        airports = dict(connection.execute(query, get_window(ctx)).fetchall())
    ctx.set_output("reading_count", sum(figures["readings"] for figures in airports.values()))
    ctx.set_output("airports", json.dumps(airports))


def publish_report(ctx) -> None:
    """Write the report, and a signature by which its readers can verify it."""
    report = ctx.outputs["summarize"]["airports"].encode()
    path = OUTPUT_DIRECTORY / ctx.job / f"{ctx.instance}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(report)
    path.with_suffix(".sig").write_text(hmac.digest(os.environb[b"SIGNING_KEY"], report, "sha256").hex())


def get_window(ctx) -> dict[str, str]:
    """Return the parameters of `IN_WINDOW`."""
    return {"start": ctx.window_start.isoformat(), "end": ctx.window_end.isoformat()}


def get_partition(ctx) -> dict[str, str]:
    """Return the parameters of `IN_WINDOW`, and the job's airport."""
    return get_window(ctx) | {"airport": ctx.matrix["airport"]}


def get_staged_path(ctx) -> Path:
    """Return the path of the instance's Parquet file."""
    return OUTPUT_DIRECTORY / "staging" / f"{ctx.matrix['airport']}-{ctx.instance}.parquet"
