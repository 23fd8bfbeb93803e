"""The step functions of every system. Runners import a copy of this file, so it imports little."""

import os
import time

TIMESTAMPS_FILE = "stamps"
_timestamps_descriptor = None


def noop():
    pass


def record_timestamps():
    """Append the start and end time of this call to `TIMESTAMPS_FILE`."""
    global _timestamps_descriptor
    start_time = time.time()
    if _timestamps_descriptor is None:
        _timestamps_descriptor = os.open(TIMESTAMPS_FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    os.write(_timestamps_descriptor, b"%.6f %.6f\n" % (start_time, time.time()))


def set_digests(ctx):
    for member in ctx.instances:
        ctx.set_output("digest", member.instance, instance=member.instance)


def set_digest(ctx):
    ctx.set_output("digest", "constant")


def print_lines():
    for line in range(int(os.environ["LINES_TO_PRINT"])):
        print(f"{line:079}")


def run_shell_true():
    """Run `/bin/sh -c true`, for systems that only call functions. Unlike Tidegate, it sets up no log or variables."""
    _, status = os.waitpid(os.posix_spawn("/bin/sh", ["/bin/sh", "-c", "true"], {}), 0)
    assert status == 0


def read_timestamps():
    """Return the sorted start and end times of all calls. The next `record_timestamps` reopens the file."""
    global _timestamps_descriptor
    _timestamps_descriptor = None
    with open(TIMESTAMPS_FILE) as file:
        return sorted(tuple(map(float, line.split())) for line in file)
