import weakref

import pytest
from sqlalchemy import event

from tidegate.scheduler.store.tables import executions


def test_a_snapshot_is_freed_without_the_garbage_collector(project):
    project.write({"hourly": {"period": "hour", "run": "true"}}).run("run", "hourly", "2026030301")
    with project.open_api() as api:
        with api.project.open_snapshot() as snapshot:
            cache_reference = weakref.ref(snapshot.signal_cache)
            assert snapshot.signal_cache.get_latest_boundary("hourly")
        del snapshot
        assert cache_reference() is None


@pytest.mark.both_stores
def test_a_snapshot_reuses_the_graph_and_still_sees_every_change(project):
    jobs = {"source": {"period": "day", "run": "true"}, "report": {"period": "day", "run": "true"}}
    project.write(jobs)
    with project.open_api() as api:
        api.unpause("source")
        with api.project.open_snapshot() as first:
            assert not first.graph.get_upstream_edges("report")
            assert not first.selector_index.find_jobs("tag:daily")

        api.pause("source")
        with api.project.open_snapshot() as paused:
            assert paused.graph is first.graph
            assert paused.jobs["source"].paused

        jobs["report"] |= {"depends_on": ["source"], "tags": ["daily"]}
        project.write(jobs)
        for is_stored in (False, True):
            if is_stored:
                api.unpause("source")
            with api.project.open_snapshot() as edited:
                assert [edge.upstream for edge in edited.graph.get_upstream_edges("report")] == ["source"]
                assert edited.selector_index.find_jobs("tag:daily") == ["report"]


@pytest.mark.both_stores
def test_one_instance_of_many_jobs_takes_fewer_queries_than_jobs(project):
    names = [f"job{index}" for index in range(60)]
    project.write({name: {"period": "day", "run": "true"} for name in names})
    with project.open_api() as api:
        api.mark("ok", names, start="20260301", end="20260301")
        api.mark("failed", names, start="20260303", end="20260303")
        api.mark("ok", names[::2], start="20260302", end="20260302")
        with api.project.open_snapshot() as snapshot:
            statements = []
            event.listen(snapshot.reader._connection, "before_execute", lambda _, sql, *rest: statements.append(sql))
            boundaries = [snapshot.get_timeline("job0").find_by_id(f"2026030{day}").boundary for day in (2, 3)]
            states = [[snapshot.signal_cache.get_state(name, boundary) for name in names] for boundary in boundaries]
            assert states == [["ok", None] * 30, ["failed"] * 60]
            assert not any(map(snapshot.get_owners, names))
            assert len(statements) < 40


@pytest.mark.both_stores
def test_each_median_duration_is_of_the_latest_20_successes_of_its_own_job(project):
    project.write({name: {"period": "day", "run": "true"} for name in ("long", "short", "unused")})
    durations = {"long": [1000.0] * 30 + [index + 0.25 for index in range(20)], "short": [3.0, 0.00001, 2.0]}
    constants = {"number": 0, "instance_id": "", "priority": "", "requested_at": 0, "displaced_schedule": False}
    rows = [
        constants | {"job_id": job, "boundary": index, "state": "ok", "started_at": 0, "ended_at": seconds}
        for job, values in durations.items()
        for index, seconds in enumerate(values)
    ]
    with project.open_api() as api:
        api.unpause("long")
        with api.project.get_store().driver.open_transaction(writing=True) as connection:
            connection.execute(executions.insert(), rows)
        with api.project.open_snapshot() as snapshot:
            assert snapshot.reader.read_median_durations(snapshot.jobs) == {"long": 10.25, "short": 2.0}
