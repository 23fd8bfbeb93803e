"""Failures of workers, the broker and the database."""

import signal
import socket
from contextlib import closing

import pytest

from tests.executors.celery.cluster import BLOCKING_WORKER_STEP, DAY, build_daily_job
from tests.executors.local.project import is_running
from tests.polling import wait_until
from tidegate.scheduler.executors.celery.lease_monitor import LeaseMonitor
from tidegate.scheduler.executors.factory import open_router
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec
from tidegate.scheduler.model.changes import ChangeSet
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.store import LeadershipLost, WorkerRecord
from tidegate.scheduler.store.tables import attempts, deliveries, workers

# Ignores TERM, and creates the file `overlap` if an earlier attempt still holds its lock.
TERM_IGNORING_STEP = f"trap '' TERM; exec 9> lock-$TG_INSTANCE; flock -n 9 || touch overlap; {BLOCKING_WORKER_STEP}"


def test_steps_of_a_killed_or_frozen_worker_exit_before_their_retry(on_postgres, cluster, project):
    project.write({"job": build_daily_job(TERM_IGNORING_STEP, retries=1, kill_after="10m")})
    killed, frozen = cluster.start_workers("killed", "frozen", options=["--concurrency", 1, "--lease", "4s"])
    rerun = project.spawn_command("rerun", "job", "--from", "20260301", "--to", "20260302")
    cluster.wait_for_starts(2)
    cluster.start_worker(name="spare")
    killed.kill()
    frozen.send_signal(signal.SIGSTOP)
    assert [(attempt, worker) for _, attempt, _, worker in cluster.wait_for_starts(4)[2:]] == [(2, "spare")] * 2
    assert not (project.directory / "overlap").exists()

    frozen.send_signal(signal.SIGCONT)
    wait_until(lambda: len(cluster.read_rows(workers)) == 2)
    project.create_file("go")
    assert rerun.wait(30) == 0
    assert len(project.read_start_log()) == 4


def test_a_restarted_worker_adopts_its_steps_and_their_logs(cluster, project):
    project.write({"job": build_daily_job(f"echo before; {BLOCKING_WORKER_STEP}; echo after")})
    worker = cluster.start_worker()
    run = project.spawn_command("run", "job", DAY)
    cluster.wait_for_starts(1)
    wait_until(lambda: "before" in project.run("logs", "job", DAY).stdout)
    worker.kill()
    worker.wait()
    project.create_file("go")
    cluster.start_worker()
    assert run.wait(30) == 0
    assert len(project.read_start_log()) == 1
    assert project.run("logs", "job", DAY).stdout.endswith("before\nafter\n")


def test_a_database_outage_ends_only_the_steps_whose_lease_expires(on_postgres, cluster, project, postgres_server):
    project.write(
        {
            "job": build_daily_job(BLOCKING_WORKER_STEP),
            "short_lease": build_daily_job(BLOCKING_WORKER_STEP, queue="short_lease"),
        }
    )
    project.spawn_command("serve", "--no-web")
    cluster.start_worker("--lease", "2m")
    cluster.start_worker("--lease", "4s", "--queue", "short_lease", name="short_lease")
    project.run("rerun", "job", "short_lease", DAY, "--no-wait")
    pids = {worker: pid for *_, pid, worker in cluster.wait_for_starts(2)}
    postgres_server.stop()
    wait_until(lambda: not is_running(pids["short_lease"]))
    assert is_running(pids["one"])
    project.create_file("go")
    postgres_server.start()
    cluster.wait_for_state("ok")
    cluster.wait_for_state("failed", "short_lease")
    assert len(project.read_start_log()) == 2
    assert not any(postgres_server.password in log.read_text() for log in project.directory.glob("process-*.log"))


def test_lost_messages_are_sent_again_and_duplicates_start_nothing(cluster, project, redis_server):
    project.write({"job": build_daily_job(BLOCKING_WORKER_STEP), "gate": {"period": "day", "steps": []}})
    redis_server.stop()
    service = project.start_service()
    project.run("run", "job", DAY, "--no-wait")
    wait_until(lambda: "cannot use the broker" in service.log.read_text())
    project.run("run", "gate", DAY)
    redis_server.start()
    wait_until(cluster.read_messages)
    redis_server.restart(crash=True)
    message = wait_until(cluster.read_messages)[0]

    cluster.redis.lpush(*cluster.redis.keys("tidegate.*"), *[message] * 10)
    cluster.start_workers("one", "two")
    cluster.wait_for_starts(1)
    wait_until(lambda: not cluster.read_messages())
    project.create_file("go")
    cluster.wait_for_state("ok")

    redis_server.restart(crash=True)
    project.run("run", "job", "20260302")
    assert [start[0] for start in cluster.wait_for_starts(2)] == [DAY, "20260302"]
    assert redis_server.password not in service.log.read_text()


