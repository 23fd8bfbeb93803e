"""A `command` wait may hold a secret, so its text is in no reason, alert or response."""

import json
import os
import sqlite3
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import select

from tests.fixtures.format_0001.stored_project import open_project, restore_project
from tests.web.web_server import READ_TOKEN, WebServer
from tidegate.scheduler.store import tables

DAY = "20260301"
COMMAND = 'false --token "s3cret"'


def test_alerts_and_the_read_only_api_name_a_command_by_its_number(project):
    def build_job(**timeout_keys):
        return {
            "period": "day",
            "run": "true",
            "depends_on": [{"command": "true"}, {"command": COMMAND, **timeout_keys}],
        }

    jobs = {"waits": build_job(), "fails": build_job(max_wait="0s"), "runs": build_job(max_wait="0s", then="run")}
    project.write(jobs, notify=[{"command": "cat >> alerts"}])
    output = "".join(project.run("run", job, DAY, code=code).output for job, code in zip(jobs, (3, 1, 0), strict=True))
    alerts = (project.directory / "alerts").read_text()
    assert "gave up waiting for its `depends_on` command 2 of 2" in alerts
    assert "s3cret" not in alerts + output

    web_server = WebServer(project)
    paths = ["/", "/api/attention", "/api/signals", "/api/requests", "/api/audit"]
    for job in jobs:
        instance = f"/jobs/{job}/instances/{DAY}"
        paths += [instance, f"/api{instance}", f"/api{instance}/why", f"/jobs/{job}/dependencies"]
    for path in paths:
        response = web_server.send_request("GET", path, token=READ_TOKEN)
        assert (response.status, "s3cret" in response.text) == (200, False), path


@pytest.mark.both_stores
def test_upgrade_redacts_stored_reasons(project, store, execute_sql):
    restore_project("history", project.directory)
    reason = f"waits for the command {COMMAND}"
    execute_sql("INSERT INTO definitions VALUES ('old', ?)", json.dumps({"waits": [{"command": COMMAND}]}))
    execute_sql("UPDATE executions SET reason = ?", reason)
    execute_sql("UPDATE requests SET message = ?", f"job {reason}, for up to 1h")
    execute_sql("UPDATE audit SET detail = ?", reason)
    execute_sql("UPDATE alerts SET event = ?", json.dumps({"message": reason}))

    with open_project(project.directory) as api, api.project.get_store().driver.open_transaction() as connection:
        columns = tables.executions.c.reason, tables.requests.c.message, tables.audit.c.detail, tables.alerts.c.event
        values = [set(connection.scalars(select(column))) for column in columns]
    expected = "waits for its `depends_on` command"
    assert values == [{expected}, {f"job {expected}, for up to 1h"}, {expected}, {json.dumps({"message": expected})}]


@pytest.fixture
def execute_sql(project, store):
    """Return a function that runs a statement without opening the store through Tidegate, which would upgrade it."""

    def execute_statement(statement, value):
        if store == "postgres":
            with psycopg.connect(os.environ["TIDEGATE_DATABASE"]) as connection:
                connection.execute(statement.replace("?", "%s"), [value])
        else:
            with closing(sqlite3.connect(project.directory / ".tidegate/tidegate.db", autocommit=True)) as connection:
                connection.execute(statement, [value])

    return execute_statement
