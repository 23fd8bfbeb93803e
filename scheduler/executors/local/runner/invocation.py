"""Importing and calling a step's function, and describing how it ended."""

from __future__ import annotations

import os
import sys

from .wire import SUCCESS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .wire import Result

    Parameter = tuple[str, int, Any]  # name, kind, default

# The values of `inspect.Parameter.kind`. That module is slow to import, so plain functions do without it.
_POSITIONAL_ONLY, _POSITIONAL, _VAR_POSITIONAL, _KEYWORD_ONLY = range(4)
_CO_VARARGS = 0x04
_REQUIRED = object()
_CONTEXT = object()  # stands for the context in a function's prepared arguments
_CONTEXT_NAMES = ("ctx", "context")
_UNAVAILABLE = "unavailable-in-batch"
_INSTANCE_FIELDS = ("instance", "window_date", "fires_at")


class StepTerminated(SystemExit):
    """Raised in the function on a timeout or a stop. Unlike other exceptions, asyncio never swallows a SystemExit."""

    def __str__(self) -> str:
        return "the step received TERM, as it does on a timeout or a stop"


def raise_step_terminated(signal_number: int, frame: object) -> NoReturn:
    """Handle TERM by unwinding the function, so that its `finally` blocks run."""
    raise StepTerminated(128 + signal_number)


