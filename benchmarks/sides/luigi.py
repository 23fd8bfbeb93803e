"""Luigi with its in-process scheduler, given a day for each `build` call, since a larger graph slows it down.

Its only record is each task's target, and as it ships that is not synced. There are two durable set-ups: its own
`LocalTarget` with the file and the directory synced, and the minimum, an empty marker whose directory is synced.
With one worker, tasks run in this process; with more, Luigi forks for each task.
Timed: the `build` calls.
"""

import multiprocessing
import os

import luigi

from benchmarks import steps
from benchmarks.harness import INSTANCES_PER_DAY, assert_equal

_TARGETS = "targets"
multiprocessing.set_start_method("fork")  # Python's default would import Luigi again for each task


def _sync_directory():
    directory = os.open(_TARGETS, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


def _write_marker(target):
    os.close(os.open(target.path, os.O_CREAT | os.O_EXCL))
    _sync_directory()


def _write_synced(target):
    with target.open("w") as file:
        os.fsync(file.fileno())
    _sync_directory()


_WRITERS = {"marker": _write_marker, "synced": _write_synced, "unsynced": lambda target: target.open("w").close()}


class _Instance(luigi.Task):
    index = luigi.IntParameter()
    work = write = None

    def output(self):
        return luigi.LocalTarget(f"{_TARGETS}/{self.task_family}-{self.index}")

    def run(self):
        _Instance.work()
        _Instance.write(self.output())


class Raw(_Instance):
    pass


class Clean(_Instance):
    def requires(self):
        return Raw(self.index)


class Daily(_Instance):
    def requires(self):
        return [Clean(self.index * 24 + hour) for hour in range(24)]


class Link(_Instance):
    def requires(self):
        return [Link(self.index - 1)] if self.index else []


def measure_isolated_chain(length, stopwatch, workers):
    _Instance.work, _Instance.write = steps.noop, _write_marker
    os.mkdir(_TARGETS)
    with stopwatch:
        for end in (*range(INSTANCES_PER_DAY, length, INSTANCES_PER_DAY), length):
            luigi.build([Link(end - 1)], local_scheduler=True, workers=workers, log_level="WARNING")
    assert_equal("targets written", len(os.listdir(_TARGETS)), length)
    return length / stopwatch.seconds


def measure_backfill(days, stopwatch, workers=1, targets="marker", work=steps.noop):
    _Instance.work, _Instance.write = work, _WRITERS[targets]
    os.mkdir(_TARGETS)
    with stopwatch:
        for day in range(days):
            luigi.build([Daily(day)], local_scheduler=True, workers=workers, log_level="WARNING")
    assert_equal("targets written", len(os.listdir(_TARGETS)), days * INSTANCES_PER_DAY)
    return days * INSTANCES_PER_DAY / stopwatch.seconds


def measure_shell(days, stopwatch, **options):
    return measure_backfill(days, stopwatch, work=steps.run_shell_true, **options)


def measure_isolated_backfill(days, stopwatch, workers):
    """With more than one worker, Luigi forks a process for each task."""
    return measure_backfill(days, stopwatch, workers)
