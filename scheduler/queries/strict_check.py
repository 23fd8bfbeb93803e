"""`check --strict`: the directories, programs and `call` targets that do not exist on this machine."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import read_text
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tidegate.scheduler.executors.local.env_file import read_env_file
from tidegate.scheduler.executors.local.shell import build_command
from tidegate.scheduler.loader.diagnostics import format_for_display, quote_value
from tidegate.scheduler.model.dbt_spec import STEPS_MODULE, decode_spec
from tidegate.scheduler.model.definitions import (
    Definitions,
    ExternalCondition,
    JobDefinition,
    NotificationTarget,
    Problem,
    SourceLocation,
    StepDefinition,
)
from tidegate.scheduler.model.variables import expand_references, render_expandable
from tidegate.signals.errors import InputError

_INTERPRETER_TIMEOUT_SECONDS = 60
_POSIX_SHELL = re.compile(r"(ba|da)?sh")
# A literal first word, after comments, `set` lines and assignments. Later commands may depend on earlier ones.
_FIRST_PROGRAM = re.compile(
    r"\s*(?:(?:#|set [-+][\w ]*(?=\n)).*\n\s*)*+(?:(?!PATH=)\w+=[\w./:-]*[ \t]+)*+(?:exec[ \t]+)?"
    r"(?P<program>[\w./~][\w./+-]*+)(?=$|[\s;|&])(?!\s*\()"
)
_PROGRAM_FIX = "install it, correct its path, or make it executable with chmod +x"


class _Interpreter(NamedTuple):
    python: str
    project_directory: str
    working_directory: str
    python_path: str


def find_missing_targets(definitions: Definitions) -> list[Problem]:
    """Return an error for each missing `cwd`, `python`, program or `call` target. None of the user's code is run."""
    checker = _TargetChecker(definitions)
    if definitions.settings:
        checker.check_commands(None, "notify", definitions.settings.notify)
    for job in definitions.jobs.values():
        checker.check_commands(job, "depends_on", job.waits)
        checker.check_commands(job, "notify", job.notify)
        for step in job.steps:
            if not step.image:  # its programs are in the image
                checker.check_step(job, step)
    checker.check_calls()
    return sorted(dict.fromkeys(checker.problems), key=lambda problem: (problem.file, problem.line))


