"""APScheduler times the service's work. A fire only wakes the event loop: the cursors decide what is due."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.date import DateTrigger

from tidegate.signals.errors import InputError
from tidegate.signals.schedule.timeline import ScheduleVersion, Timeline
from tidegate.signals.time.durations import format_duration

log = logging.getLogger("tidegate")

_EXECUTOR_ALIAS = "tidegate"
_CLOCK_JUMP_SECONDS = 5.0
_scheduler_log = logging.getLogger("apscheduler.scheduler.tidegate")
for _logger in (_scheduler_log, logging.getLogger(f"apscheduler.executors.{_EXECUTOR_ALIAS}")):
    _logger.setLevel(logging.WARNING)  # they log every run


class TimelineTrigger(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own cron trigger reads weekdays and the two day fields differently from cron."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        """Return the timeline's first fire time after `now`, or None if there is none."""
        try:
            fired = self.timeline.find_last_fired(now.timestamp())
            return datetime.fromtimestamp(self.timeline.find_after(fired.boundary).fires_at, UTC)
        except InputError:  # a trigger that raises would kill APScheduler's thread
            return None


class _DelayTrigger(BaseTrigger):  # type: ignore[misc]
    """Fires at once, and then after each delay. `IntervalTrigger` would enumerate every run that a clock jump skips."""

    def __init__(self, seconds: float) -> None:
        self._delay = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + self._delay if previous_fire_time else now


class _RewindingJobStore(MemoryJobStore):  # type: ignore[misc]
    """Makes every job due when the clock steps back, since APScheduler would wait for it to catch up."""

    _checked_at = datetime.min.replace(tzinfo=UTC)

    def get_due_jobs(self, now: datetime) -> Any:
        if now < self._checked_at:
            for job in self.get_all_jobs():
                job.next_run_time = now
                self.update_job(job)
        self._checked_at = now
        return super().get_due_jobs(now)


class Timers:
    """Callbacks run in APScheduler's thread, however late they are, so they must not block."""

    def __init__(self) -> None:
        self._timeline_job_ids: dict[tuple[ScheduleVersion, ...], str] = {}
        self._wakeup_at: float | None = None
        self._scheduler = BackgroundScheduler(
            executors={_EXECUTOR_ALIAS: DebugExecutor()},
            jobstores={"default": _RewindingJobStore()},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
            timezone=UTC,
            logger=_scheduler_log,
        )
        self._scheduler.start()

    def add_periodic(self, seconds: float, callback: Callable[[], None]) -> None:
        """Call `callback` now, and then every `seconds`."""
        self._add_job(callback, _DelayTrigger(seconds))

    def add_periodic_task(self, seconds: float, task: Callable[[], None]) -> None:
        """Like `add_periodic`, for a `task` that may block. A run is skipped while the previous one continues."""
        thread: threading.Thread | None = None

        def start_task() -> None:
            nonlocal thread
            if not (thread and thread.is_alive()):
                # APScheduler's thread pool would delay the exit for a hung task, and would only log an exception.
                thread = threading.Thread(target=task, daemon=True)
                thread.start()

        self.add_periodic(seconds, start_task)

    def set_timelines(self, timelines: Iterable[Timeline], callback: Callable[[], None]) -> None:
        """Call `callback` at each fire time, with one trigger for each distinct timeline."""
        job_ids, timelines_by_versions = self._timeline_job_ids, {timeline.versions: timeline for timeline in timelines}
        self._scheduler.pause()  # or it would wake for every job added
        for versions in job_ids.keys() - timelines_by_versions.keys():
            self._scheduler.remove_job(job_ids.pop(versions))
        for versions in timelines_by_versions.keys() - job_ids.keys():
            job_ids[versions] = self._add_job(callback, TimelineTrigger(timelines_by_versions[versions]))
        self._scheduler.resume()

    def set_wakeup(self, timestamp: float, callback: Callable[[], None]) -> None:
        """Call `callback` once at `timestamp`, in place of the previous wake-up."""
        if timestamp != self._wakeup_at:
            self._wakeup_at = timestamp
            trigger = DateTrigger(datetime.fromtimestamp(timestamp, UTC), UTC)
            self._add_job(callback, trigger, id="wakeup", replace_existing=True)

    def recheck_clock(self) -> None:
        """Make APScheduler compute its sleep again, in case the clock stepped back while it last did."""
        self._scheduler.wakeup()

    def close(self) -> None:
        """Remove every trigger. A running task is not waited for."""
        self._scheduler.pause()
        self._scheduler.remove_all_jobs()  # waits for a dispatch in progress, which `shutdown` would make fail
        self._scheduler.shutdown(wait=False)

    def _add_job(self, callback: Callable[[], None], trigger: BaseTrigger, **options: Any) -> str:
        return str(self._scheduler.add_job(callback, trigger, executor=_EXECUTOR_ALIAS, **options).id)


class ClockJumpLogger:
    """Compares the wall clock with the monotonic clock, which also stops while the machine is suspended."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def check_clock(self) -> None:
        """Log any jump since the previous call."""
        jump = time.time() - time.monotonic() - self._offset
        self._offset += jump
        if jump > _CLOCK_JUMP_SECONDS:
            log.warning(
                "the clock jumped %s ahead, or the machine slept; missed fires follow catchup", format_duration(jump)
            )
        elif jump < -_CLOCK_JUMP_SECONDS:
            log.warning("the clock jumped %s back; no window fires twice", format_duration(-jump))
