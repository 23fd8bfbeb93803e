"""Handles the loss of the state directory or the SQLite file: `serve` reports it, and starts nothing."""

import json
import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import closing

from tidegate.scheduler.model.definitions import NotificationTarget
from tidegate.scheduler.model.health_problems import clear_problem, report_problem
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.state_directory import StateLostError
from tidegate.scheduler.runtime.alert_sender import send_alert
from tidegate.scheduler.runtime.command_runner import CommandRunner
from tidegate.scheduler.store import UnsentAlert
from tidegate.signals.escaping import escape_unprintable

log = logging.getLogger("tidegate")

_POLL_SECONDS = 0.1
_ALERT_RETRY_SECONDS = 30.0


def wait_for_state(project: Project, error: StateLostError, is_stopping: Callable[[], bool]) -> None:
    """Report `error`, and return when the same files exist again or `is_stopping` is true."""
    log.error("%s", error)
    report_problem("state", "the state directory or the database file is gone; the log of `serve` has the error")
    event = json.dumps({"event": "state_lost", "message": escape_unprintable(str(error))})
    job_targets = (*job.notify for job in project.get_definitions().jobs.values())
    stop_event = threading.Event()
    with closing(CommandRunner(project)) as commands:
        entries = [*project.get_settings().notify, *job_targets]
        for target in {entry.destination for entry in entries if not entry.events or "state_lost" in entry.events}:
            threading.Thread(
                target=_send_until_accepted, args=(target, event, commands, stop_event), daemon=True
            ).start()
        while not is_stopping():
            try:
                project.state.verify_files()
            except StateLostError:
                time.sleep(_POLL_SECONDS)
            else:
                log.info("the state directory is back")
                clear_problem("state")
                break
        stop_event.set()


def _send_until_accepted(
    target: NotificationTarget, event: str, commands: CommandRunner, stop_event: threading.Event
) -> None:
    """The alert bypasses the store, which may be what was lost."""
    alert = UnsentAlert(f"state_lost {secrets.token_hex(8)}", time.time(), target, event, 0)
    while error := send_alert(alert, commands):
        log.warning("an alert could not be sent, and will be tried again: %s", escape_unprintable(error))
        if stop_event.wait(_ALERT_RETRY_SECONDS):
            return
