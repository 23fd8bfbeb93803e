"""The command server: a child of `serve` that forks a process for each client's command, and the web process.

It is forked before `serve` opens the store or starts a thread, so it shares the memory of the modules and the
definitions, and holds no connection or lock. No command runs in the scheduler's process.
"""

import gc
import json
import logging
import os
import secrets
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

import click

from tidegate.scheduler.cli.remote.request_handler import ServerSettings, handle_connection, set_process_name
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.remote.frames import build_error_frame, encode_frame
from tidegate.scheduler.remote.local_endpoint import (
    ENDPOINT_FILE_NAME,
    Endpoint,
    compute_code_signature,
    is_same_user,
    read_endpoint,
)
from tidegate.signals.errors import TidegateError

log = logging.getLogger("tidegate")

MAX_RUNNING_COMMANDS = 64

_POLL_SECONDS = 2.0
# Every delegated command would otherwise import these again.
_PRELOADED_MODULES = (
    "tidegate.scheduler.cli.cause_output",
    "tidegate.scheduler.cli.status_grid",
    "tidegate.scheduler.cli.status_output",
    "tidegate.scheduler.project.pairing",
    "tidegate.scheduler.store.repositories.summaries",
    "tidegate.scheduler.store.sqlite.database",
)


class CommandServer:
    """The handle that `serve` has. The server's process exits when `serve` does, for any reason."""

    def __init__(self, root: click.Command, project: Project) -> None:
        address = f"\0tidegate-{secrets.token_hex()}"
        self._settings = ServerSettings(secrets.token_hex(), secrets.token_hex(), compute_code_signature())
        self.web_endpoint = Endpoint(address, self._settings.web_key)
        self._local_endpoint = Endpoint(address, self._settings.local_key)
        self._jobs_file = project.path
        self._listener = socket.create_server(address, family=socket.AF_UNIX)
        self._control_socket, self._child_control_socket = socket.socketpair()
        self._closed = threading.Event()
        self._monitor: threading.Thread | None = None
        project = Project.from_definitions(project.get_definitions())
        for module in _PRELOADED_MODULES:
            __import__(module)
        gc.freeze()  # a collection would write to the shared pages
        self._pid = fork_process(partial(self._run_server, root, project))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        if self._monitor:
            self._monitor.join()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        for connection in (self._listener, self._control_socket, self._child_control_socket):
            connection.close()

    def publish_endpoint(self, state_directory: Path) -> None:
        """Name the server in `state_directory` whenever no other one is named there, and restart it if it exits."""
        self._write_endpoint_file(state_directory)
        self._monitor = threading.Thread(target=self._monitor_server, args=(state_directory,), name="commands")
        self._monitor.start()

    def _run_server(self, root: click.Command, project: Project) -> None:
        self._control_socket.close()
        serve_connections(self._listener, self._child_control_socket, root, project, self._settings)

    def _monitor_server(self, state_directory: Path) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            self._write_endpoint_file(state_directory)
            with suppress(OSError):  # it is tried again at the next poll
                if _has_exited(self._pid):
                    log.error("the command server has exited; restarting it")
                    self._pid = self._spawn_server()

    def _spawn_server(self) -> int:
        """Return the PID of a new interpreter, since this process now has threads and cannot safely fork."""
        self._control_socket.sendall(json.dumps([str(self._jobs_file), self._settings]).encode())
        descriptors = ((self._child_control_socket, 0), (self._listener, 1))
        return os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-m", "tidegate.scheduler.cli.command_server_process"],
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, source.fileno(), target) for source, target in descriptors],
        )

    def _write_endpoint_file(self, state_directory: Path) -> None:
        if (endpoint := read_endpoint(state_directory)) == self._local_endpoint:
            return
        with suppress(OSError):
            if endpoint:
                endpoint.connect().close()
                return
        # Without the file, commands are only slower.
        with suppress(OSError), tempfile.NamedTemporaryFile("w", dir=state_directory, delete_on_close=False) as file:
            json.dump(self._local_endpoint, file)
            file.flush()
            os.replace(file.name, state_directory / ENDPOINT_FILE_NAME)


def serve_connections(
    listener: socket.socket,
    control_socket: socket.socket,
    root: click.Command,
    project: Project,
    settings: ServerSettings,
) -> None:
    """Fork a process for each connection to `listener`, until the peer of `control_socket` closes it."""
    os.setsid()  # Ctrl-C is for `serve`
    set_process_name("tidegate-cmd")
    with open(os.devnull, "r+b") as null_file:
        for descriptor in {0, 1} - {listener.fileno(), control_socket.fileno(), null_file.fileno()}:
            os.dup2(null_file.fileno(), descriptor)
    pids: set[int] = set()

    def run_handler(connection: socket.socket) -> None:
        listener.close()
        control_socket.close()
        handle_connection(connection, root, project, settings)

    while control_socket not in (
        readable := select.select([listener, control_socket], [], [], _POLL_SECONDS if pids else None)[0]
    ):
        pids = {pid for pid in pids if not _has_exited(pid)}
        if readable:
            with suppress(OSError), listener.accept()[0] as connection:
                if not is_same_user(connection):
                    continue
                if len(pids) < MAX_RUNNING_COMMANDS:
                    pids.add(fork_process(partial(run_handler, connection)))
                else:
                    _reject_connection(connection)
            project.get_definitions()  # after an edit, later commands need not load the files again


def fork_process(function: Callable[[], None]) -> int:
    """Return the PID of a child that calls `function` and exits."""
    return os.fork() or _call_and_exit(function)


def _call_and_exit(function: Callable[[], None]) -> NoReturn:
    try:
        function()
        os._exit(0)
    except Exception:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(1)


def _reject_connection(connection: socket.socket) -> None:
    error = TidegateError(f"the service is executing {MAX_RUNNING_COMMANDS} commands, which is its limit; try again")
    connection.settimeout(0.1)
    connection.sendall(encode_frame(build_error_frame(error)))
    while connection.recv(1 << 16):  # closing with unread data would discard the error
        pass


def _has_exited(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True