class _TargetChecker:
    def __init__(self, definitions: Definitions) -> None:
        self.problems: list[Problem] = []
        self._definitions = definitions
        self._directory = str(definitions.path.parent)
        self._calls: dict[_Interpreter, list[tuple[JobDefinition, StepDefinition]]] = defaultdict(list)

    def check_commands(
        self, job: JobDefinition | None, key: str, entries: Sequence[NotificationTarget | ExternalCondition]
    ) -> None:
        for entry in entries:
            if entry.command:
                self._check_programs(job, key, StepDefinition(key, run=entry.command), self._directory)

    def check_step(self, job: JobDefinition, step: StepDefinition) -> None:
        subject = f"step {quote_value(step.name)}"
        directory = os.path.join(self._directory, os.path.expanduser(step.cwd or ""))
        if not os.path.isdir(directory):
            self._add_error(
                job, f"{subject}: cwd {quote_value(step.cwd or '')} is not a directory", "create or correct it"
            )
        elif step.call is None:
            self._check_programs(job, subject, step, directory)
        elif not (python := _find_program(step.python or sys.executable, self._directory, os.environ.get("PATH"))):
            self._add_error(job, f"{subject}: python {quote_value(step.python or '')} was not found", _PROGRAM_FIX)
        elif (python_path := self._resolve_variable(step, "PYTHONPATH", "")) is not None:
            self._calls[_Interpreter(python, self._directory, directory, python_path)].append((job, step))
        if step.call and step.call.startswith(f"{STEPS_MODULE}:") and step is job.steps[0]:
            self._check_programs(
                job, "dbt", replace(step, call=None, run=(decode_spec(step.env).executable,)), directory
            )

    def check_calls(self) -> None:
        for interpreter, steps in self._calls.items():
            causes = _find_missing_calls(interpreter, sorted({step.call for _, step in steps if step.call}))
            for job, step in steps:
                if step.call in causes:
                    message = f"step {quote_value(step.name)}: call {quote_value(step.call)}: {causes[step.call]}"
                    self._add_error(job, message, "correct the name, or set `cwd`, `python` or PYTHONPATH")

    def _check_programs(self, job: JobDefinition | None, subject: str, step: StepDefinition, directory: str) -> None:
        search_path = self._resolve_variable(step, "PATH", os.defpath)
        try:
            programs = list(_iterate_programs(step))
        except ValueError as error:
            self._add_error(job, f"{subject}: {error}", None)
            return
        for program in programs:
            if (search_path is not None or os.sep in program) and not _find_program(program, directory, search_path):
                self._add_error(job, f"{subject}: the program {quote_value(program)} was not found", _PROGRAM_FIX)

    def _resolve_variable(self, step: StepDefinition, name: str, default: str) -> str | None:
        """Return the value that an attempt would get, or None if it depends on a template or an unset variable."""
        variables = dict(os.environ)
        if step.env_file:
            with suppress(InputError):  # a file of secrets is often absent in CI
                variables |= read_env_file(os.path.join(self._directory, os.path.expanduser(step.env_file)))
        if name not in step.env:
            return variables.get(name, default)
        if re.search(r"\{[{%#]", step.env[name]):
            return None
        try:
            return expand_references(render_expandable(step.env[name], str), variables)
        except InputError:
            return None

    def _add_error(self, job: JobDefinition | None, message: str, fix: str | None) -> None:
        location = self._definitions.locations[job.name] if job else SourceLocation(self._definitions.path.name, 1)
        message = f"job {quote_value(job.base_name)}: {message}" if job else message
        self.problems.append(
            Problem(location.file, location.line, format_for_display(message), fix, job.base_name if job else None)
        )


def _iterate_programs(step: StepDefinition) -> Iterator[str]:
    """Yield the program that `step` starts, and the first one that this starts if it is a shell or `env`."""
    command = build_command(step)
    yield command.program
    name = Path(command.program).name
    if command.script is not None:
        if name == "env" and re.fullmatch(r"\w[\w.+-]*", command.arguments[-1]) and len(command.arguments) > 1:
            yield command.arguments[-1]
    elif isinstance(step.run, str) and _POSIX_SHELL.fullmatch(name):
        match = _FIRST_PROGRAM.match(step.run)
        if match and match["program"] not in _list_shell_builtins():
            yield match["program"]


@cache
def _list_shell_builtins() -> frozenset[str]:
    shell = build_command(StepDefinition("builtins", run="compgen -b -k", shell=None))
    try:
        listing = subprocess.run(shell.arguments, executable=shell.program, capture_output=True, text=True).stdout
    except OSError:
        return frozenset()
    return frozenset(listing.split())


def _find_program(program: str, directory: str, search_path: str | None) -> str | None:
    """Return the executable file for `program`. Relative paths, also in `search_path`, start at `directory`."""
    program = os.path.expanduser(program)
    if os.sep in program:
        return shutil.which(os.path.join(directory, program))
    entries = (os.path.join(directory, entry) for entry in (search_path or os.defpath).split(os.pathsep))
    return shutil.which(program, path=os.pathsep.join(entries))


def _find_missing_calls(interpreter: _Interpreter, targets: list[str]) -> dict[str, str]:
    script = read_text("tidegate.scheduler.executors", "find_call_targets.py")
    try:
        process = subprocess.run(
            [interpreter.python, "-B", "-c", script, interpreter.working_directory],
            input=json.dumps(targets),
            cwd=interpreter.project_directory,
            env=os.environ | {"PYTHONPATH": interpreter.python_path},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_INTERPRETER_TIMEOUT_SECONDS,
        )
        return dict(json.loads(process.stdout.splitlines()[-1]))
    except OSError, subprocess.TimeoutExpired, IndexError, ValueError, TypeError:
        return dict.fromkeys(targets, f"{interpreter.python} did not run as Python 3.8 or newer")
