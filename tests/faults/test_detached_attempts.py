"""With no broker, a standby in another directory takes over while a step is running."""

import shlex
from contextlib import closing

import pytest

from tests.executors.local.project import is_running
from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, ProjectFixture
from tests.web.web_server import WebServer

DAY = "20260301"

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def standby(project, postgres_url, monkeypatch, tmp_path_factory):
    """Yield the standby's project. A step of `job` runs in `project`, under the scheduler `project.leader`."""
    monkeypatch.setenv("TIDEGATE_DATABASE", postgres_url)
    project.leader = project.write({"job": {"period": "day", "run": BLOCKING_STEP, "retries": 1}}).start_service()
    project.run("run", "job", DAY, "--no-wait")
    project.wait_for_blocking_step()
    with closing(ProjectFixture(tmp_path_factory.mktemp("standby").resolve())) as standby_project:
        standby_project.write(project.path.read_text()).create_file("go")
        yield standby_project


def create_other_host_environment(standby):
    """Return an environment in which Python reports another host name."""
    (standby.directory / "sitecustomize.py").write_text("import socket; socket.gethostname = lambda: 'other-host'")
    return {"PYTHONPATH": str(standby.directory)}


def fail_over(project, standby, env=None):
    service = standby.start_service(env=env)
    project.leader.terminate()
    wait_until(lambda: "waits for its result" in service.log.read_text())
    return service


def test_standby_on_the_same_machine_collects_the_result(project, standby):
    fail_over(project, standby)
    project.create_file("go")
    wait_until(lambda: standby.get_states("job") == {DAY: "ok"})
    assert (len(project.read_start_log()), standby.read_start_log()) == (1, [])


def test_rerun_starts_only_after_the_detached_step_has_been_stopped(project, standby):
    step = project.wait_for_blocking_step()
    fail_over(project, standby)
    standby.run("rerun", "job", DAY, "--no-wait")
    wait_until(standby.read_start_log)
    assert not is_running(step.pid)


@pytest.mark.parametrize("returns_as_leader", [False, True])
def test_result_is_collected_when_serve_returns_to_its_machine(project, standby, returns_as_leader):
    service = fail_over(project, standby, create_other_host_environment(standby))
    project.create_file("go")
    if returns_as_leader:
        service.terminate()
        service.wait()
    project.start_service()
    wait_until(lambda: project.get_states("job") == {DAY: "ok"})
    assert (len(project.read_start_log()), standby.read_start_log()) == (1, [])


@pytest.mark.parametrize("is_reachable", [False, True])
def test_why_names_the_command_that_ends_the_wait(project, standby, is_reachable):
    step, other_host = project.wait_for_blocking_step(), create_other_host_environment(standby)
    fail_over(project, standby, other_host)
    [cause] = standby.run_json("why", "job", DAY)["causes"]
    assert (cause["cause"], cause["command"]) == ("detached", f"tidegate abandon job {DAY}")
    assert str(project.directory) in cause["detail"]
    assert standby.read_start_log() == []

    command = standby.spawn_command(*shlex.split(cause["command"])[1:], env=None if is_reachable else other_host)
    assert (command.wait(30), command.log.read_text()) == (0, "abandoned 1 attempt\n")
    wait_until(lambda: standby.get_states("job") == {DAY: "ok"})
    assert len(standby.read_start_log()) == 1
    assert is_running(step.pid) != is_reachable


def test_commands_do_not_hang_on_an_unreachable_attempt(project, standby):
    other_host = create_other_host_environment(standby)
    project.leader.terminate()
    project.leader.wait()
    assert standby.spawn_command("serve", "--once", env=other_host).wait(30) == 3
    command = standby.spawn_command("rerun", "job", DAY, env=other_host)
    assert command.wait(30) == 2
    assert "tidegate abandon" in command.log.read_text()
    assert standby.read_start_log() == []


def test_abandon_over_http(project, standby):
    server = WebServer(standby, **create_other_host_environment(standby))
    project.leader.terminate()
    wait_until(lambda: "waits for its result" in server.process.log.read_text())
    assert f"tidegate abandon job {DAY}" in server.send_request("GET", f"/jobs/job/instances/{DAY}").text
    assert server.post_json("/api/abandonments", {"job": "job", "instance": "20260302"}) == {"abandoned": 0}
    assert server.post_json("/api/abandonments", {"job": "job"}) == {"abandoned": 1}
    wait_until(standby.read_start_log)
