"""A project in a temporary directory, controlled through the command line and the Python API."""

import json
import os
import subprocess
import sys
from contextlib import chdir, nullcontext, suppress

import psutil
import yaml
from click.testing import CliRunner
from freezegun import freeze_time

from tests.polling import wait_until
from tidegate import Tidegate
from tidegate.scheduler.cli.main import cli

# Steps that tests can count, fail and block. Each start appends a line to the file that `read_start_log` reads.
RECORDING_STEP = 'echo "$TG_JOB $TG_INSTANCE $TG_STEP" >> ledger'
CONDITIONAL_FAILURE_STEP = RECORDING_STEP + '; test ! -e "fail-$TG_JOB-$TG_INSTANCE" -a ! -e "fail-$TG_STEP"'
BLOCKING_STEP = (
    RECORDING_STEP + '; echo $$ > "pid-$TG_EXECUTE_ID"; until [ -e go -o -e "go-$TG_EXECUTE_ID" ]; do sleep 0.02; done'
)


class ProjectFixture:
    def __init__(self, directory, transport=None):
        self.directory = directory
        self.transport = transport
        self.path = directory / "tidegate.yaml"
        self._processes = []

    def write(self, jobs, **settings):
        """Replace the jobs file atomically. `jobs` is a dict of jobs, or the whole file as text."""
        text = jobs if isinstance(jobs, str) else yaml.safe_dump({**settings, "jobs": jobs}, sort_keys=False)
        temporary_file = self.directory / "draft"
        temporary_file.write_text(text)
        temporary_file.replace(self.path)
        return self

    def run(self, *arguments, code=0, stdin=None):
        """Run a command in this process, where freezegun applies, and return its result. Steps are real processes."""
        arguments = [str(argument) for argument in arguments]
        with (
            chdir(self.directory),
            self.transport.serve_command(self.path, arguments) if self.transport else nullcontext() as env,
        ):
            result = CliRunner().invoke(cli, arguments, input=stdin, env=env, catch_exceptions=False)
        assert code is None or result.exit_code == code, f"exit {result.exit_code}:\n{result.output}"
        return result

    def run_json(self, *arguments, code=0):
        return json.loads(self.run(*arguments, "--json", code=code).stdout)

    def get_states(self, job):
        return {row["instance"]: row["state"] for row in self.run_json("status", job)}

    def get_executions(self, job, instance):
        return self.run_json("show", job, instance)["executions"]

    def serve_once(self, at, code=0):
        """Run `serve --once` with the clock set to the UTC time `at`, and return its result."""
        with freeze_time(at, tick=True):
            return self.run("serve", "--once", "--no-web", code=code)

    def open_api(self):
        return Tidegate(self.path)

    def spawn_command(self, *arguments, env=None, **options):
        """Start a command in a new process and return it. Its output goes to the file `process.log`."""
        log = self.directory / f"process-{len(self._processes)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tidegate", *map(str, arguments)],
                cwd=self.directory,
                env={**os.environ, **(env or {})},
                **{"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, **options},
            )
        process.log = log
        self._processes.append(process)
        return process

    def start_service(self, *arguments, **options):
        process = self.spawn_command("serve", *(arguments or ["--no-web"]), **options)
        wait_until(lambda: any(text in process.log.read_text() for text in ("scheduling", "standing by")))
        return process

    def read_start_log(self):
        file = self.directory / "ledger"
        return file.read_text().splitlines() if file.exists() else []

    def wait_for_blocking_step(self):
        """Wait until a step runs `BLOCKING_STEP`, and return its process."""
        pids = wait_until(lambda: "".join(file.read_text() for file in self.directory.glob("pid-*")).split())
        return psutil.Process(int(pids[0]))

    def create_file(self, name):
        (self.directory / name).touch()

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        # Steps outlive their scheduler by design, so those whose working directory is the project's are killed here.
        for process in psutil.process_iter(["cwd"]):
            if process.info["cwd"] == str(self.directory) and process.pid != os.getpid():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
