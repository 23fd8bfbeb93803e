import signal
import threading

from tests.executors.local.project import WAIT_FOR_GO_FILE, is_running
from tests.polling import wait_until
from tidegate.scheduler.executors.local import executor, runner_pool


def test_prepared_runners_are_used_and_exit_on_close(project):
    project.executor.prepare_runners(100)
    supervisor_pids = project.list_supervisor_pids()
    assert len(supervisor_pids) == 4
    assert int(project.run_successfully(run="echo $PPID")) in supervisor_pids
    call_host_pid = int(project.run_successfully(call="calls:print_pid", reuse_process=True))
    project.executor.close()
    assert project.list_runner_files() == []
    wait_until(lambda: not any(map(is_running, [*supervisor_pids, call_host_pid])))


def test_idle_runners_exit(project, monkeypatch):
    monkeypatch.setattr(runner_pool, "IDLE_SECONDS", 0)
    monkeypatch.setattr(executor, "CHECK_INTERVAL_SECONDS", 0.02)
    call_host_pid = int(project.run_successfully(call="calls:print_pid", reuse_process=True))
    wait_until(lambda: project.executor.poll(0) == [] and project.list_runner_files() == [])
    assert not is_running(call_host_pid)
    assert project.run_attempt(call="calls:do_nothing")[0].ending == "ok"


def test_attempts_run_concurrently(project):
    specs = [project.start_attempt(run=f"echo $$ > $TG_INSTANCE; {WAIT_FOR_GO_FILE}") for _ in range(12)]
    assert all(is_running(project.wait_for_pid(spec.key)) for spec in specs)
    project.write_file("go", "")
    assert {result.key for result in project.wait_for_results(12)} == {spec.key for spec in specs}


def test_wake_ends_a_poll(project):
    project.executor.wake()
    assert project.executor.poll(3600) == []
    threading.Timer(0.05, project.executor.wake).start()
    assert project.executor.poll(3600) == []
    previous_handler = signal.signal(signal.SIGUSR1, lambda *_: project.executor.wake())
    try:
        threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
        assert project.executor.poll(3600) == []
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    project.executor.close()
    project.executor.wake()


def test_stale_runner_files_are_removed(project):
    project.executor.prepare_runners(1)
    live_runner_files = set(project.list_runner_files())
    for name in ("a.record", "b.errors"):
        (project.state_directory / "runners" / name).touch()
    project.executor.adopt_attempts([])
    assert set(project.list_runner_files()) == live_runner_files
