"""Reports the engine's clock error in the log and in /healthz."""

import logging

from tidegate.scheduler.engine.view import EngineView
from tidegate.scheduler.model.health_problems import clear_problem, report_problem

log = logging.getLogger("tidegate")

_PROBLEM_KEY = "clock"


class ClockErrorReporter:
    """Reports clock errors during one term of leadership."""

    def __init__(self) -> None:
        self._reported_error: str | None = None

    def update(self, engine: EngineView) -> None:
        """Report the `clock_error` of `engine`, if it has changed."""
        if engine.clock_error == self._reported_error:
            return
        self._reported_error = engine.clock_error
        if engine.clock_error:
            log.error("%s", engine.clock_error)
            report_problem(_PROBLEM_KEY, "future windows are already recorded; check the clock, then `tidegate rewind`")
        else:
            log.info("no future windows are recorded any longer")
            clear_problem(_PROBLEM_KEY)

    def close(self) -> None:
        """Clear the health problem."""
        self._reported_error = None
        clear_problem(_PROBLEM_KEY)
