"""Run one side of one workload in this process, and print its figure.

python -m benchmarks.trial tidegate backfill 365 --profile backfill.prof
"""

import argparse
import cProfile
import json
import os
import pstats
import sys
from importlib import import_module

from benchmarks.harness import Stopwatch, enter_temporary_directory

_WARM_UP_SIZE = 2


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("side", help="a module in benchmarks/sides")
    parser.add_argument("workload", help="a `measure_` function in that module, without the prefix")
    parser.add_argument("size", type=int)
    parser.add_argument("options", nargs="?", type=json.loads, default={}, help="its keyword arguments, as JSON")
    parser.add_argument("--profile", metavar="FILE", help="profile the timed part, save that here and print the top")
    arguments = parser.parse_args()
    workload = getattr(import_module(f"benchmarks.sides.{arguments.side}"), f"measure_{arguments.workload}")
    profiler = cProfile.Profile() if arguments.profile else None

    # Every side imports some modules only on first use, so a tiny run in another directory comes first.
    if arguments.workload != "fires":  # it waits for a minute to begin
        with enter_temporary_directory():
            workload(_WARM_UP_SIZE, Stopwatch(), **arguments.options)
    os.sync()  # or this run's first commit would pay for the last run's writes
    with enter_temporary_directory():
        result = workload(arguments.size, Stopwatch(profiler), **arguments.options)

    if profiler:
        profiler.dump_stats(arguments.profile)
        pstats.Stats(profiler, stream=sys.stderr).sort_stats("tottime").print_stats(40)
    print(result)


if __name__ == "__main__":
    main()
