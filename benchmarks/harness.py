"""Shared helpers. The peers' environment imports this module too, so it uses only the standard library."""

import os
import platform
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import chdir, contextmanager, nullcontext
from itertools import pairwise
from pathlib import Path

from benchmarks.steps import TIMESTAMPS_FILE, read_timestamps

ROOT = Path(__file__).resolve().parent.parent
SLOTS = 8
INSTANCES_PER_DAY = 24 + 24 + 1


class Stopwatch:
    def __init__(self, profiler=None):
        self._profiler = profiler or nullcontext()

    def __enter__(self):
        self._profiler.__enter__()
        self._start_time = time.perf_counter()
        return self

    def __exit__(self, *exception):
        self.seconds = time.perf_counter() - self._start_time
        self._profiler.__exit__(*exception)


@contextmanager
def enter_temporary_directory():
    """Change to an empty directory in the checkout, since /tmp is often a tmpfs, where fsync costs nothing."""
    parent = ROOT / "build" / "bench"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as directory, chdir(directory):
        yield Path(directory)


def open_durable_sqlite(path):
    connection = sqlite3.connect(path, isolation_level=None)
    assert connection.execute("PRAGMA journal_mode = WAL").fetchone() == ("wal",)
    connection.execute("PRAGMA synchronous = FULL")
    return connection


def create_durable_url(path):
    """Return the URL of a new SQLite file in WAL mode, which persists. A full sync is SQLite's default."""
    open_durable_sqlite(path).close()
    connection = sqlite3.connect(path)
    assert_equal("the default sync level", connection.execute("PRAGMA synchronous").fetchone(), (2,))
    connection.close()
    return f"sqlite:///{Path(path).resolve()}"


def assert_equal(label, actual, expected):
    if actual != expected:
        raise AssertionError(f"{label}: expected {expected}, got {actual}")


def get_next_minute(margin_seconds):
    """Return the timestamp of the first whole minute that is at least `margin_seconds` away."""
    return (time.time() + margin_seconds) // 60 * 60 + 60


def sleep_until(timestamp):
    time.sleep(max(0.0, timestamp - time.time()))


def wait_until(condition, timeout=600, poll_seconds=0.02):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {timeout} s: {condition}")
        time.sleep(poll_seconds)
    return value


def time_call(function, *arguments, **options):
    with Stopwatch() as timer:
        function(*arguments, **options)
    return timer.seconds


def count_timestamps():
    return Path(TIMESTAMPS_FILE).read_bytes().count(b"\n") if os.path.exists(TIMESTAMPS_FILE) else 0


def wait_for_fires(due, count):
    """Wait for `count` timestamps. It polls rarely, to take no CPU time from the measured system."""
    sleep_until(due + 1)
    wait_until(lambda: count_timestamps() >= count, timeout=50, poll_seconds=0.5)


def compute_median_gap_ms(count):
    timestamps = read_timestamps()
    assert_equal("steps run", len(timestamps), count)
    gaps = [start_time - end_time for (_, end_time), (start_time, _) in pairwise(timestamps)]
    assert_equal("steps that overlap", sum(gap < 0 for gap in gaps), 0)
    return statistics.median(gaps) * 1000


def compute_last_start_ms(due, count):
    timestamps = read_timestamps()
    assert_equal("steps run", len(timestamps), count)
    assert_equal("steps that started early", sum(start_time < due for start_time, _ in timestamps), 0)
    return (timestamps[-1][0] - due) * 1000


def compute_scaled_size(size, scale, minimum=1):
    return max(minimum, round(size * scale))


def format_number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_progress(text):
    print(text, file=sys.stderr, flush=True)


def print_table(header, rows):
    """Print a Markdown table, under a line that describes the machine."""
    print(
        f"\n{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}, load {os.getloadavg()[1]:.1f}\n"
    )
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
