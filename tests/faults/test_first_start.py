"""Several processes of a new project start at the same moment."""

import pytest

from tests.project_fixture import RECORDING_STEP
from tidegate.scheduler.project.state_directory import StateDirectory


@pytest.mark.both_stores
def test_a_store_that_another_process_creates_during_validation_is_used(project, monkeypatch):
    project.write({"job": {"period": "day", "run": RECORDING_STEP}})
    has_run_scheduler = StateDirectory.has_run_scheduler

    def check_after_other_process(state):
        if not project.read_start_log():
            assert project.spawn_command("run", "job", "20260301").wait() == 0
        return has_run_scheduler(state)

    monkeypatch.setattr(StateDirectory, "has_run_scheduler", check_after_other_process)
    project.run("run", "job", "20260302")
    assert project.get_states("job") == {"20260301": "ok", "20260302": "ok"}
