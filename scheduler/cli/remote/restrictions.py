"""Restricts the command tree for one client. It modifies the tree, so only that client's process may call it."""

from binascii import b2a_base64
from collections.abc import Callable, Container
from functools import partial
from typing import Any, NamedTuple, NoReturn

import click

from tidegate.scheduler.cli.remote.output_file import OutputFile
from tidegate.scheduler.remote.frames import Frame
from tidegate.signals.errors import InputError


def list_commands(command: click.Command, name: str = "") -> dict[str, click.Command]:
    """Return `command` and all that it contains, by full name, as in `user add`."""
    commands = {name: command}
    for child_name, child in getattr(command, "commands", {}).items():
        commands |= list_commands(child, f"{name} {child_name}".strip())
    return commands


def restrict_commands(
    root: click.Command, allowed_names: Container[str], authorize: Callable[[str, dict[str, Any]], None]
) -> None:
    """Refuse other commands than `allowed_names` before they are parsed, and call `authorize` before the rest run."""

    def refuse_command(name: str, *arguments: object, **keywords: object) -> NoReturn:
        raise InputError(f"a service does not execute `{name}` for this client")

    def invoke_authorized(name: str, invoke: Callable[[click.Context], object], ctx: click.Context) -> object:
        authorize(name, ctx.params)
        return invoke(ctx)

    for name, command in list_commands(root).items():
        if isinstance(command, click.Group):
            continue
        if name in allowed_names:
            vars(command)["invoke"] = partial(invoke_authorized, name, command.invoke)
        else:
            vars(command)["make_context"] = partial(refuse_command, name)


def restrict_file_parameters(root: click.Command, send_frame: Callable[[Frame], None]) -> None:
    """Make an `OutputFile` write to the client, and refuse any other path without accessing it."""
    for command in list_commands(root).values():
        for parameter in command.params:
            if isinstance(parameter.type, OutputFile):
                parameter.type = _ClientFileType(send_frame)
            elif isinstance(parameter.type, click.Path | click.File):
                parameter.type = click.types.convert_type(_refuse_path)


def _refuse_path(value: str) -> NoReturn:
    raise ValueError("a remote command cannot name a file on the server")


class _ClientFileType(OutputFile):
    def __init__(self, send_frame: Callable[[Frame], None]) -> None:
        super().__init__()
        self._send_frame = send_frame

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return _ClientFile(self._send_frame, param.name if param else None)


class _ClientFile(NamedTuple):
    send_frame: Callable[[Frame], None]
    parameter_name: str | None

    def write_text(self, text: str, encoding: str) -> None:
        self.send_frame({"file": self.parameter_name, "data": b2a_base64(text.encode(encoding)).decode()})
