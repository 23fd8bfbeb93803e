"""Staleness through edits, against a brute-force model that knows only the order in which instances ran."""

import random
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from tests.engine.events.edits import Edit
from tests.engine.events.requests import Submit
from tests.engine.events.runtime import EndProcess, Restart
from tests.engine.job_factories import START, build_job, rename_job
from tidegate.dependency.rule import DependencyRule
from tidegate.dependency.rule_syntax import parse_over
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.model.records import RequestSpec
from tidegate.scheduler.project.selection import Selection
from tidegate.scheduler.store import Store
from tidegate.signals.schedule.instance import InstanceRange

HOUR = 3600
BOUNDARIES = [START - hours * HOUR for hours in range(1, 5)]
# The offsets in hours that each value of `over` selects between two hourly jobs.
OFFSETS = {None: [0], "previous": [-1], "-2h..-1h": [-2, -1], "-1h..0h": [-1, 0], "1h": [1]}


class StalenessModel:
    def __init__(self):
        self.dependencies = {name: {} for name in "abcd"}  # `over` by job and upstream
        self.names = {name: name for name in self.dependencies}  # the current name of each
        self.removed = None
        self.run_times = {}
        self.time = 0

    def record_runs(self, keys):
        self.time += 1
        self.run_times |= dict.fromkeys(keys, self.time)

    def find_stale_instances(self):
        def is_stale(job, boundary):
            keys = [
                (name, boundary + hours * HOUR)
                for name, over in self.dependencies[job].items()
                for hours in OFFSETS[over]
            ]
            ran = [key for key in keys if key in self.run_times]
            return any(self.run_times[key] > self.run_times[job, boundary] or is_stale(*key) for key in ran)

        return {(self.names[job], boundary) for job, boundary in self.run_times if is_stale(job, boundary)}

    def build_jobs(self):
        jobs = {}
        for job, name in self.names.items():
            rules = [
                DependencyRule(self.names[other], over and parse_over(over))
                for other, over in self.dependencies[job].items()
            ]
            if job != self.removed:
                jobs[name] = build_job(name, *rules, renamed_from=name[:-1] or None)
        return jobs

    def edit_randomly(self, rng):
        job = rng.choice([name for name in self.dependencies if name != self.removed])
        upstream = rng.choice([name for name in self.dependencies if name <= job])
        match rng.choice(["set", "set", "set", "unset", "unset", "rename", "remove"]):
            case "set":
                self.dependencies[job][upstream] = rng.choice(
                    ["previous", "-2h..-1h"] if upstream == job else list(OFFSETS)
                )
            case "unset":
                self.dependencies[job].pop(upstream, None)
            case "rename":
                self.names[job] += "r"
            case "remove":
                self.removed = None if self.removed else "d"


def get_stale_instances(harness):
    return {(job, boundary) for job, boundaries in harness.open_snapshot().stale.items() for boundary in boundaries}


@pytest.mark.parametrize("seed", range(12))
def test_staleness_matches_the_model_through_random_edits(create_harness, seed):
    rng, model = random.Random(seed), StalenessModel()
    harness = create_harness(*model.build_jobs().values())
    harness.invariants = Mock()  # its checks read executions, which this test prunes
    harness.digest_choices = [None]  # in this model, every run changes its result
    harness.run_events([])
    for _ in range(80):
        keys = rng.sample(
            [(job, boundary) for job in model.dependencies if job != model.removed for boundary in BOUNDARIES], 3
        )
        spans = tuple(sorted(InstanceRange(model.names[job], boundary, boundary) for job, boundary in keys))
        match rng.choice(["edit", "edit", "edit", "rerun", "rerun", "rerun", "mark", "prune", "restart"]):
            case "edit":
                model.edit_randomly(rng)
                Edit(model.build_jobs()).apply(harness)
                assert get_stale_instances(harness) == model.find_stale_instances(), "before the edit is loaded"
            case "rerun":
                job, boundary = keys[0]
                harness.submit_request(
                    RequestSpec(
                        "rerun", "test", (InstanceRange(model.names[job], boundary, boundary),), ignore_deps=True
                    )
                )
                model.record_runs(keys[:1])
            case "mark":
                harness.submit_request(RequestSpec("mark ok", "test", spans))
                model.record_runs(keys)
            case "prune":
                with Store(harness.store.database).open_write_transaction() as session:
                    while keys := session.retention.list_old_executions(harness.now + 1):
                        session.retention.delete_executions(keys)
            case "restart":
                harness.restart_engine()
        harness.run_events([])
        assert get_stale_instances(harness) == model.find_stale_instances()


def test_resume_keeps_the_start_of_the_steps_that_it_skips(create_harness):
    steps = (StepDefinition("first", run="first"), StepDefinition("second", run="second", after=("first",)))
    source, report = build_job("source"), build_job("report", steps=steps)
    hour = Selection("2026103121")
    harness = create_harness(source, report)
    harness.run_events(
        [
            Submit("run", "report", hour),
            EndProcess("report-2026103121-1.1"),
            EndProcess("report-2026103121-1.2", "failed"),
            Submit("mark ok", "source", hour),
            Submit("resume", "report", hour),
        ]
    )
    harness.run_events(
        [Restart(), Edit({"source": source, "report": replace(report, upstreams=(DependencyRule("source"),))})]
    )
    assert get_stale_instances(harness) == {("report", START - HOUR)}


def test_rename_that_drops_a_dependency_clears_the_dependant(create_harness):
    jobs = {"source": build_job("source"), "report": build_job("report", "source")}
    hour = Selection("2026103121")
    harness = create_harness(*jobs.values())
    harness.run_events([Submit("mark ok", "report", hour), Submit("mark ok", "source", hour)])
    assert get_stale_instances(harness) == {("report", START - HOUR)}

    harness.run_events([Edit(rename_job(jobs, "source", "feed") | {"report": build_job("report")})])
    assert get_stale_instances(harness) == set()
