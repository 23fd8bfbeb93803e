import os
import signal
import sys
import time

import pytest

from tests.executors.local.project import WAIT_FOR_GO_FILE, is_running


def test_a_result_has_the_exit_code_or_signal(project):
    started_at = time.time()
    succeeded, _ = project.run_attempt(run="true")
    failed, _ = project.run_attempt(run="exit 3")
    killed, _ = project.run_attempt(run="kill -9 $$")
    assert (succeeded.ending, succeeded.exit_code, succeeded.message) == ("ok", 0, None)
    assert started_at <= succeeded.ended_at <= time.time()
    assert (failed.ending, failed.exit_code, failed.message) == ("failed", 3, "exited with code 3")
    assert (killed.ending, killed.exit_code, killed.message) == ("failed", -9, "ended by signal 9 (Killed)")


def test_list_arguments_are_not_expanded(project):
    assert project.run_successfully(run=("printf", "%s|", "$HOME; é", "", "a\nb")) == "$HOME; é||a\nb|"


def test_cwd_and_shell_apply_and_stdin_is_empty(project):
    project.write_file("sub/file", "")
    assert project.run_successfully(run="ls; cat; echo $0", cwd="sub", shell="bash") == "file\nbash\n"
    assert project.run_successfully(run="pwd") == f"{project.directory}\n"


def test_a_program_is_found_on_the_steps_own_path(project):
    project.write_file("bin/greet", "#!/bin/sh\necho hello").chmod(0o755)
    assert project.run_successfully(run=("greet",), env={"PATH": "bin"}) == "hello\n"


@pytest.mark.parametrize("step", [{"run": ("env",)}, {"call": "show:env"}])
def test_secrets_and_inherited_values_are_withheld(project, monkeypatch, step):
    project.write_file("show.py", "import os\ndef env(): os.system('env')")
    for name in ("TIDEGATE_DATABASE", "TIDEGATE_BROKER", "TIDEGATE_TOKEN", "TIDEGATE_READ_TOKEN", "TG_OLD"):
        monkeypatch.setenv(name, "withheld")
    monkeypatch.setenv("INHERITED", "yes")
    project.open_executor()
    output = project.run_successfully(**step, env={"OWN": "é" * 20_000})
    assert "=withheld" not in output
    assert {"INHERITED=yes", "OWN=" + "é" * 20_000} <= set(output.splitlines())
    assert "OWN=é" not in project.run_successfully(**step)


def test_a_step_gets_default_signals_and_no_extra_files(project):
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        project.executor.prepare_runners(1)
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
    for name in ("HUP", "PIPE", "INT"):
        assert project.run_attempt(run=f"kill -{name} $$")[0].exit_code == -signal.Signals[f"SIG{name}"]
    assert project.run_successfully(run="ls /proc/$$/fd; true").split() == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"run": ("no-such-program",)}, "No such program on PATH: no-such-program"),
        ({"run": ("./calls.py",)}, "Permission denied: ./calls.py"),
        ({"run": "true", "cwd": "absent"}, "absent"),
        ({"run": "true", "env": {"A": "a\0b"}}, "NUL"),
        ({"run": "true", "env": {"A": "a" * 1_000_000}}, "too long"),
        ({"call": "calls:do_nothing", "cwd": "absent"}, "absent"),
        ({"call": "calls:do_nothing", "env": {"A=": "b"}}, "environment variable name"),
        ({"call": "calls:do_nothing", "python": "absent/python"}, "absent/python"),
        ({"call": "calls:do_nothing", "python": "false"}, "false: it exited at once"),
    ],
)
def test_a_step_that_cannot_start_fails_with_the_cause(project, step, cause):
    result, _ = project.run_attempt(**step)
    assert result.ending == "failed"
    assert result.message.startswith("cannot start")
    assert cause in result.message
    assert project.run_attempt(call="calls:do_nothing")[0].ending == "ok"


@pytest.mark.parametrize("shell", [None, "bash", "/bin/sh", "dash"])
def test_a_posix_shell_stops_at_the_first_failure(project, shell):
    result, log = project.run_attempt(run="echo first\nfalse\necho second", shell=shell)
    assert (result.ending, log) == ("failed", "first\n")


@pytest.mark.parametrize(("shell", "expected_status"), [(None, "failed"), ("bash", "failed"), (("bash", "-c"), "ok")])
def test_a_failure_in_a_pipeline_counts_unless_the_shell_is_a_list(project, shell, expected_status):
    assert project.run_attempt(run="false | true", shell=shell)[0].ending == expected_status


def test_a_shell_that_is_not_posix_gets_no_options(project):
    assert project.run_successfully(run="print(6 * 7)", shell=sys.executable) == "42\n"


def test_the_default_shell_is_found_whatever_the_steps_path(project):
    assert project.run_successfully(run="[[ -n $0 ]] && echo $0", env={"PATH": "/absent"}) == "bash\n"


def test_a_shebang_names_the_interpreter(project):
    script = f"#!{sys.executable} -O\nimport sys\nprint(sys.flags.optimize)"
    assert project.run_successfully(run=script) == "1\n"
    assert project.run_successfully(run=script, shell="sh") == "1\n"
    assert project.run_successfully(run="#!/bin/false\necho comment", shell=("sh", "-c")) == "comment\n"
    assert "absent" in project.run_attempt(run="#!/absent\ntrue")[0].message


def test_a_stop_loses_no_output_of_a_python_program(project, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    project.open_executor()
    spec = project.start_attempt(run=(sys.executable, "-c", "import calls; print('early'); calls.wait_for_go_file()"))
    project.wait_for_pid()
    project.executor.stop(spec.key)
    assert (project.wait_for_result().ending, project.read_log(spec)) == ("stopped", "early\n")


def test_a_daemon_is_not_terminated_and_cannot_write_to_the_next_log(project):
    project.write_file(
        "daemon.sh", f"trap '' PIPE; echo $$ > pid; {WAIT_FOR_GO_FILE}; echo late; touch wrote; exec sleep 600"
    )
    assert project.run_successfully(run="setsid sh daemon.sh & until [ -s pid ]; do sleep 0.02; done") is None
    try:
        assert project.run_successfully(run="touch go; until [ -e wrote ]; do sleep 0.02; done; echo own") == "own\n"
        assert is_running(project.wait_for_pid())
    finally:
        os.kill(project.wait_for_pid(), signal.SIGKILL)
