"""Checks external conditions in threads, so that a slow disk or command does not block the event loop."""

import logging
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable

from tidegate.scheduler.executors.attempt_spec import build_instance_env, build_params_env
from tidegate.scheduler.model.changes import CheckCondition
from tidegate.scheduler.model.definitions import ExternalCondition
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.runtime.command_runner import CommandRunner
from tidegate.scheduler.templates.file_condition import has_matching_file
from tidegate.scheduler.templates.rendering import render_condition_path
from tidegate.signals.errors import InputError

log = logging.getLogger("tidegate")

_THREADS_PER_JOB = 4
_MIN_TIMEOUT_SECONDS = 60.0


class ConditionPoller:
    """Gives each job its own threads, so that one job's hanging command never delays another job's checks."""

    def __init__(self, project: Project, report_result: Callable[[CheckCondition, bool], None]) -> None:
        self._directory = project.directory
        self._report_result = report_result
        self._commands = CommandRunner(project)
        self._logged_failures: set[tuple[str, ExternalCondition]] = set()
        self._lock = threading.Lock()
        self._queues: dict[str, deque[CheckCondition]] = defaultdict(deque)
        self._thread_counts: Counter[str] = Counter()

    def start(self, check: CheckCondition) -> None:
        """Queue `check`. Its result is passed to `report_result`, in another thread."""
        job = check.execution.job_id
        with self._lock:
            self._queues[job].append(check)
            if self._thread_counts[job] == _THREADS_PER_JOB:
                return
            self._thread_counts[job] += 1
        threading.Thread(target=self._process_queue, args=(job,), name="condition", daemon=True).start()

    def close(self) -> None:
        """Discard the queued checks, and kill the running commands."""
        with self._lock:
            self._queues.clear()
        self._commands.close()

    def _process_queue(self, job: str) -> None:
        while True:
            with self._lock:
                if not self._queues[job]:
                    self._thread_counts[job] -= 1
                    return
                check = self._queues[job].popleft()
            try:
                is_ready = self._is_ready(check)
            except (InputError, OSError, ValueError) as error:
                log.warning("%s %s cannot check %s: %s", job, check.instance.id, check.condition, error)
                is_ready = False
            self._report_result(check, is_ready)

    def _is_ready(self, check: CheckCondition) -> bool:
        job, condition = check.execution.job_id, check.condition
        if check.execution.ended_at is not None:
            return False
        if condition.command is None:
            path = render_condition_path(
                self._directory, condition.file or "", job, check.instance, check.timeline, check.matrix, check.params
            )
            return has_matching_file(self._directory, path)
        timeout = max(condition.poll, _MIN_TIMEOUT_SECONDS)
        if condition.cutoff:
            timeout = min(timeout, max(condition.cutoff.max_wait, 1.0))
        error = self._commands.run(
            condition.command, timeout, build_instance_env(check) | build_params_env(check.params)
        )
        if error and (job, condition) not in self._logged_failures:
            # Logged once, to distinguish a mistyped command from a condition that is not met yet.
            self._logged_failures.add((job, condition))
            log.info("%s %s waits for %s: %s", job, check.instance.id, condition, error)
        return error is None
