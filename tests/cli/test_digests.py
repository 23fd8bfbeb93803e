"""Digests from real steps, through the command line and the pages."""

import pytest

from tests.project_fixture import RECORDING_STEP

READING = 'echo "digest=$(cat "reading-$TG_INSTANCE" || echo 0)" >> "$TG_OUTPUT"'
STEPS = """
from pathlib import Path

def find_maximum(ctx):
    ctx.set_output("digest", max(path.read_text() for path in Path().glob("reading-*")))
"""
JOBS = {
    "load": {"cron": "0 */12 * * *", "run": READING},
    "maximum": {"cron": "0 2 * * *", "depends_on": ["load"], "call": "steps:find_maximum"},
    "report": {"cron": "0 3 * * *", "depends_on": ["maximum"], "run": RECORDING_STEP},
}


def build_history(project, **settings):
    (project.directory / "steps.py").write_text(STEPS)
    (project.directory / "reading-2026030200").write_text("5")
    project.write(JOBS, **settings).run("rerun", "report", "20260302", "--upstream")


def correct_reading(project, value):
    (project.directory / "reading-2026030112").write_text(value)
    project.run("rerun", "load", "2026030112")


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_a_correction_stops_where_the_result_is_unchanged(project, request, store):
    build_history(project, **({"database": request.getfixturevalue("postgres_url")} if store == "postgresql" else {}))
    project.run("prune", "--before", "2100-01-01")
    correct_reading(project, "0")
    assert project.run_json("repair")["plan"]["total"] == 0

    correct_reading(project, "3")
    assert "load 2026030112 changed after it started" in project.run("why", "maximum", "20260302").stdout
    plans = project.run_json("repair", "--dry-run")["plan"]["jobs"]
    assert [(plan["job"], plan["conditional"], plan["stale_reason"]) for plan in plans] == [
        ("maximum", 0, "20260302 is stale: load 2026030112 changed after it started"),
        ("report", 1, "20260302 is stale: maximum 20260302 is stale"),
    ]
    report = project.run_json("repair")
    assert (report["ok"], report["unchanged"], len(project.read_start_log())) == (1, 1, 1)
    assert project.get_executions("report", "20260302")[-1]["state"] == "unchanged"

    correct_reading(project, "9")
    report = project.run_json("repair")
    assert (report["ok"], report["unchanged"], len(project.read_start_log())) == (2, 0, 2)


def test_rerun_runs_what_a_repair_would_clear(project):
    build_history(project)
    correct_reading(project, "3")
    assert project.run_json("rerun", "maximum", "report", "--only", "stale")["ok"] == 2


def test_a_foreground_repair_starts_what_a_cleared_instance_releases(project):
    build_history(project)
    correct_reading(project, "3")
    project.write(JOBS | {"mail": {"cron": "0 4 * * *", "depends_on": ["report"], "run": RECORDING_STEP}})
    project.run("rerun", "mail", "20260302", "--no-wait")
    assert project.run_json("repair")["unchanged"] == 1
    assert project.read_start_log()[-1] == "mail 20260302 main"
