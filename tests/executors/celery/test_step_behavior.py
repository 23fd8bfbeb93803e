"""What depends on the machine that runs a step."""

from tests.executors.celery.cluster import DAY, build_daily_job
from tests.polling import wait_until
from tidegate.scheduler.store.tables import deliveries


def test_references_are_expanded_on_the_worker_and_never_stored(cluster, project):
    command = 'echo "$VALUE" >> ledger; until [ -e go ]; do sleep 0.02; done'
    project.write({"job": build_daily_job(command, env={"VALUE": "${WORKER}"})})
    cluster.start_worker(name="only-on-the-worker")
    process = project.spawn_command("rerun", "job", DAY)
    assert wait_until(project.read_start_log) == ["only-on-the-worker"]
    [delivery] = cluster.read_rows(deliveries)
    assert "only-on-the-worker" not in str(delivery)
    project.create_file("go")
    assert process.wait() == 0


def test_why_and_the_log_name_a_background_process_locally_and_on_a_worker(cluster, project, other_machine):
    """Both in one test, since the notice comes only after ten seconds."""
    machines = {project: {}, other_machine: {"TIDEGATE_BROKER": ""}}
    for machine in machines:
        machine.write({"job": build_daily_job("nohup sleep 600 & echo $! >> ledger")})
    cluster.start_worker()
    processes = [machine.spawn_command("rerun", "job", DAY, env=env) for machine, env in machines.items()]
    for machine, process in zip(machines, processes, strict=True):
        [pid] = wait_until(machine.read_start_log)
        expected = f"background process {pid} (sleep)"
        for command in ("why", "logs"):
            wait_until(lambda: expected in machine.run(command, "job", DAY, code=None).output)  # noqa: B023
        machine.run("cancel", "job", DAY)
        process.wait()
