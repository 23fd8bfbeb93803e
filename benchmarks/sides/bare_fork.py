"""A bare fork, import and exit: the cost of a new process for each call, with no scheduler, store or log.

One minimal interpreter for each slot forks a child, which imports the step's module from cached bytecode, calls the
function and exits. Timed: those loops. Starting the interpreters is not timed.
"""

import py_compile
import shutil
import subprocess
import sys

from benchmarks import steps as work
from benchmarks.harness import INSTANCES_PER_DAY, SLOTS, assert_equal

_FORK_LOOP = """
import gc, os, sys
exit_process = sys.exit if sys.argv[2] == "normal" else os._exit
gc.freeze()
os.write(1, b".")
os.read(0, 1)
for _ in range(int(sys.argv[1])):
    if not (pid := os.fork()):
        import steps
        steps.noop()
        exit_process(0)
    assert os.waitpid(pid, 0)[1] == 0
"""


def _measure_rate(call_count, slots, exit_kind, stopwatch):
    """Return calls per second. `exit_kind` is "normal" for Python's own exit, or "immediate" for `os._exit`."""
    py_compile.compile(shutil.copy2(work.__file__, "steps.py"))
    arguments = [sys.executable, "-c", _FORK_LOOP, str(call_count // slots), exit_kind]
    parents = [subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(slots)]
    for parent in parents:
        parent.stdout.read(1)
    with stopwatch:
        for parent in parents:
            parent.stdin.close()
        exit_codes = [parent.wait() for parent in parents]
    assert_equal("exit codes", exit_codes, [0] * slots)
    return call_count // slots * slots / stopwatch.seconds


def measure_isolated_chain(steps, stopwatch, exit_kind="normal"):
    return _measure_rate(steps, 1, exit_kind, stopwatch)


def measure_isolated_backfill(days, stopwatch, exit_kind="normal"):
    return _measure_rate(days * INSTANCES_PER_DAY, SLOTS, exit_kind, stopwatch)
