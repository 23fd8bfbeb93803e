import pytest

from tests.project_fixture import CONDITIONAL_FAILURE_STEP
from tests.recorded_history import DAILY, DAY_ID, NIGHT, record_slow_night, set_times
from tidegate.scheduler.store.tables import attempts, executions


def get_delays(project, job, instance=DAY_ID):
    links = project.run_json("why", job, instance)["wait_chain"]["links"]
    return [(link["job"], [(delay["kind"], delay["seconds"] / 60) for delay in link["delays"]]) for link in links]


def fire_night(project, jobs, code=0, **settings):
    project.write(jobs, **settings).serve_once(f"{NIGHT} 00:59:00")
    project.serve_once(f"{NIGHT} 01:00:01", code)


@pytest.mark.both_stores
def test_history_and_why_explain_a_slow_night(project):
    record_slow_night(project)
    (row,) = project.run_json("history", "sales.load", "--from", NIGHT, "--to", NIGHT)
    expected = {
        "job": "sales.load",
        "instance": DAY_ID,
        "state": "ok",
        "started_at": "2026-03-02T01:20:00+00:00",
        "ended_at": "2026-03-02T02:30:00+00:00",
        "wait_seconds": 1200,
        "run_seconds": 4200,
        "attempts": 2,
    }
    assert {key: row[key] for key in expected} == expected
    assert get_delays(project, "sales.report") == [
        ("sales.report", [("upstream", 90), ("step", 10)]),
        ("sales.load", [("pool", 20), ("retries", 10), ("step", 60)]),
    ]
    text = project.run("history", "--from", NIGHT).stdout
    assert "sales.load 20260302 ran 1h10m, in 2 attempts (usually 6m)" in text
    for output in (text, project.run("why", "sales.report", DAY_ID).stdout, project.run("why", "sales", NIGHT).stdout):
        assert "sales.report 20260302 ended 1h40m after it was due, 40m past its deadline" in output
        assert "queued 20m for the pool db, which was full (1), held by backup 20260302" in output
        assert "step main ran for 1h (usually 5m)  <- longest" in output

    project.run("rerun", "sales.report", DAY_ID)
    assert project.run_json("why", "sales.report", DAY_ID)["wait_chain"]["late_seconds"] == 2400


def test_a_rerun_or_a_backfill_is_not_late(project):
    fire_night(project, {"job": {**DAILY, "deadline": "1h"}})
    project.run("rerun", "job", DAY_ID)
    chain = project.run_json("why", "job", DAY_ID)["wait_chain"]
    assert chain is None or chain["late_seconds"] is None
    project.run("rerun", "job", "20260201")
    assert project.run_json("why", "job", "20260201")["wait_chain"]["late_seconds"] is None


def test_an_execution_that_is_created_later_waits_from_its_request(project):
    project.write({"load": DAILY}).run("rerun", "load", DAY_ID)
    with project.open_api() as api, api.project.get_store().driver.open_transaction(writing=True) as connection:
        # As for the last instances of a long backfill.
        for table, names in ((executions, ["requested_at"]), (attempts, [])):
            columns = [table.c[name] for name in [*names, "started_at", "ended_at"]]
            connection.execute(table.update().values({column: column + 3600 for column in columns}))
    assert project.run_json("history", "load")[0]["wait_seconds"] >= 3599
    assert [kind for kind, _ in get_delays(project, "load")[0][1]] == ["unexplained", "step"]


def test_chain_names_slots_and_an_earlier_failure(project):
    project.create_file(f"fail-load-{DAY_ID}")
    jobs = {
        "other": DAILY,
        "load": {**DAILY, "run": CONDITIONAL_FAILURE_STEP},
        "report": {**DAILY, "depends_on": ["load"], "deadline": "1h"},
    }
    fire_night(project, jobs, code=1, slots=1)
    assert [link[0] for link in get_delays(project, "report")] == ["report", "load"]
    (project.directory / f"fail-load-{DAY_ID}").unlink()
    project.run("resume", "load", DAY_ID)
    project.serve_once(f"{NIGHT} 09:00:00")
    set_times(project, "load", "01:00-01:05", number=0)
    set_times(project, "load", "08:00-08:05", requested="08:00")
    set_times(project, "other", "08:05-08:35")
    set_times(project, "report", "08:35-08:36")
    assert get_delays(project, "report") == [
        ("report", [("upstream", 425), ("slots", 30), ("step", 1)]),
        ("load", [("earlier_executions", 420), ("step", 5)]),
    ]


