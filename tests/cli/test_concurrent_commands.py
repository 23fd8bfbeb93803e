"""Two foreground commands whose requests share a job's `parallel` limit."""

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

STEPS = [{"name": "build", "run": BLOCKING_STEP}, {"name": "test", "run": RECORDING_STEP, "after": ["build"]}]


def start_commands(project):
    """Return two commands, once the second is the scheduler while the first step of the first one runs."""
    cron = "0 2 * * *"
    project.write({"a": {"cron": cron, "parallel": 1, "steps": STEPS}, "b": {"cron": cron, "run": RECORDING_STEP}})
    first = project.spawn_command("rerun", "a", "20260301")
    wait_until(project.read_start_log)
    second = project.spawn_command("rerun", "a", "b", "20260302")
    wait_until(lambda: "b 20260302 main" in project.read_start_log())
    return first, second


def test_a_command_waits_for_the_later_steps_of_another_commands_run(project):
    first, second = start_commands(project)
    project.create_file("go")
    assert (first.wait(), second.wait()) == (0, 0)
    assert project.read_start_log()[2:] == ["a 20260301 test", "a 20260302 build", "a 20260302 test"]


def test_a_command_is_blocked_if_the_other_command_has_exited(project):
    first, second = start_commands(project)
    first.kill()
    project.create_file("go")
    assert second.wait() == 3
    assert "serve --once" in second.log.read_text()
