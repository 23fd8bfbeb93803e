"""Project shapes that stress different components. In each, the daily job `report` depends on the job `source`."""

from datetime import timedelta
from importlib.resources import read_text
from typing import NamedTuple

from benchmarks.projects import DAILY, END, HOURLY, MINUTELY, NOOP_CALL, build_step_chain

_LOG_LINES_PER_ATTEMPT = 100


class Shape(NamedTuple):
    jobs: dict
    days: int  # of `report`, up to END
    attempt_count: int  # about how many attempts those days take


def build_dependent_job(*upstreams, schedule=DAILY):
    return schedule | NOOP_CALL | {"depends_on": list(upstreams)}


def generate_job_names(count):
    return ["source", *(f"job{n}" for n in range(1, count))]


def build_fan_in(count):
    return Shape(
        dict.fromkeys(generate_job_names(count), HOURLY | NOOP_CALL)
        | {"report": build_dependent_job(*generate_job_names(count))},
        1,
        24 * count,
    )


def build_deep_jobs(count):
    chain = [*generate_job_names(count), "report"]
    return Shape({name: build_dependent_job(*chain[n - 1 : n]) for n, name in enumerate(chain)}, 1, count)


def build_deep_steps(count):
    report = build_step_chain(count)["chain"] | {"depends_on": ["source"]}
    return Shape({"source": DAILY | NOOP_CALL, "report": report}, 1, count)


def build_zones(count):
    """Return jobs in `count` time zones, over the autumn's DST transitions."""
    zone_names = sorted(zone for zone in read_text("tzdata", "zones").split() if "/" in zone)
    local = {
        f"job{n}": build_dependent_job("source") | {"timezone": zone_names[n * len(zone_names) // count]}
        for n in range(count)
    }
    return Shape(
        {"source": HOURLY | NOOP_CALL, **local, "report": build_dependent_job(*local)}, 100, 100 * (24 + count)
    )


def build_minutes(days):
    jobs = {
        "source": MINUTELY | NOOP_CALL,
        "hourly": build_dependent_job("source", schedule=HOURLY),
        "report": build_dependent_job("hourly"),
    }
    return Shape(jobs, days, days * 1465)


def build_large_logs(lines):
    """Return two jobs that print `lines` lines, one from a shell and the other from Python."""
    source = DAILY | {"run": f"seq -f %079.0f {lines}"}
    report = build_dependent_job("source") | {"call": "steps:print_lines", "env": {"LINES_TO_PRINT": str(lines)}}
    return Shape({"source": source, "report": report}, 2, 4 * lines // _LOG_LINES_PER_ATTEMPT)


def build_self_dependency(days):
    source = build_dependent_job({"job": "source", "over": "previous"}, schedule=HOURLY)
    source["start"] = (END - timedelta(days)).date()
    return Shape({"source": source, "report": build_dependent_job("source")}, days, days * 25)


# Each with its small and its large size.
SHAPES = {
    shape.__name__.removeprefix("build_"): (shape, small, large)
    for shape, small, large in (
        (build_fan_in, 5, 500),
        (build_deep_jobs, 20, 2000),
        (build_deep_steps, 50, 5000),
        (build_zones, 2, 200),
        (build_minutes, 1, 30),
        (build_large_logs, 5000, 500_000),
        (build_self_dependency, 7, 365),
    )
}
