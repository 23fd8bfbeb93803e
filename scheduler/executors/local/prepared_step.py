"""A step as this machine's runners receive it."""

import os
import sys
from collections import ChainMap
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from tidegate.scheduler.executors.local.env_file import read_env_file
from tidegate.scheduler.executors.local.runner.wire import format_frame, format_mask_patterns
from tidegate.scheduler.executors.local.shell import build_command
from tidegate.scheduler.executors.secret_values import build_mask_patterns, resolve_secrets
from tidegate.scheduler.model.attempts import AttemptSpec
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.model.secrets import HIDDEN_VARIABLES
from tidegate.scheduler.model.variables import expand_references, omit_variables
from tidegate.signals.errors import InputError

# The variables that Python or the C library reads only as a process starts.
_STARTUP_PREFIXES = ("PYTHON", "LD_", "LC_", "MALLOC_", "GLIBC_")
_STARTUP_NAMES = frozenset({"TZ", "TZDIR", "LANG", "LOCPATH", "HOME"})


class Interpreter(NamedTuple):
    """What a runner must have been started with in order to run a call."""

    python: str = sys.executable
    startup_variables: tuple[tuple[str, str], ...] = ()


OWN_INTERPRETER = Interpreter()


class ResolvedAttempt(NamedTuple):
    """An attempt's complete environment, and the runners and processes that may run it."""

    env: dict[str, str]
    interpreter: Interpreter
    sharing_key: str  # equal for attempts that may share a process, and empty for one that needs a new process
    mask_patterns: dict[bytes, str]  # see `build_mask_patterns`


class PreparedStep:
    """Everything that the attempts of one step have in common."""

    def __init__(self, step: StepDefinition, project_directory: Path) -> None:
        def resolve_path(path: str) -> str:
            return os.path.join(project_directory, os.path.expanduser(path))

        self.step = step  # referenced, so that its `id` is not reused
        self._project_directory = project_directory
        command = build_command(step)
        self.script = command.script
        self._env_file = step.env_file and resolve_path(step.env_file)
        self._expanded_names = step.list_expanded_names()
        self._startup_names = _list_startup_names(step.env)
        python = os.path.expanduser(step.python or sys.executable)
        self._interpreter = Interpreter(resolve_path(python) if os.sep in python else python)
        self._sharing_key = ""
        if step.reuse_process and step.call:
            self._sharing_key = _hash_values(step.python, step.cwd, sorted(step.env.items()))
        fields = (
            step.call or "",
            resolve_path(step.cwd) if step.cwd else project_directory,
            "" if step.timeout is None else step.timeout,
            step.kill_after,
            step.log_limit,
            step.background,
            command.program,
            len(command.arguments) + (command.script is not None),
            *command.arguments,
        )
        self._common_fields = "\0".join(map(str, fields))
        self._field_count = len(fields)

    def resolve_attempt(self, spec: AttemptSpec) -> ResolvedAttempt:
        """Read the `env_file` and the secrets, and expand references. Raise InputError if any is missing or invalid."""
        env, sharing_key, startup_names = spec.env, self._sharing_key, self._startup_names
        hidden_names: list[str] = []
        if HIDDEN_VARIABLES in env:
            env = dict(env)
            hidden_names = env.pop(HIDDEN_VARIABLES).split()
        file_variables: dict[str, str] = {}
        secrets: dict[str, str] = {}
        if self._env_file or self.step.secrets:
            file_variables = read_env_file(self._env_file) if self._env_file else {}
            secrets = resolve_secrets(self.step.secrets, self._project_directory, ChainMap(file_variables, os.environ))
            file_variables = omit_variables(file_variables, hidden_names)
            env = file_variables | env | secrets
            startup_names = _list_startup_names(env)
            sharing_key = sharing_key and _hash_values(
                sharing_key, sorted(file_variables.items()), sorted(secrets.items())
            )
        # Otherwise one job's values would remain in the process for another job's call.
        if sharing_key and ("TG_PARAMS" in env or "TG_MATRIX" in env or "TG_INSTANCES_FILE" in env):
            sharing_key = _hash_values(
                sharing_key, env.get("TG_PARAMS"), env.get("TG_MATRIX"), "TG_INSTANCES_FILE" in env
            )
        if self._expanded_names:
            own_values = {name: value for name, value in env.items() if name.startswith("TG_")}
            inherited = omit_variables(os.environ, hidden_names) if hidden_names else os.environ
            variables = ChainMap(own_values, secrets, file_variables, inherited)
            env = dict(env)
            for name in self._expanded_names:
                try:
                    env[name] = expand_references(env[name], variables)
                except InputError as error:
                    raise InputError(f"env {name}: {error}") from None
        interpreter = self._interpreter if self.step.call else OWN_INTERPRETER
        if self.step.call and startup_names:
            interpreter = Interpreter(interpreter.python, tuple((name, env[name]) for name in startup_names))
        return ResolvedAttempt(env, interpreter, sharing_key, build_mask_patterns(secrets) if secrets else {})

    def encode_launch(
        self, launch_id: str, log_path: str, attempt: ResolvedAttempt, script_path: str, output_path: str
    ) -> bytes:
        """Return the frame that `runner.wire.Launch` reads. Raise ValueError if a value holds a NUL character."""
        env, script = attempt.env | {"TG_OUTPUT": output_path}, () if self.script is None else (script_path,)
        patterns = format_mask_patterns(attempt.mask_patterns) if attempt.mask_patterns else ""
        fields = (launch_id, log_path, attempt.sharing_key, patterns, self._common_fields, *script, *env, *env.values())
        payload = "\0".join(fields).encode("utf-8", "surrogateescape")
        if payload.count(0) != len(fields) + self._field_count - 2:
            raise ValueError("its command or environment holds a NUL character")
        return format_frame(payload)


def _list_startup_names(env: dict[str, str]) -> list[str]:
    return sorted(name for name in env if name.startswith(_STARTUP_PREFIXES) or name in _STARTUP_NAMES)


def _hash_values(*values: object) -> str:
    return blake2b(ascii(values).encode(), digest_size=16).hexdigest()
