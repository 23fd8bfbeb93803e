"""Valid files, and the alternative forms that the loader accepts."""

import json
import os

import msgspec
import pytest
import yaml

from tests.loader.projects import NOW, ROOT, get_only_error, load_project, load_valid_project
from tidegate.dependency.rule import LAST_DAY, DependencyRule, Offset, OffsetRange, WaitTimeout
from tidegate.scheduler.model.definitions import (
    ExternalCondition,
    JobDefinition,
    NotificationTarget,
    Settings,
    SourceLocation,
    StepDefinition,
)
from tidegate.signals.schedule.instance import Schedule

CASES = ROOT / "tests" / "cases"
FULL_FILE = """\
timezone: America/New_York
slots: 3
database: postgres://me@db/tidegate
broker: redis://cache
defaults: {retries: 1, env: {A: default, B: default, C: default}}
pools: {warehouse: 2}
tenants: {growth: {share: 0.5}, ads: 25%}
notify: [{command: ./page.sh}, "slack://${TOKEN}"]
retention: 90d
quantum: 5s
jobs:
  ingest: {cron: "5 * * * *", parallel: true, run: ./ingest.sh}
  report:
    description: Données du jour
    cron: "0 2 * * *"
    start: 2026-01-01
    end: 2026-12-31
    catchup: latest
    grace: 1m
    priority: -5
    tenant: growth
    deadline: 4h
    parallel: 3
    step_parallelism: 2
    duration: 20m
    notify: {url: "json://hook"}
    depends_on:
      - ingest
      - {job: report, over: previous}
      - {job: ingest, over: -6d..0d, hours: [9..10], days: [last], weekdays: [mon..tue], need: any, max_wait: 6h}
      - {file: "in/{{ instance }}", poll: 5s, max_wait: 1m, then: run}
      - {command: [./ready, now]}
    env: {B: job, C: job}
    timeout: 1h
    steps:
      - {name: render, call: "reports.daily:render", after: [extract], python: venv/python, timeout: null}
      - {name: extract, run: x, retries: 0, retry_delay: 30s, retry_backoff: 1.5, pool: warehouse, env: {C: step},
         kill_after: 1s, cwd: sub, shell: bash, queue: big, log_limit: 2MiB}
  feed: {period: day, external: true, timezone: UTC}
"""


@pytest.fixture(autouse=True)
def no_overrides(monkeypatch):
    monkeypatch.delenv("TIDEGATE_DATABASE", raising=False)
    monkeypatch.delenv("TIDEGATE_BROKER", raising=False)


def test_every_key_reaches_the_definitions(tmp_path):
    definitions = load_valid_project(tmp_path, FULL_FILE)
    assert definitions.settings == Settings(
        slots=3,
        timezone="America/New_York",
        database="postgresql://me@db/tidegate",
        broker="redis://cache",
        pools={"warehouse": 2},
        tenants={"growth": 0.5, "ads": 0.25},
        notify=(NotificationTarget(command="./page.sh"), NotificationTarget(url="slack://${TOKEN}")),
        retention=90 * 86400,
        quantum=5,
    )
    env = {"A": "default", "B": "job", "C": "job"}
    extract = build_step(
        "extract", "x", retry_delay=30, retry_backoff=1.5, timeout=3600, kill_after=1, pool="warehouse",
        env=env | {"C": "step"}, cwd="sub", shell="bash", queue="big", log_limit=2 * 2**20,
    )  # fmt: skip
    render = build_step(
        "render", call="reports.daily:render", after=("extract",), retries=1, env=env, python="venv/python"
    )
    week = OffsetRange(Offset(-6, "d"), Offset(0, "d"))
    assert definitions.jobs["report"] == JobDefinition(
        "report",
        Schedule("0 2 * * *", "day", "America/New_York"),
        steps=(extract, render),
        upstreams=(
            DependencyRule("ingest"),
            DependencyRule("report", "previous"),
            DependencyRule("ingest", week, (9, 10), (LAST_DAY,), (0, 1), 1, WaitTimeout(6 * 3600)),
        ),
        waits=(
            ExternalCondition("in/{{ instance }}", None, 5, WaitTimeout(60, "run")),
            ExternalCondition(command=("./ready", "now")),
        ),
        start=1767243600,
        end=1767243600 + 365 * 86400 - 1,
        catchup="latest",
        grace=60,
        parallel=3,
        step_parallelism=2,
        priority=-5,
        tenant="growth",
        deadline=4 * 3600,
        duration=1200,
        notify=(NotificationTarget(url="json://hook"),),
        description="Données du jour",
    )
    assert definitions.jobs["ingest"].parallel is None
    assert definitions.jobs["feed"] == JobDefinition("feed", Schedule(None, "day", "UTC"), external=True)
    assert definitions.locations["report"] == SourceLocation("tidegate.yaml", 13)