def test_chain_follows_the_upstream_that_met_the_need(project):
    jobs = {
        "source": DAILY,
        "report": {**DAILY, "deadline": "1m", "depends_on": [{"job": "source", "over": "-1d..0d", "need": "any"}]},
    }
    fire_night(project, jobs)
    project.run("rerun", "source", "20260301")
    set_times(project, "source", "01:00-01:30")
    set_times(project, "report", "01:30-01:31")
    links = project.run_json("why", "report", DAY_ID)["wait_chain"]["links"]
    assert [(link["job"], link["instance"]) for link in links] == [("report", DAY_ID), ("source", DAY_ID)]


def test_chain_names_an_upstream_that_is_scheduled_later(project):
    jobs = {"source": {**DAILY, "cron": "0 5 * * *"}, "report": {**DAILY, "deadline": "1h", "depends_on": ["source"]}}
    fire_night(project, jobs, code=None)
    project.serve_once(f"{NIGHT} 05:00:01")
    set_times(project, "source", "05:00-05:10", requested="05:00")
    set_times(project, "report", "05:10-05:11")
    assert "was not due until 4h after report  <- longest" in project.run("why", "report", DAY_ID).stdout


def test_reruns_marks_and_pruned_executions(project):
    fire_night(project, {"a": DAILY, "b": DAILY, "c": DAILY})
    project.run("rerun", "a", DAY_ID)
    project.run("mark", "failed", "b", DAY_ID)

    def get_rows(*arguments):
        rows = project.run_json("history", *arguments)
        return [(row["job"], row["state"], row["kind"], row["attempts"], row["run_seconds"] is None) for row in rows]

    current = [("a", "ok", "rerun", 1, False), ("b", "failed", "mark", 0, True)]
    assert get_rows("a", "b") == current
    assert get_rows("a", "--executions") == [("a", "ok", "schedule", 1, False), current[0]]
    project.run("prune", "--before", "2026-04-01")
    assert get_rows("--all") == [*current, ("c", "ok", "schedule", 0, True)]
    assert "its times were pruned" in project.run("history", "c").stdout
    assert project.run_json("why", "c", DAY_ID)["wait_chain"] is None
    assert "nothing is recorded" in project.run("history", "--to", "2020-01-01").stdout


def test_members_of_a_batch_share_its_run(project):
    project.write({"job": {"period": "hour", "batch": True, "run": "echo the needle"}})
    project.run("rerun", "job", "--from", "2026030101", "--to", "2026030104")
    rows = project.run_json("history", "job", "--from", "2026030103")
    assert [(row["attempts"], row["batch"]) for row in rows] == [(1, "2026030101 to 2026030104")] * 2
    with project.open_api() as api:
        assert api.summarize_history().totals.run_seconds == rows[0]["run_seconds"]
    (match,) = project.run_json("logs", "job", "--grep", "needle", "--from", "2026030103")
    assert match["batch"] == "2026030101 to 2026030104"


def test_a_step_that_succeeded_in_a_split_batch_has_no_failed_attempts(project):
    check_command = 'test "$(wc -l < "$TG_INSTANCES_FILE")" = 1'
    steps = [{"name": "extract", "run": "true"}, {"name": "check", "run": check_command, "after": ["extract"]}]
    project.write({"job": {"period": "hour", "batch": True, "steps": steps}})
    project.run("rerun", "job", "--from", "2026030101", "--to", "2026030102")
    output = project.run("history", "job").stdout
    assert "1 failed attempt of step check" in output and "of step extract" not in output


def test_many_jobs_are_rolled_up(project):
    jobs = {f"job{index}": {} for index in range(30)}
    project.write({}, groups={name: {"period": "day", "steps": [], "jobs": jobs} for name in ("east", "west")})
    project.run("rerun", "--all", DAY_ID)
    lines = project.run("history").stdout.splitlines()
    assert [line.split()[:4] for line in lines[1:3]] == [["east", "(30", "jobs)", "30"], ["west", "(30", "jobs)", "30"]]
    assert len(project.run_json("history")) == 60
