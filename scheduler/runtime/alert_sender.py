"""Sends stored alerts, in threads. An alert is tried until it is sent, so one may arrive twice but is never lost."""

import json
import logging
import math
import os
import re
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import unquote

from tidegate.scheduler.model.definitions import NotificationTarget
from tidegate.scheduler.model.public_url import PublicUrl
from tidegate.scheduler.model.records import AuditEntry
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.runtime.command_runner import CommandRunner
from tidegate.scheduler.store import Store, StoreError, UnsentAlert
from tidegate.signals.escaping import escape_unprintable

log = logging.getLogger("tidegate")

_COMMAND_TIMEOUT_SECONDS = 60.0
_MAX_RETRY_SECONDS = 900.0
_MAX_ALERT_AGE_SECONDS = 3 * 86400.0
_POLL_SECONDS = 1.0
MAX_ALERTS_PER_READ = 1000
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class AlertSender:
    """Sends to each target from its own thread, so that a hung target delays no other."""

    def __init__(self, store: Store, project: Project, polls_store: bool) -> None:
        """Unless it `polls_store` for due retries, the caller must call `wake` periodically."""
        self._store = store
        self._project = project
        self._poll_seconds = _POLL_SECONDS if polls_store else None
        self._commands = CommandRunner(project)
        self._busy_targets: set[NotificationTarget] = set()
        self._failed_at: dict[NotificationTarget, float] = {}
        self._wake_event = threading.Event()
        self._is_closing = self._is_closed = False
        self._lookahead_seconds = _MAX_RETRY_SECONDS  # at first, since a restart often follows a fix
        self._thread = threading.Thread(target=self._run_send_loop, name="alerts", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """Send the alerts that are due. Safe from any thread."""
        self._wake_event.set()

    def close(self, timeout_seconds: float) -> None:
        """Send the due alerts for up to `timeout_seconds`. The next scheduler sends those that remain."""
        self._is_closing = True
        self._wake_event.set()
        self._thread.join(timeout_seconds)
        self._is_closed = True
        self._wake_event.set()

    def _run_send_loop(self) -> None:
        while not self._is_closed:
            self._wake_event.clear()
            is_closing = self._is_closing
            if not self._start_due_senders() and is_closing:
                return
            self._wake_event.wait(self._poll_seconds)

    def _start_due_senders(self) -> bool:
        """Return whether any alert is being sent."""
        # Before the query, or an alert that is sent meanwhile would be read as unsent and sent again.
        busy_targets = self._busy_targets.copy()
        try:
            with self._store.open_read_transaction() as session:
                due_alerts = session.alerts.list_due_alerts(time.time() + self._lookahead_seconds, MAX_ALERTS_PER_READ)
        except StoreError:
            return bool(busy_targets)  # the scheduler reports this itself
        self._lookahead_seconds = 0.0
        for target in {alert.target for alert in due_alerts} - busy_targets:
            if time.monotonic() - self._failed_at.get(target, -math.inf) >= _POLL_SECONDS:
                busy_targets.add(target)
                self._busy_targets.add(target)
                alerts = [alert for alert in due_alerts if alert.target == target]
                threading.Thread(target=self._send_alerts, args=(target, alerts), daemon=True).start()
        return bool(busy_targets)

    def _send_alerts(self, target: NotificationTarget, alerts: list[UnsentAlert]) -> None:
        """Stop at the first failure, since the target is then probably down."""
        all_sent = False
        try:
            with suppress(StoreError, OSError):
                all_sent = all(not self._is_closed and self._try_send(alert) for alert in alerts)
        finally:
            if not all_sent:
                self._failed_at[target] = time.monotonic()
            self._busy_targets.remove(target)
            self._wake_event.set()

    def _try_send(self, alert: UnsentAlert) -> bool:
        self._record_result(alert, error := send_alert(alert, self._commands, self._project.public_url))
        return error is None

    def _record_result(self, alert: UnsentAlert, error: str | None) -> None:
        if error is None:
            with self._store.open_write_transaction() as session:
                session.alerts.record_send_attempt(alert, None, None)
            return
        now, error = time.time(), escape_unprintable(error)
        if now - alert.raised_at < _MAX_ALERT_AGE_SECONDS:
            log.warning("an alert could not be sent, and will be tried again: %s", error)
            with self._store.open_write_transaction() as session:
                session.alerts.record_send_attempt(
                    alert, error, now + min(2.0 ** min(alert.attempt_count, 16), _MAX_RETRY_SECONDS)
                )
        else:
            detail = f"{json.loads(alert.event)['message']} (last error: {error})"
            self._store.insert_audit_entry(AuditEntry(now, "scheduler", "alert given up", None, detail))
            with self._store.open_write_transaction() as session:
                session.alerts.record_send_attempt(alert, error, None)


def send_alert(alert: UnsentAlert, commands: CommandRunner, public_url: PublicUrl | None = None) -> str | None:
    """Return the error, or None if the target accepted `alert`. It has a `link` only with `public_url`."""
    raised_at = datetime.fromtimestamp(alert.raised_at, UTC).isoformat(timespec="seconds")
    event = json.loads(alert.event) | {"id": alert.key, "at": raised_at}
    if (path := event.pop("link", None)) and public_url:
        event["link"] = public_url.build_absolute_url(path)
    if alert.target.command is None:
        return _send_to_url(alert.target.url or "", event)
    return commands.run(alert.target.command, _COMMAND_TIMEOUT_SECONDS, {}, f"{json.dumps(event)}\n".encode())


def _send_to_url(template: str, event: dict[str, str]) -> str | None:
    """Errors name only the scheme, since the rest of such a URL is a secret."""
    try:
        import apprise
    except ImportError:
        return "a URL in `notify` needs Apprise; install Tidegate with its `alerts` extra"
    if unset := [name for name in _VARIABLE.findall(template) if name not in os.environ]:
        return f"${{{unset[0]}}} is not set in the scheduler's environment"
    url = _VARIABLE.sub(lambda match: os.environ[match[1]], template)
    service = f"the {url.partition('://')[0]}:// URL" if "://" in url else "the URL"
    sender = apprise.Apprise()
    if not sender.add(url):
        return f"Apprise does not understand {service}"
    is_success = event["event"] == "recovered" or (event["event"] == "rerun_summary" and event["ok"] == event["total"])
    other_type = apprise.NotifyType.WARNING if event["event"] == "warning" else apprise.NotifyType.FAILURE
    sent = sender.notify(
        title=f"Tidegate: {event['event'].replace('_', ' ')}" + (f" ({event['owner']})" if "owner" in event else ""),
        body="\n".join(filter(None, [event["message"], event.get("link")])),
        body_format=apprise.NotifyFormat.TEXT,
        notify_type=apprise.NotifyType.SUCCESS if is_success else other_type,
    )
    if sent:
        return None
    causes = " ".join(dict.fromkeys(entry.message for entry in sent.logs())) or f"status {sent.status.name}"
    return f"sending to {service} failed: {_redact_url_parts(causes, url)}"


def _redact_url_parts(message: str, url: str) -> str:
    """Replace each part of `url` after its scheme, since Apprise's messages may quote a host, user or token."""
    address = url.partition("://")[2]
    parts = {part for text in (address, unquote(address)) for part in re.split("[/:@?&=,#]", text) if part}
    for part in sorted(parts, key=len, reverse=True):
        message = re.sub(rf"(?<![A-Za-z0-9]){re.escape(part)}(?![A-Za-z0-9])", "***", message, flags=re.IGNORECASE)
    return message