def test_jobs_are_equal_across_loads_and_storage(tmp_path):
    jobs = load_valid_project(tmp_path, FULL_FILE).jobs
    assert load_project(tmp_path, FULL_FILE, now=NOW + 400 * 86400).jobs == jobs
    assert msgspec.json.decode(msgspec.json.encode(jobs), type=dict[str, JobDefinition]) == jobs


@pytest.mark.parametrize(
    "encoded",
    [
        FULL_FILE.replace("\n", "\r\n").encode(),
        FULL_FILE.encode("utf-8-sig"),
        FULL_FILE.encode("utf-16"),
        ("\ufeff" + FULL_FILE).encode("utf-16-be"),
        f"# a comment\n---\n{FULL_FILE}...\n".encode(),
    ],
    ids=["crlf", "bom", "utf-16", "utf-16-be", "markers"],
)
def test_encodings_line_endings_and_document_markers_are_equivalent(tmp_path, encoded):
    assert load_valid_project(tmp_path, encoded).jobs == load_valid_project(tmp_path, FULL_FILE).jobs


@pytest.mark.parametrize(
    ("variant", "canonical"),
    [
        ("timezone: europe/LONDON", "timezone: Europe/London"),
        ("Catchup: NONE", "catchup: none"),
        ("parallel: Yes", "parallel: true"),
        ("parallel: off", "parallel: 1"),
        ("retries: '010'", "retries: 10"),
        ("retries: 010", "retries: 10"),
        ("timeout: 1h30m", "timeout: 90m"),
        ("timeout: 2 Hours", "timeout: 2h"),
        ("start: 20260303", "start: 2026-03-03"),
        ("start: 2026/03/03", "start: 2026-03-03"),
        ("depends_on: up", "depends_on: [{job: up}]"),
        ("depends_on: {job: up, weekdays: Friday, need: ANY}", "depends_on: [{job: up, weekdays: [fri], need: 1}]"),
        ("log_limit: 1.5 mb", "log_limit: 1500KB"),
        ("depends_on: , timeout: ~", "retries: 0"),
        ("env: {A: 0300, B: no, C: 13:00, D: null, E: }", "env: {A: '0300', B: 'no', C: '13:00', D: 'null', E: ''}"),
    ],
)
def test_alternative_spellings_equal_the_canonical_form(tmp_path, variant, canonical):
    def load_job(keys):
        return load_valid_project(
            tmp_path, f"jobs:\n up: {{period: day, run: x}}\n a: {{period: day, run: x, {keys}}}"
        ).jobs["a"]

    assert load_job(variant) == load_job(canonical)


def test_commands_and_names_keep_their_text(tmp_path):
    jobs = load_valid_project(
        tmp_path,
        """
        defaults: {period: day}
        jobs:
          007: {run: true}
          no: {run: [chmod, 0300, no, 1.10, "", null], depends_on: 007}
          cafe\u0301: {run: x}
          日報: {steps: {name: می\u200cرود, run: x}, depends_on: caf\u00e9}
        """,
    ).jobs
    assert list(jobs) == ["007", "no", "caf\u00e9", "日報"]
    assert jobs["007"].steps == (build_step("main", "true"),)
    assert jobs["no"].steps[0].run == ("chmod", "0300", "no", "1.10", "", "null")


def test_explicit_keys_override_merged_keys_and_earlier_merges_override_later(tmp_path):
    jobs = load_valid_project(
        tmp_path,
        """
        x-base: &base {period: day, run: base, retries: 1, priority: 1}
        x-more: &more {<<: *base, retries: 2}
        jobs:
          a: &a {run: own, <<: [*more, {retries: 3, grace: 1s}]}
          b: *a
        """,
    ).jobs
    assert (jobs["b"].steps, jobs["b"].priority, jobs["b"].grace) == ((build_step("main", "own", retries=2),), 1, 1)


