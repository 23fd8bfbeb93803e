"""Workers in normal operation, and the validation of their settings."""

import json
import signal
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import pytest
import redis

from tests.executors.celery.cluster import BLOCKING_WORKER_STEP, DAY, Cluster, build_daily_job
from tests.executors.local.project import is_running
from tests.polling import wait_until
from tests.web.web_server import WebServer
from tidegate.scheduler.executors.celery.celery_app import TASK, Broker, build_queue_name
from tidegate.scheduler.model.attempts import AttemptSpec
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.store.tables import deliveries, log_chunks, workers

GRAPHS = {
    f"graph{len(case['steps'])}": case["steps"]
    for case in json.loads((Path(__file__).parents[2] / "cases/steps.json").read_text())
    if len(case["steps"]) in (8, 14)
}


def test_step_graphs_run_across_two_workers(on_postgres, cluster, project):
    # The first two steps that can run concurrently wait for each other, and a worker has capacity for only one.
    pairs = {"graph8": ("n1", "n2"), "graph14": ("n2", "n3")}
    record_command = 'echo "$TG_JOB {} $TG_STEP $WORKER" >> ledger'

    def build_command(job, step):
        wait_command = " && ".join(
            f'until grep -q "{job} start {name} " ledger; do sleep 0.02; done' for name in pairs[job]
        )
        return "; ".join(
            [
                record_command.format("start"),
                wait_command if step["name"] in pairs[job] else ":",
                record_command.format("end"),
            ]
        )

    project.write(
        {
            job: {
                "period": "day",
                "step_parallelism": 3,
                "steps": [{**step, "run": build_command(job, step)} for step in steps],
            }
            for job, steps in GRAPHS.items()
        }
    )
    cluster.start_workers("one", "two", options=["--concurrency", 1])
    for job, steps in GRAPHS.items():
        project.run("run", job, DAY)
        lines = [line.split()[1:] for line in project.read_start_log() if line.startswith(f"{job} ")]
        events = [(event, step) for event, step, _ in lines]
        assert sorted(events) == sorted((event, step["name"]) for step in steps for event in ("start", "end"))
        for step in steps:
            assert all(events.index(("end", name)) < events.index(("start", step["name"])) for name in step["after"])
        assert {worker for *_, worker in lines} == {"one", "two"}
    assert cluster.read_rows(deliveries) == []


def test_a_worker_at_capacity_leaves_messages_to_others_and_sigterm_drains_it(cluster, project):
    project.write({"job": build_daily_job(BLOCKING_WORKER_STEP)})
    first = cluster.start_worker("--concurrency", 1)
    rerun = project.spawn_command("rerun", "job", "--from", "20260301", "--to", "20260303")
    cluster.wait_for_starts(1)
    wait_until(lambda: len(cluster.read_messages()) == 2)
    message = json.loads(cluster.read_messages()[0])
    (key,), keywords, _ = json.loads(b64decode(message["body"]))
    assert (message["content-type"], keywords) == ("application/json", {})
    assert key in {row.key for row in cluster.read_rows(deliveries)}

    first.terminate()
    cluster.start_worker("--concurrency", 2, name="two")
    assert [start[3] for start in cluster.wait_for_starts(3)] == ["one", "two", "two"]
    assert first.poll() is None
    project.create_file("go")
    assert (first.wait(30), rerun.wait(30)) == (0, 0)
    assert len(cluster.read_rows(workers)) == 1


def test_attempts_that_start_together_share_one_message_for_each_worker(cluster, project):
    project.write({"job": build_daily_job("true"), "gate": {"period": "day", "steps": []}}, slots=8)
    with project.open_api() as api, api.project.get_store(create=True).open_autocommit_session() as session:
        for name in ("one", "two"):
            session.worker_claims.renew_lease(session.worker_claims.register_worker(name, name, 600), ["default"])
    project.start_service()
    project.run("run", "gate", DAY)  # the scheduler has now read the workers
    project.run("rerun", "job", "--from", "20260301", "--to", "20260304", "--no-wait")
    wait_until(lambda: len(cluster.read_messages()) >= 2)
    oldest_messages = cluster.read_messages()[-2:]
    assert [len(json.loads(b64decode(json.loads(message)["body"]))[0]) for message in oldest_messages] == [2, 2]


