"""The client's side: sends a command line to a service, and connects its frames to this process's terminal."""

import os
import signal
import sys
import threading
import time
from binascii import a2b_base64
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import click

from tidegate.scheduler.cli.remote.output_file import OutputFile
from tidegate.scheduler.loader.file_discovery import find_jobs_file
from tidegate.scheduler.remote.frames import ConnectionLostError, Frame, decode_frames, encode_frame
from tidegate.scheduler.remote.local_endpoint import compute_code_signature, find_endpoint
from tidegate.signals.errors import TidegateError
lazy from tidegate.scheduler.remote.http_client import ServiceClient

# The only variables that a remote service receives. They decide the layout and the colors.
TERMINAL_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES")


def run_on_remote_service(ctx: click.Context, arguments: list[str], url: str, is_url_option: bool) -> int:
    """Have the service at `url` execute `arguments`, and return the exit code."""
    client = ServiceClient(url)
    request = _build_request(arguments) | {"url": client.url if is_url_option else None}
    command_id, frames = client.start_command(request)
    send_frame = partial(client.send_input, command_id)
    with closing(frames), _forward_interrupt(send_frame):
        return _relay_frames(ctx, frames, send_frame)


def run_on_local_service(ctx: click.Context, arguments: list[str], config_option: str | None) -> int | None:
    """Have the project's service execute read-only `arguments`. Return the exit code, or None if it printed nothing."""
    frames: list[Frame] = []
    with suppress(OSError, TidegateError):
        jobs_file = find_jobs_file(config_option)
        if (endpoint := find_endpoint(jobs_file)) is None:
            return None
        request = _build_request(arguments) | {
            "jobs_file": str(jobs_file),
            "jobs_file_inode": jobs_file.stat().st_ino,
            "working_directory": os.getcwd(),
            "environment": dict(os.environ),
            "code_signature": compute_code_signature(),
            "time": time.time(),
        }
        with endpoint.connect() as connection, connection.makefile("rb") as lines:
            connection.sendall(encode_frame({"key": endpoint.key}) + encode_frame(request))
            # The service sends a keep-alive at once, and then more often than the connection's timeout.
            frames = list(decode_frames(lines))
    # The output is printed only once it is complete, so that this process can take over after any failure.
    return _relay_frames(ctx, frames, lambda frame: None) if frames and "exit_code" in frames[-1] else None


def _build_request(arguments: list[str]) -> Frame:
    variables = {name: os.environ[name] for name in TERMINAL_VARIABLES if name in os.environ}
    with suppress(OSError):
        if (size := os.get_terminal_size(1 if os.isatty(1) else 2)).columns and size.lines:
            variables = {"COLUMNS": str(size.columns), "LINES": str(size.lines)} | variables
    streams = {"stdin": sys.stdin, "stdout": sys.stdout, "stderr": sys.stderr}
    return {
        "command": arguments,
        "terminals": [name for name, stream in streams.items() if stream and stream.isatty()],
        "encoding": sys.stdout.encoding if sys.stdout else "utf-8",
        "variables": variables,
    }


def _relay_frames(ctx: click.Context, frames: Iterable[Frame], send_frame: Callable[[Frame], None]) -> int:
    # A service can write only to a file that this command line names.
    output_files = {
        parameter.name: ctx.params[str(parameter.name)]
        for parameter in ctx.command.params
        if isinstance(parameter.type, OutputFile)
    }
    for frame in frames:
        match frame:
            case {"stdout": data}:
                click.echo(a2b_base64(data), nl=False)
            case {"stderr": data}:
                click.echo(a2b_base64(data), nl=False, err=True)
            case {"file": name, "data": data} if output_files.get(name):
                output_files[name].write_bytes(a2b_base64(data))
            case {"read_line": True}:
                send_frame(_read_input_frame())
            case {"exit_code": exit_code}:
                return int(exit_code)
    raise ConnectionLostError("the service sent no exit code")


def _read_input_frame() -> Frame:
    try:
        with _replace_interrupt_handler(signal.default_int_handler):
            return {"line": sys.stdin.readline() if sys.stdin else ""}
    except KeyboardInterrupt:
        return {"interrupt": True}


@contextmanager
def _forward_interrupt(send_frame: Callable[[Frame], None]) -> Iterator[None]:
    """Send the first Ctrl-C to the command, which then reports what continues. A second one ends this process."""

    def forward_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            send_frame({"interrupt": True})
        except TidegateError:
            raise KeyboardInterrupt from None

    with _replace_interrupt_handler(forward_interrupt):
        yield


@contextmanager
def _replace_interrupt_handler(handler: Callable[..., Any]) -> Iterator[None]:
    previous_handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or previous_handler == signal.SIG_IGN:
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
