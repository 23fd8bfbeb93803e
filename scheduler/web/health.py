"""The /healthz response, which both the supervisor and the web process send."""

import time
from http import HTTPStatus

from tidegate.scheduler.model.health_problems import get_problems

_MAX_HEARTBEAT_AGE_SECONDS = 10.0


def check_health(alive_at: float) -> tuple[HTTPStatus, str]:
    """Return the status and the body. `alive_at` is on the monotonic clock, which a machine's processes share."""
    messages = list(get_problems().values())
    heartbeat_age = time.monotonic() - alive_at
    if heartbeat_age > _MAX_HEARTBEAT_AGE_SECONDS:
        messages.append(f"the scheduler has not completed an iteration for {heartbeat_age:.0f}s")
    if messages:
        return HTTPStatus.SERVICE_UNAVAILABLE, "; ".join(messages) + "\n"
    return HTTPStatus.OK, "ok\n"
