"""Logging and stop signal handlers for long-running commands. Both stay installed until the command ends."""

import faulthandler
import json
import logging
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import click

from tidegate.scheduler.model.formatting import escape_unprintable_lines
from tidegate.scheduler.model.health_problems import clear_problem, report_problem

log = logging.getLogger("tidegate")

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%z"
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# Their default action ends the process with no message. `faulthandler` covers SIGSEGV and the other faults.
_FATAL_SIGNALS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        return f"{self.formatTime(record, _TIME_FORMAT)} {level}{escape_unprintable_lines(record.message)}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time, level = self.formatTime(record, _TIME_FORMAT), record.levelname.lower()
        return json.dumps({"time": time, "level": level, "message": super().format(record)})


def log_to_stderr(as_json: bool) -> None:
    """Send the `tidegate` logger's records to standard error, as text or as JSON lines."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    click.get_current_context().call_on_close(lambda: log.removeHandler(handler))


def stop_on_signals(stop: Callable[[], None]) -> None:
    """Call `stop` at each SIGTERM or SIGINT, and log the cause of any exit. Call it after `log_to_stderr`."""
    click.get_current_context().with_resource(_handle_exits(stop))


@contextmanager
def _handle_exits(stop: Callable[[], None]) -> Iterator[None]:
    received_signals: list[int] = []

    def request_stop(signal_number: int, frame: object) -> None:
        received_signals.append(signal_number)
        stop()

    with ExitStack() as cleanup:
        for signal_number in _STOP_SIGNALS:
            cleanup.callback(signal.signal, signal_number, signal.signal(signal_number, request_stop))
        for signal_number in _FATAL_SIGNALS:
            if signal.getsignal(signal_number) == signal.SIG_DFL:  # `nohup` ignores SIGHUP
                cleanup.callback(signal.signal, signal_number, signal.signal(signal_number, _log_fatal_signal))
        if not faulthandler.is_enabled():
            faulthandler.enable(2)
            cleanup.callback(faulthandler.disable)
        cleanup.callback(clear_problem, "thread")
        cleanup.callback(setattr, threading, "excepthook", threading.excepthook)
        threading.excepthook = _report_thread_crash
        try:
            yield
        except BrokenPipeError as error:  # click takes it for a closed standard output, and exits with no message
            log.error("exiting: a write to a closed pipe failed\n%s", "".join(traceback.format_exception(error)))
            raise
        finally:
            if received_signals:
                log.info("exiting: received %s", signal.Signals(received_signals[0]).name)


def _log_fatal_signal(signal_number: int, frame: object) -> None:
    log.error("exiting: received %s", signal.Signals(signal_number).name)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)


def _report_thread_crash(crash: threading.ExceptHookArgs) -> None:
    message = f"the thread `{crash.thread.name if crash.thread else 'unknown'}` has crashed"
    log.error("%s\n%s", message, "".join(traceback.format_exception(crash.exc_value)))
    report_problem("thread", f"{message}; restart `serve`")