def test_switching_the_broker_on_and_off_starts_nothing_twice(cluster, project):
    project.write(
        {
            "local": build_daily_job(BLOCKING_WORKER_STEP),
            "remote": build_daily_job(BLOCKING_WORKER_STEP),
            "unclaimed": build_daily_job(BLOCKING_WORKER_STEP, queue="nobody"),
        }
    )

    def serve_and_crash(job, is_ready, **env):
        service = project.start_service(env=env)
        project.run("run", job, DAY, "--no-wait")
        wait_until(is_ready)
        service.kill()
        service.wait()

    cluster.start_worker()
    serve_and_crash("local", lambda: len(project.read_start_log()) == 1, TIDEGATE_BROKER="", WORKER="local")
    serve_and_crash("remote", lambda: len(project.read_start_log()) == 2)
    serve_and_crash("unclaimed", cluster.read_messages)
    project.start_service(env={"TIDEGATE_BROKER": "", "WORKER": "withdrawn"})
    cluster.wait_for_starts(3)
    project.create_file("go")
    for job in ("local", "remote", "unclaimed"):
        cluster.wait_for_state("ok", job)
    assert [start[3] for start in cluster.wait_for_starts(3)] == ["local", "one", "withdrawn"]
    wait_until(lambda: not cluster.read_rows(deliveries))
    locations = {row.job_id: row.location for row in cluster.read_rows(attempts)}
    assert locations["remote"] == "workers"
    assert locations["local"] == locations["unclaimed"] == f"{socket.gethostname()}:{project.directory}/.tidegate"


@pytest.mark.parametrize("fault", [signal.SIGTERM, signal.SIGSTOP], ids=lambda number: number.name)
def test_a_standby_on_another_machine_takes_over_within_ten_seconds(
    on_postgres, cluster, project, other_machine, fault
):
    project.write({"job": build_daily_job(BLOCKING_WORKER_STEP, retries=1)})
    leader, standby = project.start_service(), other_machine.write(project.path.read_text()).start_service()
    cluster.start_worker()
    project.run("run", "job", DAY, "--no-wait")
    cluster.wait_for_starts(1)
    leader.send_signal(fault)
    wait_until(lambda: "scheduling" in standby.log.read_text(), timeout=10)
    project.create_file("go")
    cluster.wait_for_state("ok")
    assert len(project.read_start_log()) == 1


def test_without_workers_a_command_on_another_machine_does_not_affect_running_steps(
    on_postgres, project, other_machine
):
    service = project.write({"job": build_daily_job(BLOCKING_WORKER_STEP)}).start_service()
    project.run("run", "job", DAY, "--no-wait")
    wait_until(project.read_start_log)
    service.terminate()
    service.wait()
    other_machine.write(project.path.read_text()).create_file("go")
    assert "may still be running" in other_machine.run("rerun", "job", DAY, code=2).stderr
    project.create_file("go")
    project.run("serve", "--once")
    assert (project.get_states("job"), len(project.read_start_log()), other_machine.read_start_log()) == (
        {DAY: "ok"},
        1,
        [],
    )


def test_a_previous_leader_cannot_store_remote_attempts(on_postgres, cluster, project):
    project.write({"job": build_daily_job("true")})
    with project.open_api() as api, closing(api.project.get_store(create=True).create_leadership()) as leadership:
        assert leadership.acquire(lambda: None)
        store, settings, state = api.project.get_store(), api.project.get_settings(), api.project.state
        executor = open_router(store, leadership, settings, project.path, state.path, state.location)
        with closing(executor):
            executor.adopt_attempts([], is_restored=False)
            # The next leader increments the term while this one is frozen and considers its lease valid.
            with api.project.get_store().driver.open_transaction(writing=True) as connection:
                connection.exec_driver_sql("UPDATE lease SET term = term + 1")
            specs = [AttemptSpec("late", StepDefinition("main", run="true"), {}, "job/1/1-main-1.log")]
            executor.assign_locations(specs)
            with closing(store.create_writer(leadership)) as writer, pytest.raises(LeadershipLost):
                writer.commit(ChangeSet(), executor.stage_changes(specs, []))
            executor.stage_changes([], [])
            executor.start(specs)  # as for an adopted attempt, whose row is not part of an iteration's commit
            with pytest.raises(LeadershipLost):
                executor.poll(0)
    assert cluster.read_rows(deliveries) == []


