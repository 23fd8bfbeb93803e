"""The three DuckDB models of the `less_work` benchmark: as Tidegate steps, and as a script of plain SQL statements.

A copy of this file runs in SQLMesh's environment, so every side has the same Python and the same DuckDB.
"""

import sys

DATABASE_FILE = "warehouse.duckdb"
READINGS = """read_csv('readings.csv', header = true, columns = {
    'time_utc': 'TIMESTAMP', 'airport': 'TEXT', 'temp_f': 'DECIMAL(18, 2)', 'precip_in': 'DECIMAL(18, 2)'})"""
ROLLUP = """SELECT date_trunc('{period}', window_start)::TIMESTAMP AS window_start, sum(readings)::BIGINT AS readings,
    sum(temp_f_sum)::DECIMAL(18, 2) AS temp_f_sum, sum(precip_in)::DECIMAL(18, 2) AS precip_in
FROM weather.{upstream} WHERE window_start BETWEEN {{start}} AND {{end}} GROUP BY 1"""
# Each query has the placeholders `start` and `end`, which are both inclusive, as SQLMesh's are.
QUERIES = {
    "hourly": """SELECT date_trunc('hour', time_utc)::TIMESTAMP AS window_start, count(*)::BIGINT AS readings,
    coalesce(sum(temp_f), 0)::DECIMAL(18, 2) AS temp_f_sum, sum(precip_in)::DECIMAL(18, 2) AS precip_in
FROM {readings} WHERE time_utc BETWEEN {start} AND {end} GROUP BY 1""",
    "daily": ROLLUP.format(period="day", upstream="hourly"),
    "monthly": ROLLUP.format(period="month", upstream="daily"),
}


def format_query(model, start, end):
    """Return the query of `model` for the rows between the SQL expressions `start` and `end`."""
    return QUERIES[model].format(readings=READINGS, start=start, end=end)


def open_database():
    import duckdb  # the benchmark itself imports this module, and has no DuckDB

    return duckdb.connect(DATABASE_FILE)


def replace_window(ctx):
    """Replace the rows of the batch's window in the job's table, and give each instance the digest of its row."""
    table = f"weather.{ctx.job}"
    start = f"TIMESTAMP '{ctx.window_start:%F %T}'"
    end = f"TIMESTAMP '{ctx.window_end:%F %T}' - INTERVAL 1 MICROSECOND"
    with open_database() as connection:
        connection.execute(f"""BEGIN;
            CREATE SCHEMA IF NOT EXISTS weather;
            CREATE TABLE IF NOT EXISTS {table} (
                window_start TIMESTAMP, readings BIGINT, temp_f_sum DECIMAL(18, 2), precip_in DECIMAL(18, 2));
            DELETE FROM {table} WHERE window_start BETWEEN {start} AND {end};
            INSERT INTO {table} {format_query(ctx.job, start, end)};
            COMMIT""")
        digests = dict(
            connection.execute(f"""SELECT epoch(window_start), concat_ws(' ', readings, temp_f_sum, precip_in)
                FROM {table} WHERE window_start BETWEEN {start} AND {end}""").fetchall()
        )
    for member in ctx.instances:
        ctx.set_output("digest", digests.get(member.window_start.timestamp(), "empty"), instance=member.instance)
    with open("runs.log", "a") as run_log:
        print(ctx.job, len(ctx.instances), file=run_log)


def rebuild_tables():
    """Build all three tables from nothing, with one statement each."""
    with open_database() as connection:
        connection.execute("CREATE SCHEMA IF NOT EXISTS weather")
        for model in QUERIES:
            query = format_query(model, "TIMESTAMP '2013-01-01'", "TIMESTAMP '2013-12-31 23:59:59.999999'")
            connection.execute(f"CREATE OR REPLACE TABLE weather.{model} AS {query}")


def print_tables():
    """Print every row of the three tables, with the model's name first."""
    with open_database() as connection:
        for model in QUERIES:
            query = f"SELECT window_start, readings, temp_f_sum, precip_in FROM weather.{model} ORDER BY 1"
            for row in connection.execute(query).fetchall():
                print(model, *row, sep=",")


if __name__ == "__main__":
    {"rebuild": rebuild_tables, "print": print_tables}[sys.argv[1]]()
