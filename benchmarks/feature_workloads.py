"""The projects of `feature_width`, each with the operations that it times, in order."""

import json
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from benchmarks.projects import END, select_last_periods
from benchmarks.real_project import convert_graph

_SECRET_VALUE = "benchmark-secret-0123456789"
_ALL_JOBS = {"all": True}
_LAST_INSTANCE = f"{END:%Y%m%d}"
_LAST_DAY = {"start": str(END.date()), "end": str(END.date())}
_FIRST_DATE = str(END.date() - timedelta(31))
_TRUE_STEP = {"run": ["true"]}
_DAILY = {"cron": "0 0 * * *", "parallel": True}


class Operation(NamedTuple):
    label: str  # begins with the name of the Python API's method
    arguments: dict = {}  # noqa: RUF012
    options: dict = {}  # noqa: RUF012
    expected_attempt_count: int | None = None  # of the attempts that the operation adds to the store
    fails: bool = False  # its steps are meant to fail


class Workload(NamedTuple):
    document: dict  # the jobs file
    operations: list[Operation]
    files: dict[str, str] = {}  # noqa: RUF012


def list_query_operations(selector):
    """Return the read-only operations over the jobs that `selector` matches."""
    jobs = {"jobs": selector}
    return [
        Operation("status", jobs, _LAST_DAY),
        Operation("history", jobs, _LAST_DAY),
        Operation("summarize_history", jobs, _LAST_DAY),
        Operation("search_logs", jobs | {"grep": "no such text"}, _LAST_DAY),
        Operation("diff"),
    ]


def list_selector_operations(selector, rerun_options, expected_attempt_count=None):
    """Return the operations for a project with many jobs, of which `selector` matches a part."""
    return [
        Operation("check"),
        Operation("jobs"),
        Operation("jobs with a selector", {"jobs": selector}),
        Operation("rerun --all --dry-run", {}, _ALL_JOBS | rerun_options | {"dry_run": True}, 0),
        Operation("rerun --all", {}, _ALL_JOBS | rerun_options, expected_attempt_count),
        *list_query_operations("*"),
        Operation("why", {"jobs": selector, "instance": _LAST_INSTANCE}),
        Operation("repair --dry-run", {}, {"dry_run": True}, 0),
        Operation("pause --all", {}, _ALL_JOBS),
        Operation("unpause --all", {}, _ALL_JOBS),
    ]


