"""The concurrency that steps observe under `slots`, `parallel`, pools and `--max-parallel`."""

from itertools import accumulate

import pytest
from freezegun import freeze_time

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

SIX_DAYS = ("--from", "20260301", "--to", "20260306")


def build_barrier_job(count):
    """Return a job whose step blocks until `count` attempts have started."""
    run = (
        f"echo 1 >> ledger; until [ $(wc -l < ledger) -ge {count} ]; do sleep 0.01; done; sleep 0.02; echo -1 >> ledger"
    )
    return {"period": "day", "run": run, "timeout": "20s"}


def measure_peak_concurrency(project):
    return max(accumulate(map(int, project.read_start_log())))


@pytest.mark.parametrize(
    ("keys", "flags", "expected_peak"),
    [
        ({}, [], 1),
        ({"parallel": 2}, [], 2),
        ({"parallel": True}, [], 3),
        ({"parallel": True}, ["--max-parallel", 2], 2),
    ],
)
def test_concurrency_within_one_job(project, keys, flags, expected_peak):
    project.write({"job": {**build_barrier_job(expected_peak), **keys}}, slots=3)
    project.run("rerun", "job", *SIX_DAYS, *flags)
    assert measure_peak_concurrency(project) == expected_peak


def test_a_pool_is_shared_between_jobs(project):
    job = {**build_barrier_job(2), "parallel": True, "pool": "warehouse"}
    project.write({"a": job, "b": dict(job)}, slots=6, pools={"warehouse": 2})
    project.run("rerun", "a", "b", *SIX_DAYS)
    assert measure_peak_concurrency(project) == 2


def test_a_waiting_instance_holds_no_slot_and_no_instance_permit(project):
    job = {"period": "day", "depends_on": ["feed"], "run": RECORDING_STEP}
    project.write({"feed": {"period": "day", "external": True}, "job": job}, slots=1)
    project.run("mark", "ok", "feed", "20260306")
    project.run("rerun", "job", *SIX_DAYS, code=3)
    assert project.read_start_log() == ["job 20260306 main"]


def test_a_rerun_under_serve_leaves_a_slot_for_other_work(project):
    slow = {"period": "hour", "parallel": True, "run": BLOCKING_STEP}
    project.write({"slow": slow, "other": {"period": "day", "run": RECORDING_STEP}}, slots=4)
    project.start_service()
    project.run("rerun", "slow", "--from", "2026-01-01", "--to", "2026-02-11", "--no-wait")
    wait_until(lambda: len(project.read_start_log()) == 3)
    project.run("run", "other", "20260303")
    assert project.read_start_log()[3:] == ["other 20260303 main"]


def test_a_rerun_gets_one_slot_in_four_beside_scheduled_work(project):
    step = 'echo "$TG_JOB 1" >> ledger; sleep 0.01; echo "$TG_JOB -1" >> ledger'
    busy = {"cron": "* * * * *", "parallel": True, "run": step}
    project.write({"busy": busy, "old": {"period": "day", "parallel": True, "run": step}}, slots=4)
    project.serve_once("2026-03-03 00:00")
    with freeze_time("2026-03-03 02:30", tick=True):
        project.run("rerun", "old", "--from", "20260201", "--to", "20260210", "--no-wait")
    project.serve_once("2026-03-03 02:30")
    assert max(accumulate(int(line.split()[1]) for line in project.read_start_log() if line.startswith("old"))) == 1
    assert project.read_start_log()[-1].startswith("busy")
    assert set(project.get_states("old").values()) == {"ok"}