def test_queues_route_steps_and_an_unserved_one_is_explained(cluster, project):
    record_command = 'echo "$TG_STEP $WORKER" >> ledger'
    steps = [
        {"name": "plain", "run": record_command},
        {"name": "heavy", "run": record_command, "queue": "gpu", "after": ["plain"]},
    ]
    project.write({"job": {"period": "day", "steps": steps}})
    cluster.start_worker()
    run = project.spawn_command("run", "job", DAY)
    wait_until(lambda: "tidegate worker --queue gpu" in run.log.read_text())
    assert len(cluster.read_messages()) == 1
    cluster.start_worker("--queue", "other,gpu", name="gpu")
    assert run.wait(30) == 0
    assert project.read_start_log() == ["plain one", "heavy gpu"]


def test_why_names_the_queue_that_no_worker_serves(cluster, project):
    def list_causes(job):
        return [cause["cause"] for cause in project.run_json("why", job, DAY)["causes"]]

    project.write(
        {
            "job": build_daily_job(BLOCKING_WORKER_STEP, queue="gpu"),
            "after": build_daily_job("true", depends_on=["job"]),
        }
    )
    project.start_service()
    cluster.start_worker()
    project.run("rerun", "job", DAY, "--downstream", "--no-wait")
    wait_until(cluster.read_messages)
    assert list_causes("job") == list_causes("after") == ["no worker"]
    assert "tidegate worker --queue gpu" in project.run("why", "after", DAY).stdout
    cluster.start_worker("--queue", "gpu")
    cluster.wait_for_starts(1)
    assert list_causes("after") == ["running"]


def test_waiting_instances_use_no_worker_capacity(cluster, project):
    project.write(
        {
            "retrying": build_daily_job("echo failed >> ledger; false", retries=1, retry_delay="1h"),
            "dependant": build_daily_job("true", depends_on=["retrying"]),
            "outside": build_daily_job("true", depends_on=[{"file": "never"}]),
            "job": build_daily_job("true"),
        }
    )
    project.start_service()
    cluster.start_worker("--concurrency", 1)
    project.run("rerun", "retrying", "dependant", "outside", DAY, "--no-wait")
    wait_until(project.read_start_log)
    project.run("run", "job", DAY)
    assert [project.get_states(job)[DAY] for job in ("retrying", "dependant", "outside")] == [
        "running",
        *["waiting"] * 2,
    ]


def test_a_worker_accepts_only_json(cluster, project, redis_url):
    project.write({"job": build_daily_job("true")})
    cluster.start_worker()
    with (
        project.open_api() as api,
        api.project.get_store().open_autocommit_session() as session,
        Broker(redis_url) as broker,
    ):
        queue = build_queue_name(api.project.get_store().ensure_id(), "default")
        for serializer in ("pickle", "json"):
            spec = AttemptSpec(serializer, StepDefinition("main", run="true"), {}, f"job/{DAY}/1-main-1.log")
            session.remote_attempts.add_attempts([spec])
            broker.send_task(TASK, [spec.key], queue=queue, serializer=serializer, ignore_result=True)
    wait_until(lambda: any(row.ending for row in cluster.read_rows(deliveries)))
    assert [row.key for row in cluster.read_rows(deliveries) if row.worker] == ["json"]


def test_a_worker_stores_no_state_under_keys_that_another_celery_shares(cluster, project, redis_url):
    project.write({"job": build_daily_job("true")})
    with redis.Redis.from_url(redis_url) as client:
        client.config_resetstat()
        cluster.start_worker()
        project.run("run", "job", DAY)
        command_stats = client.info("commandstats")
    assert "cmdstat_lpush" in command_stats
    assert {"cmdstat_zadd", "cmdstat_hset"}.isdisjoint(command_stats)


