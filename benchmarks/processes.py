"""The `tidegate` command in processes of its own, for the project in the current directory."""

import http.client
import json
import os
import secrets
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.harness import wait_until

COMMAND = Path(sys.executable).with_name("tidegate")
_BLOCKED_EXIT_CODE = 3
_TOKEN = secrets.token_urlsafe(32)


def translate_option_names(options):
    """Return `options` with the Python API's keywords renamed as on the command line and in HTTP."""
    return {{"start": "from", "end": "to"}.get(name, name): value for name, value in options.items()}


def run_command(*arguments, **options):
    """Run a `tidegate` command. `options` are named as in the Python API."""
    for name, value in translate_option_names(options).items():
        flag = "--" + name.replace("_", "-")
        if name == "params":
            arguments += tuple(f"--param={param_name}={param_value}" for param_name, param_value in value.items())
        else:
            arguments += (flag,) if value is True else (flag, str(value))
    environment = os.environ | {"TIDEGATE_TOKEN": _TOKEN} if "url" in options else None
    completed = subprocess.run([COMMAND, *arguments], stdin=subprocess.DEVNULL, capture_output=True, env=environment)
    if completed.returncode not in ((0, _BLOCKED_EXIT_CODE) if "no_wait" in options else (0,)):
        raise AssertionError(f"{arguments[0]} exited with {completed.returncode}: {completed.stderr.decode()[-300:]}")


def run_command_on_terminal(*arguments):
    controller, terminal = os.openpty()
    with subprocess.Popen([COMMAND, *arguments], stdout=terminal) as process:
        os.close(terminal)
        with suppress(OSError):  # a terminal's end of file
            while os.read(controller, 65536):
                pass
        os.close(controller)
    assert process.returncode == 0


@contextmanager
def run_in_background(*arguments, ready_text):
    """Run a command until the block ends. The block starts once the process has logged `ready_text`."""
    log = Path(f"{arguments[0]}.log")
    with log.open("w") as file:
        process = psutil.Popen(
            [COMMAND, *arguments], stdout=file, stderr=file, env=os.environ | {"TIDEGATE_TOKEN": _TOKEN}
        )
    try:
        wait_until(lambda: ready_text in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
        process.wait()


@contextmanager
def run_service():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with run_in_background("serve", "--port", str(port), ready_text="scheduling") as process:
        yield Service(process, port)


class Service:
    def __init__(self, process, port):
        self.process = process
        self.url = f"http://127.0.0.1:{port}"
        self._port = port

    def fetch_path(self, path, method="GET", body=None):
        headers = {"Authorization": f"Bearer {_TOKEN}", "Content-Type": "application/json"}
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=600)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            content = response.read()
        assert response.status < 300, f"{path} answered {response.status}: {content[:200]}"
        return content

    def measure_peak_megabytes(self):
        """Return the peak resident set size of the scheduler process."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def measure_tree_megabytes(self):
        """Return the proportional set size of the scheduler and all its descendants."""
        return self._aggregate_over_processes(lambda process: process.memory_full_info().pss) / 1e6

    def measure_tree_cpu_seconds(self):
        return self._aggregate_over_processes(lambda process: sum(process.cpu_times()[:4]))

    def _aggregate_over_processes(self, measure):
        total = 0
        for process in (self.process, *self.process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total
