"""Dagster's partitioned assets on its default SQLite storage, with a run for each instance.

Runs are executed in this process, in order, which spares Dagster its daemon, its queue and a process for each run.
Timed: the `execute_in_process` calls.
"""

import os
from datetime import datetime, timedelta

import dagster

from benchmarks import steps
from benchmarks.harness import INSTANCES_PER_DAY, assert_equal

_QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}


def measure_backfill(days, stopwatch):
    start = datetime(2025, 1, 1)
    hours = dagster.HourlyPartitionsDefinition(start, end_date=start + timedelta(days))
    dates = dagster.DailyPartitionsDefinition(start, end_date=start + timedelta(days))
    shape = {"raw": (hours, []), "clean": (hours, ["raw"]), "daily": (dates, ["clean"])}

    def work() -> None:  # with this annotation, Dagster stores no output
        steps.noop()

    definitions = dagster.Definitions(
        assets=[dagster.asset(work, name=name, partitions_def=keys, deps=deps) for name, (keys, deps) in shape.items()],
        jobs=[dagster.define_asset_job(f"{name}_job", [name]) for name in shape],
    )
    jobs = {name: definitions.resolve_job_def(f"{name}_job") for name in shape}
    with dagster.DagsterInstance.local_temp(os.getcwd(), overrides={"telemetry": {"enabled": False}}) as instance:
        instance.get_runs_count()  # creates the store
        with stopwatch:
            for name, (keys, _) in shape.items():
                for key in keys.get_partition_keys():
                    jobs[name].execute_in_process(_QUIET, instance=instance, partition_key=key)
        recorded = sum(len(instance.get_materialized_partitions(dagster.AssetKey(name))) for name in shape)
    assert_equal("partitions recorded", recorded, days * INSTANCES_PER_DAY)
    return recorded / stopwatch.seconds
