"""Clean-up steps on workers."""

from tests.executors.celery.cluster import DAY
from tests.polling import wait_until


def test_a_supersede_waits_for_the_cleanup_through_a_crash_of_the_scheduler(on_postgres, cluster, project):
    steps = [
        {"name": "work", "run": "echo work >> ledger; test -e released || exec sleep 600"},
        {"name": "skipped", "if": "false", "run": "echo skipped >> ledger"},
        {
            "name": "undo",
            "when": "failure",
            "run": 'echo "undo $WORKER" >> ledger; until test -e released; do sleep 0.02; done; echo undone >> ledger',
        },
    ]
    project.write({"job": {"period": "day", "parallel": True, "steps": steps}})
    cluster.start_workers("one")
    service = project.start_service()
    project.run("rerun", "job", DAY, "--no-wait")
    wait_until(project.read_start_log)
    project.run("rerun", "job", DAY, "--no-wait")
    wait_until(lambda: "undo one" in project.read_start_log())
    service.kill()
    service.wait()
    project.start_service()
    project.create_file("released")
    wait_until(lambda: project.get_states("job") == {DAY: "ok"})
    assert project.read_start_log() == ["work", "undo one", "undone", "work"]
