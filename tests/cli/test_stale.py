"""Which instances are stale, and that `repair` runs exactly those in dependency order."""

import random

import pytest
from freezegun import freeze_time

from tests.cli.job_factories import build_daily_job, generate_random_jobs
from tests.project_fixture import RECORDING_STEP

FIVE_DAYS = ["--from", "2026-03-01", "--to", "2026-03-05"]


def list_stale_instances(project):
    return sorted(f"{row['job']} {row['instance']}" for row in project.run_json("status") if row["stale"])


def run_repair(project, *arguments, code=0):
    """Run `repair`, and return the started instances in order."""
    before = len(project.read_start_log())
    project.run("repair", *arguments, code=code)
    return [line.removesuffix(" main") for line in project.read_start_log()[before:]]


@pytest.fixture
def chain(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a"), "c": build_daily_job("b")})
    project.run("rerun", "a", "b", "c", *FIVE_DAYS)
    assert list_stale_instances(project) == []
    project.run("rerun", "a", "20260303")
    return project


def test_one_rerun_day_makes_only_that_day_stale(chain):
    assert list_stale_instances(chain) == ["b 20260303", "c 20260303"]
    assert run_repair(chain, "--dry-run") == []
    assert run_repair(chain) == ["b 20260303", "c 20260303"]
    assert list_stale_instances(chain) == []
    assert run_repair(chain) == []


@pytest.mark.parametrize(("job", "repaired", "still_stale"), [("b", "b", "c"), ("c", "bc", ""), ("a", "", "bc")])
def test_repair_of_one_job_includes_only_its_stale_upstreams(chain, job, repaired, still_stale):
    assert run_repair(chain, job) == [f"{name} 20260303" for name in repaired]
    assert list_stale_instances(chain) == [f"{name} 20260303" for name in still_stale]


def test_repair_of_one_job_builds_no_history(project):
    project.write({"a": build_daily_job(), "b": build_daily_job({"job": "a", "over": "-2d..0d", "need": "any"})})
    project.run("rerun", "a", "b", "20260303")
    project.run("rerun", "a", "20260303")
    assert run_repair(project, "b") == ["b 20260303"]


@pytest.mark.both_transports
def test_a_failed_repair_is_finished_by_resume(chain):
    chain.create_file("fail-b-20260303")
    assert run_repair(chain, code=1) == ["b 20260303"]
    (chain.directory / "fail-b-20260303").unlink()
    chain.run("resume", "b")
    assert (list_stale_instances(chain), chain.get_states("c")["20260303"]) == ([], "ok")


def test_a_cancelled_repair_leaves_them_stale(chain):
    chain.run("repair", "--no-wait")
    chain.run("cancel", "b")
    chain.run("cancel", "c")
    assert list_stale_instances(chain) == ["b 20260303", "c 20260303"]


def test_pruning_does_not_change_what_is_stale(chain):
    chain.run("prune", "--before", "tomorrow")
    assert run_repair(chain) == ["b 20260303", "c 20260303"]


def test_marking_accepts_a_stale_result(chain):
    chain.run("mark", "ok", "b", "c", "--only", "stale")
    assert list_stale_instances(chain) == []


def test_a_failed_rerun_makes_nothing_stale(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a")})
    project.run("rerun", "a", "b", "20260303")
    project.create_file("fail-main")
    project.run("rerun", "a", "20260303", code=1)
    assert list_stale_instances(project) == []


def test_through_a_rolling_window_and_a_self_dependency(project):
    rolling = build_daily_job({"job": "a", "over": "-1d..0d"})
    total = build_daily_job("rolling", {"job": "total", "over": "previous"})
    project.write({"a": build_daily_job(start="2026-03-01"), "rolling": rolling, "total": total})
    project.run("rerun", "a", "rolling", "total", *FIVE_DAYS)
    project.run("rerun", "a", "20260302")
    totals = [f"total 2026030{day}" for day in (2, 3, 4, 5)]
    assert list_stale_instances(project) == ["rolling 20260302", "rolling 20260303", *totals]
    assert [label for label in run_repair(project) if label in totals] == totals


def test_a_day_in_another_zone_makes_both_days_that_it_overlaps_stale(project):
    project.write({"a": build_daily_job(timezone="Asia/Tokyo"), "b": build_daily_job("a")})
    project.run("rerun", "b", *FIVE_DAYS, "--upstream")
    project.run("rerun", "a", "20260303")
    assert list_stale_instances(project) == ["b 20260302", "b 20260303"]


def test_a_late_arrival(project):
    dependencies = {"job": "feed", "max_wait": "0.05s", "then": "run"}
    project.write({"feed": {"period": "day", "external": True}, "b": build_daily_job(dependencies)})
    project.run("run", "b", "20260303")
    assert list_stale_instances(project) == []
    project.run("mark", "ok", "feed", "20260303")
    assert run_repair(project) == ["b 20260303"]


def test_an_upstream_that_is_rerun_while_its_dependant_runs(project):
    wait = RECORDING_STEP + "; echo $$ > pid-b; until [ -e go ]; do sleep 0.02; done"
    project.write({"a": build_daily_job(), "b": build_daily_job("a", run=wait)})
    command = project.spawn_command("rerun", "a", "b", "20260303")
    project.wait_for_blocking_step()
    project.run("rerun", "a", "20260303")
    project.create_file("go")
    assert command.wait() == 0
    assert list_stale_instances(project) == ["b 20260303"]


def test_a_stale_single_run_that_is_not_yet_due_is_left_to_its_schedule(project):
    project.write({"a": build_daily_job(cron="0 0 * * *"), "b": build_daily_job("a")})
    with freeze_time("2026-03-03 01:00", tick=True):
        project.run("run", "b", "--upstream")
        project.run("rerun", "a")
        assert run_repair(project) == []
        project.run(*project.run_json("why", "b", "20260303")["causes"][0]["words"])
        assert list_stale_instances(project) == []


class StalenessModel:
    """The definition of staleness, applied by brute force to the order in which instances ran."""

    def __init__(self, api, jobs):
        all_instances = [(job, fire.instance) for job in jobs for fire in api.schedule(job, "2026-03-01", "2026-03-31")]
        self.dependencies = {
            key: [(job, instance_id) for job, ids in api.deps(*key).upstream.items() for instance_id in ids]
            for key in all_instances
        }
        self.order = []

    def compute_stale(self):
        run_indexes = {key: index for index, key in enumerate(self.order)}
        stale = set()
        while newly_stale := {
            key
            for key in run_indexes.keys() - stale
            if any(
                upstream in stale or run_indexes.get(upstream, -1) > run_indexes[key]
                for upstream in self.dependencies[key]
            )
        }:
            stale |= newly_stale
        return stale


@pytest.mark.parametrize("seed", range(8))
def test_random_projects_agree_with_the_definition(project, seed):
    rng = random.Random(seed)
    jobs = generate_random_jobs(rng)
    with project.write(jobs).open_api() as api:
        model = StalenessModel(api, jobs)

        def run_and_list_started(request):
            before = len(project.read_start_log())
            assert request().exit_code == 0
            keys = [tuple(line.split()[:2]) for line in project.read_start_log()[before:]]
            model.order += keys
            assert {(row.job, row.instance) for row in api.status() if row.stale} == model.compute_stale()
            return keys

        def rerun_random_instances():
            for key in rng.sample(sorted(model.dependencies), 3):
                if rng.random() < 0.3:
                    api.mark("ok", *key)
                    model.order.append(key)
                else:
                    run_and_list_started(lambda key=key: api.run(*key, ignore_deps=True))

        rerun_random_instances()  # before their upstreams, which then become OK late
        run_and_list_started(lambda: api.rerun(list(jobs), only="missing"))
        for _ in range(2):
            rerun_random_instances()
            expected = model.compute_stale()
            assert sorted(run_and_list_started(api.repair)) == sorted(expected)
            assert model.compute_stale() == set()