def build_real_project(dag_count, graph_path):
    """Return `dag_count` DAGs of the graph in `graph_path`, which is repeated under new names as often as needed.

    The re-run ignores dependencies, since the upstream instances of earlier days have never run.
    """
    dags = json.loads(Path(graph_path).read_text())
    copies = [_rename_dag(dag, f"_{copy_index}") for copy_index in range(-(-dag_count // len(dags))) for dag in dags][
        :dag_count
    ]
    dag_names = {dag["dag"] for dag in copies}
    for task in (task for dag in copies for task in dag["tasks"]):
        task["sensors"] = [sensor for sensor in task["sensors"] if sensor["dag"] in dag_names]
    selector = f"owner:{copies[0]['owner']}"
    return Workload(convert_graph(copies), list_selector_operations(selector, _LAST_DAY | {"ignore_deps": True}))


def _rename_dag(dag, suffix):
    tasks = [
        task | {"sensors": [sensor | {"dag": sensor["dag"] + suffix} for sensor in task.get("sensors", ())]}
        for task in dag["tasks"]
    ]
    return dag | {"dag": dag["dag"] + suffix, "tasks": tasks, "start": dag.get("start") and _FIRST_DATE}


def build_matrix(value_count):
    """Return a matrix job with a parameter, and one job that depends on all of its values."""
    matrix = {"tenant": [f"t{index}" for index in range(value_count)]}
    jobs = {
        "ingest": _DAILY | _TRUE_STEP | {"matrix": matrix, "params": {"mode": "delta"}},
        "report": _DAILY | _TRUE_STEP | {"depends_on": ["ingest"]},
    }
    rerun_options = _LAST_DAY | {"params": {"mode": "full"}}
    return Workload({"jobs": jobs}, list_selector_operations("ingest", rerun_options, value_count + 1))


def build_batch(minute_count):
    jobs = {"bulk": {"period": "minute", "batch": True, "call": "steps:set_digests"}}
    bulk, time_range = {"jobs": "bulk"}, select_last_periods(minute_count, "minutes")
    run_count = -(-minute_count // 10_000)  # a run has at most 10,000 members
    operations = [
        Operation("rerun --dry-run", bulk, time_range | {"dry_run": True}, 0),
        Operation("rerun", bulk, time_range, run_count),
        Operation("show", {"job": "bulk", "instance": f"{END:%Y%m%d%H%M}"}),
        Operation("search_logs", bulk | {"grep": "no such text"}, time_range),
        Operation("summarize_history", bulk, select_last_periods(min(minute_count, 100_000), "minutes")),
        Operation("diff"),
        Operation("repair --dry-run", {}, {"dry_run": True}, 0),
    ]
    return Workload({"jobs": jobs}, operations)


def build_early_stop(day_count):
    """Return an hourly running total, so that one changed hour makes every later hour stale until the repair."""
    hourly = {"cron": "0 * * * *", "start": (END - timedelta(day_count)).date(), "reuse_process": True}
    jobs = {
        "source": hourly | {"call": "steps:noop", "parallel": True},
        "total": hourly | {"call": "steps:set_digest", "depends_on": ["source", {"job": "total", "over": "previous"}]},
        "report": _DAILY | _TRUE_STEP | {"depends_on": ["total"]},
    }
    report = {"jobs": "report"}
    first_hour = f"{END - timedelta(day_count, hours=-1):%Y%m%d%H}"
    operations = [
        Operation("rerun --upstream", report, select_last_periods(day_count, "days") | {"upstream": True}),
        Operation("rerun of the first hour", {"jobs": "source"}, {"start": first_hour, "end": first_hour}, 1),
        Operation("status when stale", report),
        Operation("why when stale", {"job": "report", "instance": _LAST_INSTANCE}),
        Operation("repair --dry-run", {}, {"dry_run": True}, 0),
        Operation("repair", expected_attempt_count=1),
    ]
    return Workload({"jobs": jobs}, operations)


def build_masked_logs(line_count):
    """Return a shell step and a call that each print `line_count` lines, with ten secrets. The shell prints one."""
    files = {f"secret{index}": f"{_SECRET_VALUE}-{index}" for index in range(10)}
    secrets = {name.upper(): {"file": name} for name in files}
    job = _DAILY | {"secrets": list(secrets), "env": {"LINES_TO_PRINT": str(line_count)}}
    jobs = {
        "shell": job | {"run": f'seq -f "%049.0f $SECRET0" {line_count}'},
        "python": job | {"call": "steps:print_lines"},
    }
    operations = [
        Operation("run of the shell step", {"jobs": "shell", "instance": _LAST_INSTANCE}, {}, 1),
        Operation("run of the call", {"jobs": "python", "instance": _LAST_INSTANCE}, {}, 1),
        Operation("logs", {"job": "shell", "instance": _LAST_INSTANCE}),
        Operation("search_logs", {"jobs": "*", "grep": "no such text"}, _LAST_DAY),
    ]
    return Workload({"secrets": secrets, "jobs": jobs}, operations, files)


def build_calendars(job_count):
    """Return `job_count` jobs each with a business calendar, a business day and an interval, and their dependant."""
    matrix = {"matrix": {"index": list(range(job_count))}} | _TRUE_STEP
    jobs = {
        "close": matrix | {"cron": "0 18 * * *", "calendar": "nyse"},
        "books": matrix | {"cron": "0 6 * * *", "period": "month", "calendar": "nyse", "business_day": 3},
        "poll": matrix | {"every": "90m", "start": "2020-01-01"},
        "weekly": _DAILY | _TRUE_STEP | {"depends_on": [{"job": "poll", "over": "last 7d"}, "close"]},
    }
    operations = [
        Operation("check"),
        Operation("schedule of a year", {"job": "poll.0"}, select_last_periods(365, "days")),
        Operation("deps", {"job": "weekly", "instance": _LAST_INSTANCE}),
        Operation("why", {"job": "weekly", "instance": _LAST_INSTANCE}),
        Operation("rerun --all --dry-run", {}, _ALL_JOBS | select_last_periods(90, "days") | {"dry_run": True}, 0),
        Operation("rerun", {"jobs": "close"}, select_last_periods(7, "days"), 4 * job_count),
        *list_query_operations("*"),
    ]
    return Workload({"calendars": {"nyse": {"holidays": "NYSE"}}, "jobs": jobs}, operations)


def build_from_step(day_count):
    """Return a job whose third step fails unless the file `fixed` exists, and which is resumed from the second."""
    steps = [
        {"name": "extract"} | _TRUE_STEP,
        {"name": "load", "after": ["extract"]} | _TRUE_STEP,
        {"name": "publish", "after": ["load"], "run": ["test", "-e", "fixed"]},
    ]
    jobs = {"etl": _DAILY | {"steps": steps, "params": {"mode": "delta"}}, "fix": _DAILY | {"run": ["touch", "fixed"]}}
    etl, time_range = {"jobs": "etl"}, select_last_periods(day_count, "days")
    operations = [
        Operation("rerun --param", etl, time_range | {"params": {"mode": "full"}}, 3 * day_count, fails=True),
        Operation("run of the fix", {"jobs": "fix", "instance": _LAST_INSTANCE}, {}, 1),
        Operation("resume --from-step", etl, time_range | {"from_step": "load"}, 2 * day_count),
    ]
    return Workload({"jobs": jobs}, operations)


# Each with its usual size.
WORKLOADS = {
    build.__name__.removeprefix("build_"): (build, usual_size)
    for build, usual_size in (
        (build_real_project, 217),
        (build_matrix, 1000),
        (build_batch, 50_000),
        (build_early_stop, 37),
        (build_masked_logs, 50_000),
        (build_calendars, 30),
        (build_from_step, 100),
    )
}
