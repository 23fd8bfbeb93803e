"""A project directory with a local executor, and the helpers that the executor tests share."""

import itertools
import textwrap
import time

import psutil

from tests.polling import wait_until
from tidegate.scheduler.executors.local.executor import LocalExecutor
from tidegate.scheduler.model.attempts import AttemptSpec
from tidegate.scheduler.model.definitions import FILE_STEP_DEFAULTS, StepDefinition

WAIT_FOR_GO_FILE = "until [ -e go ]; do sleep 0.02; done"
CALLS_SOURCE = """
import ctypes, os, signal, time

def do_nothing():
    pass

def print_instance(ctx):
    print(ctx.instance)

def print_pid():
    print(os.getpid())

def record_pid():
    with open("pid", "a") as file:
        print(os.getpid(), file=file)

def wait_for_go_file():
    record_pid()
    while not os.path.exists("go"):
        time.sleep(0.02)
    print("resumed")

def hold_gil():
    signal.signal(signal.SIGTERM, lambda *_: None)
    record_pid()
    while True:
        ctypes.PyDLL(None).system(b"sleep 600")
"""
# Each writes its process ID to `pid`, waits for `go`, and prints "resumed".
WAITING_STEPS = [
    {"run": f"echo $$ >> pid; {WAIT_FOR_GO_FILE}; echo resumed"},
    {"call": "calls:wait_for_go_file"},
    {"call": "calls:wait_for_go_file", "reuse_process": True},
]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class ExecutorProject:
    def __init__(self, directory):
        self.directory = directory
        self.state_directory = directory / ".tidegate"
        self._key_numbers = itertools.count()
        self.write_file("calls.py", CALLS_SOURCE)
        self.executor = None

    def open_executor(self, adopted_specs=(), **options):
        if self.executor:
            self.executor.close()
        self.executor = LocalExecutor(self.directory, self.state_directory, slots=4)
        self.executor.adopt_attempts(adopted_specs, **options)

    def write_file(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def build_spec(self, env=None, **step):
        key = f"attempt-{next(self._key_numbers)}"
        self.executor.expect_attempts([key])
        return AttemptSpec(
            key,
            StepDefinition("main", env=env or {}, **FILE_STEP_DEFAULTS | step),
            {"TG_INSTANCE": key, **(env or {})},
            f"job/{key}.log",
        )

    def start_attempt(self, **step):
        spec = self.build_spec(**step)
        self.executor.start([spec])
        return spec

    def wait_for_results(self, count, acknowledge=True):
        results, deadline = [], time.monotonic() + 30
        while len(results) < count:
            assert time.monotonic() < deadline, f"expected {count} results, received: {results}"
            results += self.executor.poll(1)
        assert len(results) == count
        if acknowledge:
            self.executor.acknowledge_results(results)
        return results

    def wait_for_result(self):
        return self.wait_for_results(1)[0]

    def run_attempt(self, **step):
        """Run one attempt, and return its result and its log."""
        spec = self.start_attempt(**step)
        return self.wait_for_result(), self.read_log(spec)

    def run_successfully(self, **step):
        """Run one attempt, assert that it succeeds, and return its log."""
        result, log = self.run_attempt(**step)
        assert result.ending == "ok", (result, log)
        return log

    def read_log(self, spec):
        path = self.state_directory / "logs" / spec.log
        return path.read_text() if path.is_file() else None

    def wait_for_pid(self, name="pid"):
        """Return the process ID that a step writes to the file `name`. A second start makes this raise ValueError."""
        path = self.directory / name
        return int(wait_until(lambda: path.exists() and path.read_text().endswith("\n") and path.read_text()))

    def list_runner_files(self):
        return list((self.state_directory / "runners").glob("*.*"))

    def list_supervisor_pids(self):
        headers = [path.read_bytes().split() for path in self.list_runner_files() if path.suffix == ".record"]
        return [int(header[1]) for header in headers]
