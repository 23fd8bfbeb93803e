"""The `status` grid and the progress bar."""

import os
import pty
from contextlib import suppress

import pytest

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, CONDITIONAL_FAILURE_STEP


@pytest.fixture
def rollup(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    hourly = {"cron": "5 * * * *", "parallel": True, "run": CONDITIONAL_FAILURE_STEP}
    daily = {"cron": "0 3 * * *", "depends_on": ["hourly"], "run": "true"}
    return project.write({"hourly": hourly, "daily": daily}, timezone="America/New_York")


class Terminal:
    def __init__(self, project, *arguments):
        self._controller_descriptor, device = pty.openpty()
        os.set_blocking(self._controller_descriptor, False)
        self.process = project.spawn_command(*arguments, stdout=device, stderr=device, env={"TERM": "xterm"})
        os.close(device)
        self._output = b""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        os.close(self._controller_descriptor)

    def wait_for_text(self, text):
        def is_shown():
            with suppress(OSError):  # nothing new, or the process has exited
                self._output += os.read(self._controller_descriptor, 1 << 16)
            return text.encode() in self._output

        wait_until(is_shown)


def render_grid(project, *arguments):
    return project.run("status", "--grid", *arguments).stdout.splitlines()


def test_the_grid_aligns_a_day_with_its_hours(rollup):
    rollup.create_file("fail-hourly-2025110201b")
    rollup.run("rerun", "daily", "--data", "--from", "2025-11-01", "--to", "2025-11-02", "--upstream", code=1)
    lines = render_grid(rollup)
    assert lines[:3] == [
        "        " + "|Nov 01".ljust(24) + "|Nov 02",
        "hourly  " + "■" * 25 + "X" + "■" * 23,
        "daily   " + "■" * 24 + "w" * 25,
    ]
    assert lines[-2:] == ["1 instance unfinished", "1 instance failed: tidegate why hourly 2025110201b"]


def test_a_long_range_takes_a_coarser_unit_and_shows_the_worst_in_each_cell(rollup):
    rollup.run("mark", "ok", "daily", "--from", "2025-01-01", "--to", "2025-12-31")
    rollup.run("mark", "failed", "daily", "20250615")
    axis, row, _, legend, *_ = render_grid(rollup, "daily", "--from", "2025-01-01")
    assert "a week" in legend
    assert row.count("X") == 1
    assert axis.count("|") >= 4
    assert len(row) <= 80


def test_work_from_before_the_grid_is_not_hidden(rollup):
    rollup.run("rerun", "daily", "--from", "2020-01-01", "--to", "2024-12-31", "--no-wait")
    rollup.run("mark", "ok", "hourly", "2026030310")
    lines = render_grid(rollup)
    assert lines[2] == "daily   nothing since 20241231, which is waiting"
    assert lines[-1] == "1,827 instances unfinished"


def test_only_a_terminal_gets_the_grid_by_default(rollup):
    rollup.run("mark", "ok", "hourly", "2026030310")
    assert rollup.run("status").stdout.splitlines()[1].split()[:3] == ["hourly", "2026030310", "ok"]
    with Terminal(rollup, "status") as terminal:
        terminal.wait_for_text("a cell is an hour of data")


def test_long_work_shows_a_bar_with_a_time_estimate(project):
    project.write({"job": {"period": "day", "run": BLOCKING_STEP}})
    project.create_file("go-job-20260301-1")
    with Terminal(project, "rerun", "job", "--from", "20260301", "--to", "20260302") as terminal:
        terminal.wait_for_text("1 of 2, about ")
        project.create_file("go")
        terminal.wait_for_text("2 \x1b[32mok")
        assert terminal.process.wait(30) == 0
