"""The runner's start: it makes this interpreter look newly started, for the call hosts that are forked from it."""

from __future__ import annotations

import io
import os
import sys

from .channels import RunnerResources
from .finalization import FinalizationCheck
from .imports import install_import_hooks
from .lease import Lease
from .supervisor import Supervisor
from .wire import LAUNCH_VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` would import `enum`


def run_runner(startup_modules: set[str]) -> int:
    """Run the supervisor, and in each forked child a call host. Return the exit code of this process.

    `startup_modules` names the modules that were loaded before the runner's own imports.
    """
    if sys.argv[1] != LAUNCH_VERSION:
        sys.exit("Tidegate has been upgraded; restart the scheduler")
    project_directory, logs_directory, bytecode_directory, lease_path, grace_seconds, *numbers = sys.argv[2:]
    descriptors = [int(number) for number in numbers]
    for fd in descriptors:
        os.set_inheritable(fd, False)
    _reset_signals()
    _reopen_output_streams()
    _hide_runner(startup_modules)
    install_import_hooks(bytecode_directory)
    lease = Lease(lease_path, float(grace_seconds)) if lease_path else None
    supervisor = Supervisor(RunnerResources(project_directory, lease, descriptors), logs_directory)
    finalization = FinalizationCheck()
    host = supervisor.serve_attempts()
    if host is None:
        return 0
    exit_code = host.serve_calls()
    finalization.exit_if_nothing_to_finalize(exit_code)
    return exit_code


def _reset_signals() -> None:
    """Signals that the scheduler ignores or blocks, as under `nohup`, are inherited."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for signal_number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(signal_number) == signal.SIG_IGN:
            is_interrupt = signal_number == signal.SIGINT
            signal.signal(signal_number, signal.default_int_handler if is_interrupt else signal.SIG_DFL)


def _reopen_output_streams() -> None:
    """A stream remembers whether its descriptor was seekable. The runner's is a file, and a host's is a pipe."""
    pipe_read, pipe_write = os.pipe()
    for name, fd in (("stdout", 1), ("stderr", 2)):
        original, saved_fd = getattr(sys, name), os.dup(fd)
        os.dup2(pipe_write, fd)
        raw = io.FileIO(fd, "wb", closefd=False)
        raw.name = original.name
        stream = io.TextIOWrapper(raw, original.encoding, original.errors, newline="\n", write_through=True)
        stream.mode = "w"  # type: ignore[misc]
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
        os.dup2(saved_fd, fd)
        os.close(saved_fd)
    os.close(pipe_read)
    os.close(pipe_write)


def _hide_runner(startup_modules: set[str]) -> None:
    """Remove the runner's arguments, globals and modules. A project may have its own module named `select`."""
    del sys.argv[1:]
    for name in set(sys.modules) - startup_modules:
        del sys.modules[name]
    main_globals = vars(sys.modules["__main__"])
    for name in [name for name in main_globals if not name.startswith("__")]:
        del main_globals[name]