def test_superseding_cancelling_and_a_second_signal_reach_remote_processes(on_postgres, cluster, project):
    project.write(
        {
            "job": build_daily_job(BLOCKING_WORKER_STEP),
            "unserved": build_daily_job(BLOCKING_WORKER_STEP, queue="nobody"),
        }
    )
    project.spawn_command("serve", "--no-web")
    worker = cluster.start_worker()
    project.run("run", "job", DAY, "--no-wait")
    cluster.wait_for_starts(1)
    project.run("rerun", "job", DAY, "--no-wait")
    superseded_start, new_start = cluster.wait_for_starts(2)
    assert not is_running(superseded_start[2])
    project.run("cancel", "job", DAY)
    assert not is_running(new_start[2])

    project.run("run", "unserved", DAY, "--no-wait")
    cluster.wait_for_state("running", "unserved")
    project.run("cancel", "unserved", DAY)
    assert project.get_states("unserved") == {DAY: "cancelled"}

    project.run("rerun", "job", DAY, "--no-wait")
    last_start = cluster.wait_for_starts(3)[-1]
    worker.send_signal(signal.SIGTERM)
    worker.send_signal(signal.SIGINT)
    assert worker.wait(30) == 0
    assert not is_running(last_start[2])
    cluster.wait_for_state("failed")


@pytest.mark.both_stores
def test_the_page_gets_the_end_of_a_workers_long_log(cluster, project):
    project.write({"job": build_daily_job("seq 100000")})
    cluster.start_worker()
    project.run("run", "job", DAY)
    wait_until(lambda: not list((project.directory / ".tidegate").rglob("*.log")))

    response = WebServer(project).send_request("GET", f"/api/jobs/job/instances/{DAY}/log?offset=-13")
    assert response.text == "99999\n100000\n"
    assert int(response.headers["log-size"]) == sum(len(f"{number}\n") for number in range(1, 100_001))


def test_logs_reach_the_database_incrementally_and_are_deleted_with_their_execution(cluster, project):
    command = r"printf 'a\0\377\n'; until [ -e go ]; do sleep 0.05; done; seq 400000"
    project.write({"job": build_daily_job(command, log_limit="1MB"), "other": build_daily_job("echo kept")})
    cluster.start_worker()
    run = project.spawn_command("run", "job", DAY)
    wait_until(lambda: cluster.read_rows(log_chunks))
    assert b"a\0\xff\n" in project.run("logs", "job", DAY).stdout_bytes
    project.create_file("go")
    assert run.wait(30) == 0

    stored = b"".join(row.data for row in sorted(cluster.read_rows(log_chunks), key=lambda row: row.start))
    assert len(stored) <= 1_000_000
    assert stored.startswith(b"a\0\xff\n1\n2\n")
    assert stored.endswith(b"\n400000\n")
    assert stored in project.run("logs", "job", DAY).stdout_bytes
    wait_until(lambda: not list((project.directory / ".tidegate").rglob("*.log")))

    project.run("run", "other", DAY)
    project.run("forget", "job", "--force")
    assert [row.data for row in cluster.read_rows(log_chunks)] == [b"kept\n"]
    project.run("prune", "--before", "2999-01-01")
    assert cluster.read_rows(log_chunks) == []


def test_a_worker_uses_its_own_directory_and_none_of_the_users_celery_settings(on_postgres, cluster, project):
    project.write({"job": {"cron": "0 2 * * *", "timezone": "Asia/Tokyo", "call": "tasks:show"}})
    worker_directory = project.directory / "elsewhere"
    worker_directory.mkdir()
    (worker_directory / "tidegate.yaml").write_text("jobs: {}")
    (worker_directory / "tasks.py").write_text(
        "import os\ndef show(ctx): print(os.getcwd(), ctx.window_start, [n for n in os.environ if 'TIDEGATE' in n])"
    )
    celery_variables = {
        "CELERY_BROKER_URL": "memory://",
        "CELERY_RESULT_BACKEND": "nothing://",
        "CELERY_CONFIG_MODULE": "none",
    }
    worker = project.spawn_command("worker", "-c", "elsewhere/tidegate.yaml", env=celery_variables)
    project.run("run", "job", DAY)
    assert f"{worker_directory} 2026-02-28 00:00:00+09:00 ['TIDEGATE_CONFIG']" in project.run("logs", "job", DAY).stdout
    worker.terminate()
    assert worker.wait(30) == 0


