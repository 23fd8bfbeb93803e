"""`serve` and `worker` as PID 1, and exits that name their cause."""

import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP
from tidegate.scheduler.model.health_problems import get_problems
from tidegate.scheduler.runtime.service import Service

DAY = "20260301"
UNSHARE = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]


@pytest.fixture
def start_container(project):
    """Yield a function that runs `tidegate` as PID 1 of a new namespace, and returns `unshare` with it as `.init`."""
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow `unshare` to create a PID namespace")
    containers = []

    def start_command(*arguments, ready_text="scheduling"):
        log = project.directory / f"container-{len(containers)}.log"
        with log.open("w") as file:
            command = [*UNSHARE, sys.executable, "-P", "-m", "tidegate", *arguments]
            container = subprocess.Popen(command, cwd=project.directory, stdout=file, stderr=file)
        containers.append(container)
        wait_until(lambda: ready_text in log.read_text())
        container.log, [container.init] = log, psutil.Process(container.pid).children()
        return container

    yield start_command
    for container in containers:
        container.kill()
        container.wait()


def start_blocking_step(project):
    project.run("run", "job", DAY, "--no-wait")
    wait_until(project.read_start_log)


def test_serve_as_pid_1_reaps_orphans_and_drains(project, start_container):
    steps = [
        {"name": "first", "run": f"(setsid true &); {BLOCKING_STEP}"},
        {"name": "second", "run": RECORDING_STEP, "after": ["first"]},
    ]
    project.write({"job": {"period": "day", "steps": steps, "depends_on": [{"command": "(sleep 0.01 &)"}]}})
    container = start_container("serve", "--no-web")
    start_blocking_step(project)
    wait_until(lambda: len(container.init.children()) == 1)
    assert all(child.status() != psutil.STATUS_ZOMBIE for child in container.init.children())

    container.init.terminate()
    wait_until(lambda: "waiting for 1 running attempt" in container.log.read_text())
    project.create_file("go")
    assert container.wait(30) == 0
    assert project.read_start_log() == [f"job {DAY} first"]

    project.run("serve", "--once")
    assert project.get_states("job") == {DAY: "ok"}
    assert project.read_start_log() == [f"job {DAY} first", f"job {DAY} second"]


def test_second_signal_ends_the_drain(project):
    service = project.write({"job": {"period": "day", "run": BLOCKING_STEP}}).start_service("--no-web", "--drain")
    start_blocking_step(project)
    service.terminate()
    wait_until(lambda: "waiting for 1 running attempt" in service.log.read_text())
    service.terminate()
    assert service.wait(30) == 0


def test_worker_as_pid_1_drains(project, start_container, redis_url):
    project.write({"job": {"period": "day", "run": BLOCKING_STEP}}, broker=redis_url).start_service()
    container = start_container("worker", ready_text="at once")
    start_blocking_step(project)
    container.init.terminate()
    wait_until(lambda: "stopping once" in container.log.read_text())
    project.create_file("go")
    assert container.wait(30) == 0
    wait_until(lambda: project.get_states("job") == {DAY: "ok"})


def test_pid_1_names_the_signal_that_killed_serve(project, start_container):
    project.write({"job": {"period": "day", "run": "true"}})
    container = start_container("serve", "--no-web")
    container.init.children()[0].kill()
    assert container.wait(30) == 128 + signal.SIGKILL
    assert "ended by signal 9 (Killed)" in container.log.read_text()


@pytest.mark.parametrize(
    ("signal_number", "exit_code", "message"),
    [
        (signal.SIGTERM, 0, "exiting: received SIGTERM"),
        (signal.SIGHUP, -signal.SIGHUP, "exiting: received SIGHUP"),
        (signal.SIGSEGV, -signal.SIGSEGV, "Segmentation fault"),
    ],
)
def test_exit_on_a_signal_names_it(project, signal_number, exit_code, message):
    project.write({"job": {"period": "day", "run": "true"}})
    service = project.start_service(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))  # even under nohup
    service.send_signal(signal_number)
    assert service.wait(30) == exit_code
    assert message in service.log.read_text()


def test_broken_pipe_in_serve_is_reported(project, monkeypatch):
    def write_to_closed_pipe(service):
        read_end, write_end = os.pipe()
        os.close(read_end)
        with open(write_end, "wb", buffering=0) as pipe:
            pipe.write(b".")

    monkeypatch.setattr(Service, "run", write_to_closed_pipe)
    result = project.write({"job": {"period": "day", "run": "true"}}).run("serve", "--no-web", code=1)
    assert "exiting: a write to a closed pipe failed" in result.output
    assert "write_to_closed_pipe" in result.output


def test_thread_crash_is_logged_and_fails_the_health_check(project, monkeypatch):
    problems = {}

    def crash_thread(service):
        thread = threading.Thread(target=lambda: 1 / 0, name="alerts")
        thread.start()
        thread.join()
        problems.update(get_problems())

    monkeypatch.setattr(Service, "run", crash_thread)
    result = project.write({"job": {"period": "day", "run": "true"}}).run("serve", "--no-web")
    assert "ZeroDivisionError" in result.output
    assert "the thread `alerts` has crashed" in problems["thread"]