def test_a_jobs_action_overrides_the_default_action(tmp_path):
    jobs = load_valid_project(
        tmp_path,
        """
        defaults: {cron: "@daily", run: shared, retries: 2, depends_on: feed}
        jobs:
          plain: {}
          called: {call: "m:f", retries: null}
          gate: {steps: []}
          feed: {external: true, cron: null, period: hour}
        """,
    ).jobs
    assert jobs["plain"].steps == (build_step("main", "shared", retries=2),)
    assert jobs["called"].steps == (build_step("main", call="m:f"),)
    assert (jobs["gate"].steps, jobs["gate"].upstreams) == ((), (DependencyRule("feed"),))
    assert jobs["feed"] == JobDefinition("feed", Schedule(None, "hour", "UTC"), external=True)


def test_a_job_that_only_waits_is_a_gate(tmp_path):
    assert load_valid_project(tmp_path, "jobs: {a: {period: day, depends_on: {file: x}}}").jobs["a"].steps == ()


def test_default_settings(tmp_path):
    assert load_valid_project(tmp_path, "jobs:").settings == Settings(slots=max(4, os.cpu_count()))


def test_the_environment_overrides_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEGATE_DATABASE", "postgres://other/db")
    monkeypatch.setenv("TIDEGATE_BROKER", "redis://other")
    settings = load_valid_project(tmp_path, FULL_FILE).settings
    assert (settings.database, settings.broker) == ("postgresql://other/db", "redis://other")

    monkeypatch.setenv("TIDEGATE_DATABASE", "host=db password=hunter2")
    problem = str(get_only_error(load_project(tmp_path, FULL_FILE)))
    assert "$TIDEGATE_DATABASE" in problem
    assert "hunter2" not in problem


@pytest.mark.parametrize("case", json.loads((CASES / "steps.json").read_text()), ids=lambda case: case["about"])
def test_reference_cases_give_their_step_order(tmp_path, case):
    steps = [{**step, "run": "x"} for step in case["steps"]]
    definitions = load_project(tmp_path, json.dumps({"jobs": {"a": {"period": "day", "steps": steps}}}))
    if case["state"] == "cycle":
        assert "cycle: a after" in get_only_error(definitions).message
    else:
        trace = [name for name, _ in case["trace"]]
        assert [step.name for step in definitions.jobs["a"].steps][: len(trace)] == trace


@pytest.mark.parametrize("case", json.loads((CASES / "deps.json").read_text()), ids=lambda case: case["about"])
def test_reference_dependencies_load(tmp_path, case):
    jobs = load_valid_project(tmp_path, yaml.safe_dump({"defaults": {"run": "x"}, "jobs": case["jobs"]})).jobs
    assert [rule.job for rule in jobs["down"].upstreams] == ["up"]


def test_a_chain_of_5000_steps(tmp_path):
    steps = [f"{{name: s{n}, run: x, after: s{n - 1}}}" for n in range(4999, 0, -1)]
    job = load_valid_project(
        tmp_path, f"jobs: {{a: {{period: day, steps: [{', '.join(steps)}, {{name: s0, run: x}}]}}}}"
    ).jobs["a"]
    assert [step.name for step in job.steps] == [f"s{n}" for n in range(5000)]


@pytest.mark.parametrize(
    ("defaults", "grace"), [("", 60), ("defaults: {retries: 1}", 60), ("defaults: {grace: 2m}", 120)]
)
def test_grace_and_kill_after_at_the_top_are_defaults(tmp_path, defaults, grace):
    jobs = "jobs: {a: {period: day, run: x}, b: {period: day, run: x, grace: 5s, kill_after: 3s}}"
    loaded_jobs = load_valid_project(tmp_path, f"grace: 1m\nkill_after: 1s\n{defaults}\n{jobs}").jobs.values()
    assert [(job.grace, job.steps[0].kill_after) for job in loaded_jobs] == [(grace, 1), (5, 3)]


def build_step(*arguments, **fields):
    return StepDefinition(*arguments, **{"shell": None, "background": "wait", "verbatim": False} | fields)