def test_logs_are_read_from_a_machine_that_ran_nothing(on_postgres, cluster, project, other_machine):
    project.write({"job": build_daily_job("echo remote output")})
    cluster.start_worker()
    project.run("run", "job", DAY)
    other_machine.write(project.path.read_text())
    assert other_machine.run("logs", "job", DAY).stdout.endswith("remote output\n")


def test_projects_that_share_a_broker_do_not_consume_each_others_messages(cluster, project, redis_url, other_machine):
    project.write({"job": build_daily_job("true")})
    waiting_command = other_machine.write({"job": build_daily_job("true")}).spawn_command("run", "job", DAY)
    initial_messages = wait_until(cluster.read_messages)
    cluster.start_worker()
    project.run("run", "job", DAY)
    assert initial_messages[0] in cluster.read_messages()
    Cluster(other_machine, redis_url).start_worker()
    assert waiting_command.wait(30) == 0


def test_no_password_is_shown(cluster, project, redis_server, monkeypatch):
    monkeypatch.setenv("TIDEGATE_BROKER", redis_server.url.replace(redis_server.password, "s3cret"))
    project.write({"job": build_daily_job("true")})
    for process in (project.spawn_command("worker"), project.spawn_command("run", "job", DAY)):
        wait_until(lambda process=process: "cannot use the broker" in process.log.read_text())
        assert "s3cret" not in process.log.read_text()
        assert "Traceback" not in process.log.read_text()


def test_a_worker_does_not_show_a_refused_database_password(
    cluster, project, postgres_server, postgres_url, monkeypatch
):
    monkeypatch.setenv("TIDEGATE_DATABASE", postgres_url.replace(postgres_server.password, "s3cret"))
    output = project.write({"job": build_daily_job("true")}).run("worker", code=1).output
    assert "password authentication failed" in output
    assert "s3cret" not in output


@pytest.mark.parametrize(
    ("broker", "options", "expected_message"),
    [
        (None, [], "needs a broker"),
        ("amqp://:s3cret@host.invalid", [], "must be Redis"),
        ("redis://:s3cret/x@host.invalid", [], "percent-encoded"),
        ("redis://:1/s3cret@host.invalid", [], "percent-encoded"),
        (None, ["--lease", "1s"], "at least 2s"),
        (None, ["--queue", "a,"], "is empty"),
    ],
)
def test_bad_settings_are_refused(project, broker, options, expected_message):
    project.write({"job": build_daily_job("true")}, **({"broker": broker} if broker else {}))
    output = project.run("worker", *options, code=2).output
    assert expected_message in output
    assert "s3cret" not in output


@pytest.mark.parametrize(
    ("key", "url", "cause"),
    [
        ("broker", "foo://:s3cret@host.invalid", "must be Redis"),
        ("broker", "redis://:s3cret/x@host.invalid", "percent-encoded"),
        ("database", "foo://me:s3cret@host.invalid", "expected a URL"),
        ("database", "postgresql://me:x@s3cret@host.invalid/name", "percent-encoded"),
        ("database", "postgresql://me:s3cret@host.invalid/name?foo=1", "libpq's options"),
    ],
)
def test_check_names_what_is_wrong_with_a_url(project, key, url, cause):
    output = project.write({"job": build_daily_job("true")}, **{key: url}).run("check", code=2).output
    assert f"tidegate.yaml:1: error: {key}: " in output
    assert cause in output
    assert "s3cret" not in output


def test_a_missing_extra_says_what_to_install(project):
    project.write({"job": build_daily_job("true")}, broker="redis://host.invalid")
    script = "import sys; sys.modules['celery'] = None; from tidegate.scheduler.cli.main import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", script, "worker"], cwd=project.directory, capture_output=True, text=True
    )
    assert (process.returncode, "pip install '.[celery]'" in process.stderr) == (2, True)
