"""Run a benchmark and print its results."""

import argparse
import json
import signal
from importlib import import_module
from pathlib import Path

from benchmarks import batches, dbt_backfill, feature_width, less_work, side_by_side, size, width

# Each has a `run_benchmark()` that returns a dict.
STANDALONE_BENCHMARKS = ("policy_choice", "pages", "simulate", "fire_latency", "kubernetes")


def add_suite(commands, module, names):
    suite = commands.add_parser(module.__name__.rpartition(".")[2], help=module.__doc__.splitlines()[0])
    suite.add_argument("--only", action="append", choices=names, help="may be repeated")
    suite.add_argument("--scale", type=float, default=1.0, help="multiplies every size; 0.01 shows that it works")
    suite.set_defaults(run=module.main)
    return suite


def add_less_work_commands(commands):
    command = commands.add_parser("less_work", help=less_work.__doc__.splitlines()[0])
    command.add_argument("readings", type=Path, metavar="PATH_TO_CSV")
    command.add_argument("--rounds", type=int, default=5)
    command.set_defaults(run=less_work.main)
    command = commands.add_parser("batch_rate", help="The bookkeeping rate of batches.")
    command.add_argument("--instances", type=int, default=100_000)
    command.add_argument("--batch", default="month", help="the job's `batch`; its period is a minute")
    command.add_argument("--rounds", type=int, default=3)
    command.set_defaults(run=batches.measure_rate)
    command = commands.add_parser("batch_request", help="Memory and live fires during one large batched request.")
    command.add_argument("--instances", type=int, default=1_000_000)
    command.add_argument("--batch", default="month", help="the job's `batch`; its period is a minute")
    command.set_defaults(run=batches.measure_request)


def print_benchmark_result(name):
    print(json.dumps(import_module(f"benchmarks.{name}").run_benchmark(), indent=2))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="BENCHMARK")
    suite = add_suite(commands, side_by_side, side_by_side.WORKLOADS)
    suite.add_argument("--rounds", type=int, default=5)
    suite.add_argument("--no-peers", action="store_true", help="only Tidegate and the floor")
    add_suite(commands, size, size.CASES)
    suite = add_suite(commands, width, width.SHAPES)
    suite.add_argument("--backend", dest="backends", action="append", choices=width.BACKENDS)
    suite.add_argument("--interface", dest="interfaces", action="append", choices=width.INTERFACES)
    suite.add_argument("--top", type=int, metavar="N", help="print only the N worst")
    suite = add_suite(commands, feature_width, feature_width.WORKLOADS)
    suite.add_argument("--graph", type=Path, help="the graph of `real_project`, which is skipped without it")
    suite.add_argument("--backend", dest="backends", action="append", choices=feature_width.BACKENDS)
    suite.add_argument("--interface", dest="interfaces", action="append", choices=width.INTERFACES)
    suite.add_argument("--size", dest="sizes", action="append", choices=feature_width.SIZE_FACTORS)
    add_less_work_commands(commands)
    command = commands.add_parser("dbt_backfill", help=dbt_backfill.__doc__.splitlines()[0])
    command.add_argument("--rounds", type=int, default=1)
    command.add_argument("--batch-size", choices=("day", "hour"), default="day")
    command.set_defaults(run=dbt_backfill.main)
    for name in STANDALONE_BENCHMARKS:
        commands.add_parser(name, help=f"see benchmarks/{name}.py").set_defaults(run=print_benchmark_result, name=name)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers it started are stopped
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)


if __name__ == "__main__":
    main()
