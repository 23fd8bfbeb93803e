"""Converts the graph of an Airflow project to a jobs file, with a group for each DAG and a job for each task.

    python -m benchmarks.real_project graph.json > tidegate.yaml

The graph is a JSON list of `{dag, cron, owner, tags, start, tasks}`, in which a null `cron` means that the DAG runs
only on request. A task is `{task, after, retries, depends_on_past, sensors}`. `after` names tasks of the same DAG, and
a sensor is `{dag, task, over}`. Every job runs `true`.
"""

import json
import sys
from pathlib import Path

import yaml


def convert_graph(dags):
    """Return the jobs file for `dags`, as plain data."""
    return {"defaults": {"run": ["true"]}, "groups": {dag["dag"]: _convert_dag(dag) for dag in dags}}


def format_jobs_file(document):
    """Return `document` as YAML, with no aliases and with its innermost lists and maps on one line."""
    dumper = type("Dumper", (yaml.CSafeDumper,), {"ignore_aliases": lambda *_: True})
    return yaml.dump(document, Dumper=dumper, sort_keys=False, default_flow_style=None, width=1_000_000)


def _convert_dag(dag):
    group = {"cron": dag["cron"]} if dag["cron"] else {"period": "day"}
    group |= {key: dag[key] for key in ("start", "owner", "tags") if dag.get(key)}
    retry_counts = {task.get("retries", 0) for task in dag["tasks"]}
    group_retries = retry_counts.pop() if len(retry_counts) == 1 else 0
    if group_retries:
        group["retries"] = group_retries
    return group | {"jobs": {task["task"]: _convert_task(task, group_retries) for task in dag["tasks"]}}


def _convert_task(task, group_retries):
    dependencies = [*task.get("after", ()), *map(_convert_sensor, task.get("sensors", ()))]
    if task.get("depends_on_past"):
        dependencies.append({"job": task["task"], "over": "previous"})
    job = {"depends_on": dependencies} if dependencies else {}
    if task.get("retries", 0) != group_retries:
        job["retries"] = task["retries"]
    return job


def _convert_sensor(sensor):
    upstream = f"{sensor['dag']}.{sensor['task']}"
    return {"job": upstream, "over": sensor["over"]} if sensor.get("over") else upstream


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m benchmarks.real_project GRAPH_FILE > tidegate.yaml")
    sys.stdout.write(format_jobs_file(convert_graph(json.loads(Path(sys.argv[1]).read_text()))))
