"""Executes one client's command or method call, in a process that the command server has forked for it."""

import hmac
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from tidegate.scheduler.api import Tidegate
from tidegate.scheduler.cli.remote.client import TERMINAL_VARIABLES
from tidegate.scheduler.cli.remote.client_connection import ClientConnection
from tidegate.scheduler.cli.remote.restrictions import restrict_commands, restrict_file_parameters
from tidegate.scheduler.cli.remote.routing import ServiceContext
from tidegate.scheduler.model.users import Role
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.remote.frames import KEEP_ALIVE_SECONDS, Frame, build_error_frame
from tidegate.scheduler.remote.permissions import DELEGATED_COMMANDS, REQUIRED_ROLES, authorize_operation
from tidegate.scheduler.remote.target import URL_VARIABLE
from tidegate.signals.errors import InputError, TidegateError
lazy from tidegate.scheduler.remote.method_calls import execute_method
lazy from tidegate.scheduler.web.server_process import serve_http

_REMOTE_NICENESS = 10
_LOCAL_KEEP_ALIVE_SECONDS = 0.25
_MAX_CLOCK_DIFFERENCE_SECONDS = 2.0
_MAX_TERMINAL_SIZE = 2000
_UNRELATED_VARIABLES = ("TIDEGATE_CONFIG", "TIDEGATE_TOKEN", "TIDEGATE_READ_TOKEN", URL_VARIABLE)


class ServerSettings(NamedTuple):
    local_key: str  # in the state directory; it admits only `DELEGATED_COMMANDS`
    web_key: str  # for `serve` and its web process, which has authenticated the user and the role
    code_signature: str  # when the service started


class _CommandRequest(msgspec.Struct):
    command: list[str]
    terminals: list[str]
    encoding: str
    variables: dict[str, str]


def handle_connection(
    connection: socket.socket, root: click.Command, project: Project, settings: ServerSettings
) -> None:
    """Read one request, execute it and send its frames. The process must exit afterwards."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    client = ClientConnection(connection)
    credentials = client.read_frame()
    key = os.fsencode(str(credentials.get("key")))
    has_web_key = hmac.compare_digest(key, settings.web_key.encode())
    if has_web_key and credentials.get("is_web_process"):
        set_process_name("tidegate-web")
        serve_http(connection, project)
        return
    request = client.read_frame()
    try:
        if has_web_key:
            client.start_threads(KEEP_ALIVE_SECONDS)
            _execute_remote_request(client, root, project, request, credentials["actor"], credentials["role"])
        elif hmac.compare_digest(key, settings.local_key.encode()):
            client.start_threads(_LOCAL_KEEP_ALIVE_SECONDS)
            _validate_local_request(project, request, settings)
            _execute_local_request(client, root, project, request)
    except (TidegateError, OSError, TypeError) as error:
        client.send_frame(build_error_frame(error))
    except KeyboardInterrupt:
        client.send_frame({"exit_code": 130})
    except Exception:
        traceback.print_exc(file=sys.__stderr__)
        client.send_frame(build_error_frame(TidegateError("the command crashed; the log of `serve` has the error")))


def set_process_name(name: str) -> None:
    """Set the name that `top` shows. A forked process has the command line of `serve`."""
    with suppress(OSError):
        Path("/proc/self/comm").write_text(name)


def _execute_remote_request(
    client: ClientConnection, root: click.Command, project: Project, request: Frame, actor: str, role: Role
) -> None:
    os.nice(_REMOTE_NICENESS)
    os.environ["TIDEGATE_CONFIG"] = str(project.path)
    project.command_options = ["--url", str(request["url"])] if request.get("url") else []
    if isinstance(request.get("method"), str) and isinstance(request.get("arguments"), dict):
        with Tidegate(project, actor=actor) as tidegate:
            execute_method(tidegate, request, role, client.send_frame)
        return
    restrict_commands(root, REQUIRED_ROLES, partial(authorize_operation, actor=actor, role=role))
    restrict_file_parameters(root, client.send_frame)
    _execute_command(client, root, ServiceContext(project, actor), request)


def _validate_local_request(project: Project, request: Frame, settings: ServerSettings) -> None:
    """Raise `InputError` if the client could compute another result, so that it executes the command itself."""
    if not (
        request["jobs_file"] == str(project.path)
        and request["jobs_file_inode"] == project.path.stat().st_ino
        and request["code_signature"] == settings.code_signature
        and abs(request["time"] - time.time()) < _MAX_CLOCK_DIFFERENCE_SECONDS
        and _select_project_variables(request["environment"]) == _select_project_variables(os.environ)
    ):
        raise InputError("the client has another jobs file, installation, clock or environment")


def _select_project_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that affect the loaded definitions or the connection to the store."""
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(("TIDEGATE_", "PG")) or name == "HOME"
        if name not in _UNRELATED_VARIABLES
    }


def _execute_local_request(client: ClientConnection, root: click.Command, project: Project, request: Frame) -> None:
    os.chdir(request["working_directory"])
    os.environ.clear()
    os.environ.update(request["environment"])
    time.tzset()
    definitions = project.get_definitions()
    if project.file_with_writer:
        raise InputError("a process is still writing a jobs file")
    restrict_commands(root, DELEGATED_COMMANDS, lambda name, arguments: None)
    # A new project has no settings from an earlier version of the files, as in the client.
    _execute_command(client, root, ServiceContext(Project.from_definitions(definitions), None), request)


def _execute_command(client: ClientConnection, root: click.Command, context: ServiceContext, frame: Frame) -> None:
    try:
        request = msgspec.convert(frame | {"command": []}, _CommandRequest)
        request.command = [str(argument) for argument in frame["command"]]  # msgspec rejects surrogates
        client.replace_standard_streams(request.terminals, request.encoding)
    except (msgspec.ValidationError, LookupError) as error:
        raise InputError(f"the request is invalid: {error}") from None
    for name in TERMINAL_VARIABLES:
        os.environ.pop(name, None)
        if (value := request.variables.get(name)) is not None:
            is_size = name in ("COLUMNS", "LINES")
            if not is_size or (value.isdecimal() and len(value) < 10):
                os.environ[name] = str(min(int(value), _MAX_TERMINAL_SIZE)) if is_size else value
    try:
        root.main(request.command, prog_name="tidegate", obj=context)
    except SystemExit as system_exit:
        sys.stdout.flush()
        sys.stderr.flush()
        client.send_frame({"exit_code": system_exit.code or 0})