def test_a_worker_whose_lease_has_ended_can_neither_renew_nor_claim(project):
    project.write({"job": build_daily_job("true")})
    with project.open_api() as api, api.project.get_store(create=True).open_autocommit_session() as session:
        session.remote_attempts.add_attempts([AttemptSpec("k", StepDefinition("main", queue="q"), {}, "")])
        deregistered, first, second = (
            session.worker_claims.register_worker(identity, identity, 30) for identity in "abc"
        )
        session.worker_claims.deregister_worker(deregistered)
        assert not session.worker_claims.renew_lease(deregistered, ["q"])
        for worker in (deregistered, first, second):
            session.worker_claims.claim_attempts(worker, ["k"])
        assert [
            len(session.worker_claims.list_claimed_attempts(worker)) for worker in (deregistered, first, second)
        ] == [
            0,
            1,
            0,
        ]


def test_a_worker_claims_nothing_in_a_store_with_an_older_claim_counter(project):
    project.write({"job": build_daily_job("true")})
    with project.open_api() as api, api.project.get_store(create=True).open_autocommit_session() as session:
        session.remote_attempts.add_attempts([AttemptSpec(key, StepDefinition("main"), {}, "") for key in "abc"])
        worker = session.worker_claims.register_worker("home", "name", 30)
        assert session.worker_claims.claim_attempts(worker, ["a", "b"], min_claim_counter=1) == []
        claims = session.worker_claims.claim_attempts(worker, ["a", "b", "unknown"], min_claim_counter=0)
        assert sorted(spec.key for spec, _ in claims) == ["a", "b"]


def test_a_stop_skips_a_row_that_a_worker_has_locked(on_postgres, project):
    project.write({"job": build_daily_job("true")})
    with project.open_api() as api, api.project.get_store(create=True).open_autocommit_session() as session:
        session.remote_attempts.add_attempts([AttemptSpec(key, StepDefinition("main"), {}, "") for key in "ab"])
        with api.project.get_store().driver.open_transaction(writing=True) as connection:
            connection.execute(deliveries.update().where(deliveries.c.key == "a").values(worker="other"))
            assert session.remote_attempts.stop_attempts(["a", "b"]) == {"b"}
        assert session.remote_attempts.stop_attempts(["a"]) == {"a"}
        assert [(result.key, result.ending) for result in session.remote_attempts.read_results()] == [("b", "stopped")]


def test_a_late_renewal_keeps_the_lease_and_a_late_result_changes_nothing(project):
    project.write({"job": build_daily_job("true")})
    with project.open_api() as api, api.project.get_store(create=True).open_autocommit_session() as session:
        session.remote_attempts.add_attempts([AttemptSpec("k", StepDefinition("main", run="true"), {}, "")])
        worker = session.worker_claims.register_worker("home", "name", 30)
        session.worker_claims.claim_attempts(worker, ["k"])
        (outdated_record,) = session.remote_attempts.list_workers()
        assert session.worker_claims.renew_lease(worker, ["default"])
        assert not session.remote_attempts.end_lease(outdated_record)

        assert session.remote_attempts.end_lease(*session.remote_attempts.list_workers())
        session.remote_attempts.mark_orphaned_lost()
        session.worker_claims.report_results(worker, [AttemptResult("k", "ok", 0)])
        assert [result.ending for result in session.remote_attempts.read_results()] == ["lost"]


def test_lease_time_counts_from_the_last_renewal_and_only_while_the_scheduler_polls():
    monitor, worker = LeaseMonitor(), WorkerRecord("id", "name", [], lease=3, beat=1)
    renewed = worker._replace(beat=2)
    polls = [(100, worker), (101, worker), (102, worker), (103, renewed), (500, renewed), (501, renewed)]
    assert [monitor.find_expired_workers([record], now) for now, record in polls] == [[]] * 6
    assert monitor.find_expired_workers([renewed], 502) == [renewed]
