"""Factories of jobs, random projects and random edits."""

from pathlib import Path

from msgspec.structs import replace

from tidegate.dependency.rule import DependencyRule, WaitTimeout
from tidegate.dependency.rule_syntax import parse_over
from tidegate.scheduler.model.definitions import (
    Definitions,
    ExternalCondition,
    JobDefinition,
    NotificationTarget,
    Settings,
    SourceLocation,
    StepDefinition,
)
from tidegate.signals.schedule.validation import make_schedule

CRONS = ["5 * * * *", "5 * * * *", "0 */2 * * *", "30 */6 * * *", "0 2 * * *", "30 1 * * *", "0,30 * * * *"]
ZONES = ["UTC", "America/New_York", "America/New_York", "Asia/Kathmandu"]
OVERS = ["previous", "latest", "-2h..-1h", "-1h"]
START = 1_793_484_000  # eight hours before New York's clocks go back in 2026


def generate_random_schedule(rng):
    return make_schedule(rng.choice(CRONS), None, rng.choice(ZONES))


def generate_random_conditions(rng):
    conditions = ["false", "{{ window.start.hour is even }}", "{{ steps.a.outputs.digest == 'usual' }}"]
    return {
        "allow_failure": rng.random() < 0.25,
        "when": rng.choice(["success", "success", "failure", "always"]),
        "condition": rng.choice(conditions) if rng.random() < 0.25 else None,
        "max_retry_delay": rng.choice([None, 30.0]),
    }


def generate_random_steps(rng):
    names = "abc"[: rng.choice([0, 1, 1, 1, 2, 3])]
    has_conditions = rng.random() < 0.4
    return tuple(
        StepDefinition(
            name,
            run=f"version {rng.randrange(2)}",
            after=tuple(predecessor for predecessor in names[:index] if rng.random() < 0.6),
            retries=rng.choice([0, 0, 1, 2]),
            retry_delay=rng.choice([0.0, 0.0, 90.0]),
            pool=rng.choice([None, None, "pool"]),
            **generate_random_conditions(rng) if has_conditions else {},
        )
        for index, name in enumerate(names)
    )


def generate_random_wait_timeout(rng):
    return WaitTimeout(rng.choice([60.0, 5000.0]), rng.choice(["fail", "run"])) if rng.random() < 0.2 else None


def generate_random_rules(rng, name, earlier_names):
    rules = [
        DependencyRule(
            upstream,
            over=parse_over(rng.choice(OVERS)) if rng.random() < 0.3 else None,
            need=rng.choice([1, 2]) if rng.random() < 0.15 else None,
            cutoff=generate_random_wait_timeout(rng),
        )
        for upstream in earlier_names
        if rng.random() < 0.5
    ]
    if rng.random() < 0.25:
        rules.append(DependencyRule(name, over="previous"))
    return tuple(rules)


def generate_random_job(rng, name, earlier_names):
    return JobDefinition(
        name,
        generate_random_schedule(rng),
        generate_random_steps(rng),
        generate_random_rules(rng, name, earlier_names),
        waits=(ExternalCondition(file="ready", poll=600.0, cutoff=generate_random_wait_timeout(rng)),)
        if rng.random() < 0.1
        else (),
        catchup=rng.choice(["all", "all", "latest", "none"]),
        parallel=rng.choice([1, 2, None]),
        step_parallelism=rng.choice([1, 2]),
        priority=rng.choice([0, 0, 0, 3]),
        tenant=rng.choice([None, None, "tenant"]),
        deadline=rng.choice([None, 1800.0]),
        batch=rng.choice([None, None, None, 3, "day", "all"]),
        on_failure=rng.choice(["stop", "stop", "stop", "continue"]),
    )


def generate_random_project(rng):
    names = [f"j{number}" for number in range(rng.randint(1, 4))]
    jobs = {name: generate_random_job(rng, name, names[:index]) for index, name in enumerate(names)}
    settings = Settings(
        rng.randint(1, 4), pools={"pool": 1}, tenants={"tenant": 0.5}, notify=(NotificationTarget("page"),)
    )
    return build_definitions(jobs, settings)


def build_definitions(jobs, settings):
    locations = {name: SourceLocation("tidegate.yaml", 1) for name in jobs}
    return Definitions(Path("tidegate.yaml"), settings, jobs, locations, frozenset(), [], ())


def generate_random_edit(rng, current, initial):
    jobs = dict(current.jobs)
    name = rng.choice(list(initial.jobs))
    if name not in jobs:
        jobs[name] = initial.jobs[name]
    elif rng.random() < 0.2 and len(jobs) > 1:
        del jobs[name]
    elif rng.random() < 0.5:
        jobs[name] = replace(jobs[name], schedule=generate_random_schedule(rng))
    else:
        jobs[name] = replace(jobs[name], steps=generate_random_steps(rng), priority=rng.choice([0, 3]))
        if rng.random() < 0.3:
            jobs[name] = replace(jobs[name], batch=rng.choice([None, 2, "all"]))
    return build_definitions(jobs, current.settings)


def rename_job(jobs, old_name, new_name, declared=True):
    """Return `jobs` with the job and all rules that name it renamed. With `declared`, it gets `renamed_from`."""
    renamed = {}
    for job in jobs.values():
        rules = tuple(replace(rule, job=new_name) if rule.job == old_name else rule for rule in job.upstreams)
        if job.name == old_name:
            job = replace(job, name=new_name, renamed_from=old_name if declared else None)
        renamed[job.name] = replace(job, upstreams=rules)
    return renamed


def build_job(name, *upstreams, cron="0 * * * *", **fields):
    """Return a one-step UTC job. Each of `upstreams` is a job name or a `DependencyRule`."""
    rules = tuple(DependencyRule(upstream) if isinstance(upstream, str) else upstream for upstream in upstreams)
    return JobDefinition(
        name,
        make_schedule(cron, None, "UTC"),
        **{"steps": (StepDefinition("main", run=name),), "upstreams": rules} | fields,
    )
