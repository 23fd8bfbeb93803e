"""`renamed_from`, with logs that workers have stored."""

from tests.executors.celery.cluster import BLOCKING_WORKER_STEP, build_daily_job
from tests.polling import wait_until
from tidegate.scheduler.store.tables import log_chunks


def test_stored_logs_move_also_for_an_attempt_that_runs_across_the_rename(on_postgres, cluster, project):
    job = build_daily_job(f'echo before; [ "$TG_INSTANCE" = 20260301 ] || {{ {BLOCKING_WORKER_STEP}; }}; echo after')
    project.write({"old": job}).start_service()
    cluster.start_worker()
    project.run("run", "old", "20260301")
    project.run("run", "old", "20260302", "--no-wait")
    wait_until(lambda: len(cluster.read_rows(log_chunks)) >= 2 and project.read_start_log())

    project.write({"new": job | {"renamed_from": "old"}})
    wait_until(lambda: "renamed" in project.run("audit").stdout)
    wait_until(lambda: "before" in project.run("logs", "new", "20260302").stdout)
    project.create_file("go")
    cluster.wait_for_state("ok", "new")

    assert {chunk.job_id for chunk in cluster.read_rows(log_chunks)} == {"new"}
    for instance in ("20260301", "20260302"):
        assert "before\nafter\n" in project.run("logs", "new", instance).stdout
