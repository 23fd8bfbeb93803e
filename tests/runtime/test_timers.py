"""APScheduler's triggers, and the service's work that depends on them."""

import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from apscheduler.schedulers import base

from tests.polling import wait_until
from tests.project_fixture import RECORDING_STEP
from tidegate.scheduler.runtime import service as service_module
from tidegate.scheduler.runtime.timers import Timers


@pytest.fixture
def timers():
    with closing(Timers()) as timers:
        yield timers


@pytest.fixture
def start_service_at(project, monkeypatch):
    """Return a function that starts a service in a thread at a UTC time, and returns the function that sets the time.

    APScheduler reads that clock only if `shifts_triggers`. Otherwise, no schedule trigger becomes due.
    """
    read_real_time, offsets, services = time.time, [0.0], []

    class ShiftedDatetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(time.time(), tz)

    def set_clock(now):
        offsets.append(now.replace(tzinfo=UTC).timestamp() - read_real_time())

    def start_service(now, shifts_triggers):
        set_clock(now)
        monkeypatch.setattr(time, "time", lambda: read_real_time() + offsets[-1])
        if shifts_triggers:
            monkeypatch.setattr(base, "datetime", ShiftedDatetime)
        service = service_module.Service(api.project)
        service.open_store()
        thread = threading.Thread(target=service.run, daemon=True)
        services.append((service, thread))
        thread.start()
        with closing(api.project.get_store().create_leadership()) as leadership:
            wait_until(leadership.is_service_running)
        # This step ends only after the iteration that loads the jobs and sets the schedule triggers.
        project.run("run", "manual", "20260301")
        return set_clock

    project.write({"job": {"cron": "0 0 1 1 *", "run": RECORDING_STEP}, "manual": {"period": "day", "run": "true"}})
    with project.open_api() as api:
        yield start_service
        for service, thread in services:
            service.stop()
            thread.join()


def test_a_schedule_trigger_fires_a_job_without_the_heartbeat(project, start_service_at, monkeypatch):
    monkeypatch.setattr(service_module, "HEARTBEAT_SECONDS", 10**9)
    set_clock = start_service_at(datetime(2090, 12, 31), shifts_triggers=True)
    assert project.read_start_log() == []
    set_clock(datetime(2091, 1, 1))
    wait_until(project.read_start_log)


def test_the_heartbeat_fires_a_job_whose_schedule_trigger_is_late(project, start_service_at):
    set_clock = start_service_at(datetime(2090, 12, 31), shifts_triggers=False)
    assert project.read_start_log() == []
    set_clock(datetime(2091, 1, 1))
    wait_until(project.read_start_log)


@pytest.mark.parametrize("days", [-3650, 3650])
def test_periodic_callbacks_continue_after_a_clock_jump(timers, monkeypatch, days):
    offsets, calls = [timedelta()], []

    class ShiftedDatetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + offsets[-1]

    monkeypatch.setattr(base, "datetime", ShiftedDatetime)
    timers.add_periodic(0.01, lambda: calls.append(offsets[-1]))
    wait_until(lambda: calls)
    offsets.append(timedelta(days=days))
    wait_until(lambda: timers.recheck_clock() or calls.count(offsets[-1]) >= 3)


def test_a_blocked_task_neither_overlaps_itself_nor_delays_other_callbacks(timers):
    release, starts, calls = threading.Event(), [], []
    timers.add_periodic_task(0.01, lambda: (starts.append(True), release.wait()))
    timers.add_periodic(0.01, lambda: calls.append(True))
    wait_until(lambda: len(calls) >= 5 and starts)
    assert len(starts) == 1
    release.set()
    wait_until(lambda: len(starts) > 1)


def test_a_new_wakeup_replaces_the_previous_one(timers):
    woken = threading.Event()
    timers.set_wakeup(4e9, woken.set)
    timers.set_wakeup(1.0, woken.set)
    wait_until(woken.is_set)


def test_a_service_loads_an_edit_without_a_request(project):
    service = project.write({"first": {"period": "day", "run": "true"}}).start_service()
    project.write({"first": {"period": "day", "run": "true"}, "second": {"period": "day", "run": "true"}})
    wait_until(lambda: "2 jobs" in service.log.read_text())
