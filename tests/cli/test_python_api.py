"""The public Python API."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import pytest

import tidegate
from tests.project_fixture import CONDITIONAL_FAILURE_STEP

DAY = "20260303"


@pytest.fixture
def api(project):
    a = {"cron": "0 2 * * *", "run": CONDITIONAL_FAILURE_STEP}
    with project.write({"a": a, "b": a | {"depends_on": ["a"]}}).open_api() as opened:
        yield opened


def test_every_public_name_loads():
    assert all(getattr(tidegate, name).__name__ == name for name in tidegate.__all__)
    assert set(tidegate.__all__) <= set(dir(tidegate))
    assert not hasattr(tidegate, "Scheduler")


def test_a_failure_is_reported_and_not_raised(api, project):
    project.create_file(f"fail-a-{DAY}")
    report = api.rerun("b", start="2026-03-02", end=DAY, upstream=True)
    assert (report.ok, report.failed, report.blocked, report.exit_code) == (2, 1, 1, 1)
    assert [(cause.cause, cause.job) for cause in report.causes] == [("failed", "a")]
    assert api.why("b", DAY).state == "waiting"

    (project.directory / f"fail-a-{DAY}").unlink()
    assert api.resume("a").exit_code == 0
    assert [row.state for row in api.status("b")] == ["ok", "ok"]


def test_dates_and_datetimes_are_times(api):
    api.mark("ok", "a", start=date(2026, 3, 1), end=datetime(2026, 3, 2, 12, tzinfo=UTC))
    api.run("a", date(2026, 3, 3))
    assert [row.instance for row in api.status("a", start=date(2026, 3, 2))] == ["20260302", DAY]


@pytest.mark.parametrize(
    "call",
    [
        lambda api: api.run("nope"),
        lambda api: api.rerun([]),
        lambda api: api.rerun("a", DAY, start=DAY),
        lambda api: api.rerun("a", max_parallel=0),
        lambda api: api.mark("fine", "a"),
        lambda api: api.status("a", start="soon"),
        lambda api: api.audit(limit=-1),
        lambda api: api.audit(offset=2**63),
    ],
)
def test_bad_input_raises_and_changes_nothing(api, call):
    with pytest.raises(tidegate.InputError):
        call(api)
    assert api.status() == []


def test_one_object_serves_several_threads(api):
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda day: api.run("a", f"2026030{day}"), range(1, 5)))
    assert [report.ok for report in reports] == [1] * 4


def test_it_sees_edits_and_other_processes(api, project):
    assert api.status() == []
    project.write({"c": {"period": "day", "run": "echo hello"}})
    assert project.spawn_command("run", "c", DAY).wait() == 0
    assert b"".join(output.data for output in api.logs("c", DAY)) == b"hello\n"


def test_a_script_beside_modules_named_like_tidegates_own(project):
    for name in ("scheduler", "signals", "dependency", "config"):
        (project.directory / f"{name}.py").write_text(f"NAME = 'my {name}'\n")
    (project.directory / "steps.py").write_text(
        "import sys, signals, tidegate\n"
        "def work(ctx: tidegate.Context):\n"
        "    assert all(hasattr(ctx, name) for name in tidegate.Context.__annotations__)\n"
        "    assert 'sqlalchemy' not in sys.modules\n"
        "    print(signals.NAME, ctx.instance)\n"
    )
    (project.directory / "script.py").write_text(
        "import scheduler, tidegate\n"
        "with tidegate.Tidegate() as project:\n"
        f"    report = project.run('a', '{DAY}')\n"
        f"    print(scheduler.NAME, report.ok, next(project.logs('a', '{DAY}')).data.decode(), end='')\n"
    )
    project.write({"a": {"period": "day", "call": "steps:work"}})
    completed = subprocess.run(
        [sys.executable, "-Xdev", "script.py"], cwd=project.directory, capture_output=True, text=True
    )
    assert (completed.stdout, completed.stderr) == (f"my scheduler 1 my signals {DAY}\n", "")


FREEZE_TIME_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["celery", "kombu", "redis", "psycopg", "apprise"]))
import tidegate, tidegate.scheduler.cli.main
from freezegun import freeze_time

# freezegun reads every name of every module, which resolves the lazy imports, and so brings more modules.
loaded = 0
while loaded < len(sys.modules):
    loaded = len(sys.modules)
    with freeze_time("2020-03-01"):
        pass
for name, module in list(sys.modules.items()):
    if name.startswith("tidegate"):
        [getattr(module, attribute) for attribute in dir(module)]

assert "pendulum" not in sys.modules
with tidegate.Tidegate() as project:
    print(project.run("a", "20260301").ok, next(project.logs("a", "20260301")).data.decode(), end="")
"""


@pytest.mark.sqlite_only
def test_a_users_tests_can_freeze_time_without_the_extras(project):
    project.write({"a": {"period": "day", "env": {"AT": "{{ window.start.day }}"}, "run": "echo $AT"}})
    completed = subprocess.run(
        [sys.executable, "-c", FREEZE_TIME_SCRIPT], cwd=project.directory, capture_output=True, text=True
    )
    assert (completed.stdout, completed.stderr) == ("1 28\n", "")
