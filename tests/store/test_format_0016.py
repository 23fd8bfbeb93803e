"""A stored project with groups, batches, step conditions, parameters, calendars and users still opens."""

import json

import pytest

from tests.fixtures.format_0001.comparison import assert_subset
from tests.fixtures.format_0001.stored_project import open_project, read_state, restore_project
from tests.fixtures.format_0016.generate import FIXTURE_DIRECTORY, finish_work


@pytest.mark.both_stores
def test_stored_state_reads_the_same_and_its_work_resumes(store, tmp_path, monkeypatch):
    expected = json.loads((FIXTURE_DIRECTORY / f"{store}.json").read_text())
    monkeypatch.chdir(directory := tmp_path.resolve())
    restore_project(FIXTURE_DIRECTORY, directory)
    with open_project(directory) as project:
        assert [(user.user, user.role) for user in project.list_users()] == [("analyst", "viewer")]

    state = read_state(directory)
    assert list(state["status"]) == list(expected["stored"]["status"])
    for section in ("status", "show", "logs", "schedule", "audit"):
        assert_subset({section: expected["stored"][section]}, state)
    assert finish_work(directory) == expected["finished"]
