"""Runs the short commands that are not steps: checks of external conditions, and alerts."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress

from tidegate.scheduler.executors.local.executor import SECRETS
from tidegate.scheduler.model.secrets import list_source_variables
from tidegate.scheduler.model.variables import omit_variables
from tidegate.scheduler.project.project import Project
from tidegate.signals.errors import InputError
from tidegate.signals.time.durations import format_duration

_OUTPUT_TAIL_BYTES = 300


class CommandRunner:
    """Runs commands in the jobs file's directory, from any number of threads."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._lock = threading.Lock()
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._is_closed = False

    def run(
        self, command: str | tuple[str, ...], timeout: float, variables: Mapping[str, str], stdin: bytes = b""
    ) -> str | None:
        """Run `command` with the added environment `variables`. Return an error message, or None on success."""
        try:
            source_variables = list_source_variables(self._project.get_settings().secrets)
        except InputError:  # a `cancel` sends due alerts even then; they are retried
            return "the jobs file is invalid, so the variables that hold secrets are unknown"
        env = omit_variables(os.environ, {*SECRETS, *source_variables}) | dict(variables)
        env["TIDEGATE_CONFIG"] = str(self._project.path)
        # A file, not a pipe: a background process of the command would hold a pipe open.
        with tempfile.TemporaryFile() as output:
            with self._lock:
                if self._is_closed:
                    return "the scheduler is stopping"
                try:
                    process = subprocess.Popen(
                        command,
                        shell=isinstance(command, str),
                        cwd=self._project.directory,
                        env=env,
                        stdin=subprocess.PIPE,
                        stdout=output,
                        stderr=output,
                        start_new_session=True,
                    )
                except (OSError, ValueError) as error:
                    return f"cannot start: {error}"
                self._processes.add(process)
            try:
                process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired:
                _kill_process_group(process)
                process.wait()
                return f"timed out after {format_duration(timeout)}"
            finally:
                with self._lock:
                    self._processes.remove(process)
            if process.returncode == 0:
                return None
            output.seek(max(0, output.tell() - _OUTPUT_TAIL_BYTES))
            output_tail = output.read().decode(errors="replace").strip()
            return f"exit code {process.returncode}: {output_tail}".removesuffix(": ")

    def close(self) -> None:
        """Kill the running commands, since nothing will enforce their timeouts after this process exits."""
        with self._lock:
            self._is_closed = True
            for process in self._processes:
                _kill_process_group(process)


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
