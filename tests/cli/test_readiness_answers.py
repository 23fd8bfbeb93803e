"""Commands and the overview name only what the engine waits for."""

import pytest

from tidegate import Tidegate
from tidegate.scheduler.queries.issues import find_issues
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances

DAILY = {"cron": "0 0 * * *", "run": "true"}


def test_the_overview_does_not_blame_a_failure_that_need_tolerates(project):
    depends_on = [{"job": "hourly", "need": 20}, "other"]
    project.write(
        {"hourly": {"cron": "0 * * * *", "run": "true"}, "other": DAILY, "b": DAILY | {"depends_on": depends_on}}
    )
    project.run("mark", "ok", "hourly", "--from", "2026030100", "--to", "2026030201")
    project.run("mark", "failed", "hourly", "2026030110")
    project.run("run", "b", "20260302", code=3)
    opened_project = Tidegate(project.path).project
    with opened_project.open_snapshot() as snapshot:
        issues = find_issues(opened_project, UnresolvedInstances(snapshot), 10).concerns
    assert {issue.job: issue.holds_up for issue in issues} == {"other": {"b": 1}, "hourly": {}}


@pytest.mark.parametrize("dependency", [{"job": "a"}, {"file": "absent"}])
@pytest.mark.parametrize("max_wait", ["0s", "0.2s"])
def test_why_does_not_blame_a_dependency_that_max_wait_has_waived(project, dependency, max_wait):
    depends_on = [dependency | {"max_wait": max_wait, "then": "run"}]
    project.write({"a": DAILY, "b": DAILY | {"run": "false", "depends_on": depends_on}})
    project.run("run", "b", "20260302", code=1)
    causes = project.run_json("why", "b", "20260302")["causes"]
    assert [(cause["cause"], cause["words"]) for cause in causes] == [("failed", ["resume", "b", "20260302"])]


@pytest.mark.parametrize(
    ("upstream", "expected", "unexpected"),
    [({"cron": "0 0 * * *", "external": True}, "`mark ok`", "--upstream"), (DAILY, "--upstream", "`mark ok`")],
)
def test_the_advice_for_a_large_blocked_backfill_fits_its_causes(project, upstream, expected, unexpected):
    project.write({"a": upstream, "b": DAILY | {"depends_on": ["a"]}})
    options = ["--upstream"] if "external" in upstream else []
    output = project.run("rerun", "b", "--from", "2010-01-01", "--to", "2026-01-01", *options, code=3).stdout
    (advice,) = [line for line in output.splitlines() if "more are blocked" in line]
    assert expected in advice and unexpected not in advice