class Context:
    """The argument of a call: see `tidegate.context.Context`."""

    def __init__(self, env: dict[bytes, bytes]) -> None:
        self._env = env

    def __getattr__(self, name: str) -> object:
        if name == "instances":
            self.instances = self._read_instances()
            return self.instances
        value = None if name.startswith("_") else self._env.get(b"TG_" + name.upper().encode())
        if value is None:
            raise AttributeError(f"the context has no attribute {name!r}")
        text = os.fsdecode(value)
        if text == _UNAVAILABLE and name in _INSTANCE_FIELDS:
            raise AttributeError(
                f"ctx.{name} is unavailable in a job with `batch`; use ctx.window_start and ctx.window_end, "
                "which span the batch, or ctx.instances"
            )
        if name in ("fires_at", "window_start", "window_end"):
            return _parse_time(text)
        return int(text) if name == "attempt" else text

    @property
    def outputs(self) -> dict[str, dict[str, str]]:
        """The outputs of the steps that have succeeded, by step name."""
        import json

        return json.loads(self._env.get(b"TG_OUTPUTS", b"{}"))  # type: ignore[no-any-return]

    @property
    def matrix(self) -> dict[str, str]:
        """The job's value in each dimension of its matrix."""
        import json

        return json.loads(self._env.get(b"TG_MATRIX", b"{}"))  # type: ignore[no-any-return]

    @property
    def params(self) -> dict[str, str]:
        """The values of the job's parameters, by name."""
        import json

        return json.loads(self._env.get(b"TG_PARAMS", b"{}"))  # type: ignore[no-any-return]

    def set_output(self, name: str, value: object, instance: object = None) -> None:
        """Set an output to `str(value)`. `instance`, an ID or an entry of `instances`, limits it to one of a batch."""
        instance_id = instance["instance"] if isinstance(instance, dict) else getattr(instance, "instance", instance)
        line = f"{name}={value}" if instance_id is None else f"{instance_id}:{name}={value}"
        if "=" in name or "\n" in line or "\r" in line:
            raise ValueError(f"the output {name!r} must have a name without = and a value without a line break")
        # A batch calls this for each instance, and `open` would take most of the time.
        fd = os.open(self._env[b"TG_OUTPUT"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            remaining = (line + "\n").encode()
            while remaining:
                remaining = remaining[os.write(fd, remaining) :]
        finally:
            os.close(fd)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a namespace, since another process cannot import this module."""
        from types import SimpleNamespace

        names = [name[3:].decode().lower() for name in self._env if name.startswith(b"TG_")]
        if b"TG_INSTANCES_FILE" in self._env:
            names = [name for name in names if name not in _INSTANCE_FIELDS]
        names += ["instances", "matrix", "params"]
        return SimpleNamespace, (), {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        return f"<Context {self.job} {getattr(self, 'instance', 'batch')} {self.step}>"

    def _read_instances(self) -> list[Any]:
        import json
        from types import SimpleNamespace

        if (path := self._env.get(b"TG_INSTANCES_FILE")) is None:
            return [
                SimpleNamespace(
                    instance=self.instance,
                    window_start=self.window_start,
                    window_end=self.window_end,
                    outputs=self.outputs,
                )
            ]
        with open(path, encoding="utf-8") as file:
            members = [SimpleNamespace(**json.loads(line)) for line in file]
        shared = {
            step: {key: value for key, value in outputs.items() if ":" not in key}
            for step, outputs in self.outputs.items()
        }
        for member in members:
            own = getattr(member, "outputs", {})
            member.outputs = {step: {**outputs, **own.get(step, {})} for step, outputs in shared.items()}
            member.window_start, member.window_end = _parse_time(member.window_start), _parse_time(member.window_end)
        return members


def _parse_time(text: str) -> object:
    from datetime import datetime

    return datetime.fromisoformat(text.replace("Z", "+00:00"))


class StepFunction:
    """The function that `target`, in the form `module:function`, names. Creating this imports the module."""

    def __init__(self, target: str) -> None:
        self._target = target
        module_name, _, qualified_name = target.partition(":")
        __import__(module_name)
        self._function: Any = sys.modules[module_name]
        for name in qualified_name.split("."):
            self._function = getattr(self._function, name)
        self._positional, self._keyword = _bind_context(self._function)

    def call(self, env: dict[bytes, bytes]) -> None:
        """Call the function with a context made from `env`, and await its result for as long as that is awaitable."""
        context = Context(env)
        positional = [context if value is _CONTEXT else value for value in self._positional]
        value = self._function(*positional, **({self._keyword: context} if self._keyword else {}))
        if value is None:
            return
        if hasattr(type(value), "__await__"):
            import asyncio

            value = asyncio.run(_await_result(value))
        if type(value).__name__ in ("generator", "async_generator") and value.__name__ == self._get_name():
            raise TypeError(f"{self._target} is a generator, so calling it does nothing; remove its `yield`")

    def _get_name(self) -> str | None:
        function = getattr(self._function, "func", self._function)  # of a `functools.partial`
        return getattr(function, "__name__", "__call__")


async def _await_result(value: Any) -> Any:
    while hasattr(type(value), "__await__"):
        value = await value
    return value


def _bind_context(function: Any) -> tuple[list[Any], str | None]:
    """Return the positional arguments for `function`, and the keyword that takes the context, if any."""
    parameters = _list_parameters(function)
    defaults: list[Any] = []
    if parameters and parameters[0][1] <= _POSITIONAL and parameters[0][2] is _REQUIRED:
        return [_CONTEXT], None
    for name, kind, _ in parameters:
        if name in _CONTEXT_NAMES and kind in (_POSITIONAL, _KEYWORD_ONLY):
            return [], name
    if parameters and parameters[0][1] == _KEYWORD_ONLY and parameters[0][2] is _REQUIRED:
        return [], parameters[0][0]
    for name, kind, default in parameters:
        if kind == _VAR_POSITIONAL and hasattr(function, "__wrapped__"):  # a decorator that forwards its arguments
            return _bind_context(function.__wrapped__)
        if kind == _VAR_POSITIONAL or (kind == _POSITIONAL_ONLY and name in _CONTEXT_NAMES):
            return [*defaults, _CONTEXT], None
        defaults.append(default)
    return [], None


def _list_parameters(function: Any) -> list[Parameter]:
    if type(function) is not type(_list_parameters) or hasattr(function, "__signature__"):
        import inspect

        try:
            declared = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            return []
        return [(item.name, item.kind, _REQUIRED if item.default is item.empty else item.default) for item in declared]
    code, defaults = function.__code__, function.__defaults__ or ()
    positional_count = code.co_argcount
    defaults = (_REQUIRED,) * (positional_count - len(defaults)) + defaults
    parameters: list[Parameter] = [
        (name, _POSITIONAL_ONLY if index < code.co_posonlyargcount else _POSITIONAL, defaults[index])
        for index, name in enumerate(code.co_varnames[:positional_count])
    ]
    if code.co_flags & _CO_VARARGS:
        parameters.append(("", _VAR_POSITIONAL, None))
    keyword_names = code.co_varnames[positional_count : positional_count + code.co_kwonlyargcount]
    keyword_defaults = function.__kwdefaults__ or {}
    return parameters + [(name, _KEYWORD_ONLY, keyword_defaults.get(name, _REQUIRED)) for name in keyword_names]


def report_exception(error: BaseException) -> Result:
    """Print `error` as Python would, without the runner's frames, and return the attempt's result."""
    if isinstance(error, SystemExit) and not isinstance(error, StepTerminated):
        return _report_exit(error.code)
    traceback = _remove_runner_frames(error.__traceback__)
    for hook in (sys.excepthook, sys.__excepthook__):
        try:
            hook(type(error), error.with_traceback(traceback), traceback)
            break
        except BaseException:
            continue
    name, text = type(error).__name__, _convert_to_text(error)
    return b"failed", 1, f"{name}: {text}" if text else name


def _report_exit(code: object) -> Result:
    if code is None or (isinstance(code, int) and not int(code)):
        return SUCCESS
    if isinstance(code, int):
        return b"failed", int(code), f"exited with code {_convert_to_text(int(code))}"
    text = _convert_to_text(code)
    try:
        print(text, file=sys.stderr)
    except Exception:  # the step has closed or replaced the stream
        pass
    return b"failed", 1, text


def _convert_to_text(value: object) -> str:
    try:
        return str.__str__(str(value))
    except BaseException:
        return "(its conversion to text failed)"


def _remove_runner_frames(traceback: Any) -> Any:
    kept_entries: list[Any] = []
    while traceback:
        module_name = str(traceback.tb_frame.f_globals.get("__name__"))
        is_internal = module_name.startswith((f"{__package__}.", "importlib._bootstrap", "_frozen_importlib"))
        if not (is_internal or (module_name.startswith("asyncio.") and not kept_entries)):
            kept_entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept_entries):
        entry.tb_next, traceback = traceback, entry
    return traceback
