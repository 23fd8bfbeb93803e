"""The duties of PID 1, for when `tidegate` is a container's entry point."""

import os
import signal
from contextlib import suppress
from pathlib import Path

_FORWARDED_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT}
_SI_KERNEL = 0x80  # the `si_code` of a signal from the terminal, which the child has received too
# Init programs that exit when their one child does.
_CONTAINER_INIT_NAMES = {"tini", "tini-static", "docker-init", "dumb-init", "catatonit", "podman-init"}

_has_forked_init = False


def fork_init_process() -> None:
    """Return in a child process. The parent reaps orphans, forwards signals, and exits with the child's status.

    Call it before any thread starts. Reaping in the same process would take exit codes away from `subprocess`.
    """
    global _has_forked_init
    handled_signals = {signal.SIGCHLD, *_FORWARDED_SIGNALS}
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, handled_signals)
    child_pid = os.fork()
    if child_pid == 0:
        _has_forked_init = True
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        return
    while True:
        received = signal.sigwaitinfo(handled_signals)
        if received.si_signo == signal.SIGCHLD:
            _reap_children(child_pid)
        elif received.si_code != _SI_KERNEL:
            os.kill(child_pid, received.si_signo)


def is_container_main_process() -> bool:
    """Return whether PID 1 exits with this process, which makes the kernel kill all running steps."""
    with suppress(OSError):  # /proc/1 is hidden on some systems
        return _has_forked_init or (
            os.getppid() == 1 and Path("/proc/1/comm").read_text().strip() in _CONTAINER_INIT_NAMES
        )
    return False


def _reap_children(main_pid: int) -> None:
    """Reap every process that has exited, and exit if `main_pid` is one of them."""
    while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
        pid, status = reaped
        if pid != main_pid:
            continue
        exit_code = os.waitstatus_to_exitcode(status)
        if exit_code < 0:
            with suppress(OSError):
                os.write(
                    2, f"error: tidegate was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})\n".encode()
                )
            exit_code = 128 - exit_code
        os._exit(exit_code)
