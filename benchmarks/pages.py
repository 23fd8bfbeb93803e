"""How long each page and each main read of the API takes, as whole HTTP requests to a real `serve`.

    python -m benchmarks.pages              1,000 jobs and 1,000,000 signals
    python -m benchmarks.pages GRAPH_FILE   a real project, in the format of `benchmarks.real_project`
    python -m benchmarks.pages --matrix     one matrix of 10,000 values

The first project is 200 pipelines of three hourly and two daily jobs. In each project some old signals have failed, and
a part of yesterday's work has failed or is stale. The CPU time is that of the web process. That process has
a low priority, so on a busy machine only its CPU time is meaningful.
"""

import argparse
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import yaml

from benchmarks.real_project import convert_graph, format_jobs_file
from tidegate import Tidegate
from tidegate.scheduler.model.job_tree import build_job_tree
from tidegate.scheduler.store.tables import attempts, executions, signals
from tidegate.signals.priority import format_fire_priority
from tidegate.signals.signal import format_execute_id

ROUNDS = 5
FORECAST_TIMEOUT_SECONDS = 120
EXECUTIONS_PER_JOB = 100
TOKEN = "benchmark"
COLUMNS = {
    signals: "job_id instance_id execute_id compete_priority status boundary window_start state outdated",
    executions: "job_id boundary number instance_id priority requested_at state started_at ended_at displaced_schedule",
    attempts: "job_id boundary number position step attempt reason started_at state ended_at",
}


def write_jobs(path, pipelines):
    jobs = {}
    for index in range(pipelines):
        hourly, daily = f"{index % 60} * * * *", f"{index % 60} {1 + index % 5} * * *"
        jobs[f"source_{index}"] = {"cron": hourly, "run": "test ! -e broken"}
        jobs[f"clean_{index}"] = {"cron": hourly, "depends_on": [f"source_{index}"]}
        jobs[f"enrich_{index}"] = {"cron": hourly, "depends_on": [f"clean_{index}", f"source_{index // 2}"]}
        jobs[f"rollup_{index}"] = {"cron": daily, "depends_on": [f"enrich_{index}"]}
        jobs[f"report_{index}"] = {"cron": daily, "depends_on": [f"rollup_{index}"], "deadline": "4h"}
    path.write_text(
        yaml.safe_dump({"jobs": {name: {"run": "true"} | job for name, job in jobs.items()}}, sort_keys=False)
    )


def fill_history(tidegate, signals_per_job, executions_per_job=EXECUTIONS_PER_JOB):
    with tidegate.project.open_snapshot() as snapshot:
        timelines = {job: snapshot.get_timeline(job) for job in snapshot.jobs}
    with tidegate.project.get_store().driver.open_transaction(writing=True) as connection:
        for number, (job, timeline) in enumerate(timelines.items()):
            last = timeline.find_last_fired(time.time()).boundary
            rows = {signals: [], executions: [], attempts: []}
            instances = timeline.list_limited(0, last, signals_per_job, reverse=True)
            for age, (boundary, start, fired, name) in enumerate(instances):
                status = "FAILED" if age == 200 + number % 800 else "OK"
                execution, priority = format_execute_id(job, name, 0), format_fire_priority(fired)
                rows[signals].append((job, name, execution, priority, status, boundary, start, status.lower(), False))
                if age < executions_per_job:
                    rows[executions].append((job, boundary, 0, name, priority, fired, "ok", fired, fired + 5, False))
                    rows[attempts].append((job, boundary, 0, 0, "main", 1, "it was next", fired, "ok", fired + 5))
            for table, values in rows.items():
                names = COLUMNS[table].split()
                statement = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
                connection.exec_driver_sql(statement, values[::-1])


def inject_failures(tidegate, pipelines):
    """Re-run some sources to make dependants stale, fail others to block theirs, and return that request's number."""
    sources = [f"source_{index}" for index in range(pipelines)]
    tidegate.rerun(sources[5::10], start="yesterday", end="yesterday")
    (tidegate.project.directory / "broken").touch()
    report = tidegate.rerun(sources[::10], start="yesterday", end="yesterday", downstream=True)
    (tidegate.project.directory / "broken").unlink()
    return report.request


@contextmanager
def run_service(path):
    command = [sys.executable, "-m", "tidegate", "-c", path, "serve", "--port", "0"]
    log = path.with_name("serve.log")
    with (
        log.open("w") as output,
        subprocess.Popen(command, stderr=output, env=os.environ | {"TIDEGATE_TOKEN": TOKEN}) as process,
    ):
        try:
            while "scheduling" not in log.read_text():
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
            yield int(re.search(r":(\d+)/sign-in", log.read_text())[1]), psutil.Process(process.pid)
        finally:
            process.terminate()


def build_edit_body(connection, preview_path):
    """Return the request body of an edit that removes the job's dependencies."""
    version = json.loads(fetch_page(connection, "/api" + preview_path.removesuffix("/preview"))[1])["version"]
    return json.dumps({"version": version, "upstreams": []})


def fetch_page(connection, path, request_body=None):
    start_time = time.perf_counter()
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    connection.request("POST" if request_body else "GET", path, request_body, headers)
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, (path, body)
    return round((time.perf_counter() - start_time) * 1000, 1), body


def list_paths(tidegate, request, source="source_0", dependant="report_0", group="report_*"):
    """Return the URL of each page by name. `dependant` waits for `source`, and `group` selects many jobs."""
    blocked = f"/jobs/{dependant}/instances/{tidegate.schedule(dependant, 'yesterday', 'yesterday')[0].instance}"
    return {
        "overview": "/",
        "overview, a year": "/?zoom=year",
        "overview, a search": "/?q=1&zoom=months",
        "overview, unfolded": "/?fold=none",
        "overview, failed jobs": "/?state=failed",
        "paused jobs": "/paused",
        "job": f"/jobs/{source}",
        "instance, blocked": blocked,
        "plan": f"/plan?jobs={source}&from=yesterday&downstream=1",
        "plan of all jobs": "/plan?all=1&from=yesterday",
        "request, blocked": f"/requests/{request}",
        "activity": "/activity",
        "dependency editor": f"/jobs/{dependant}/dependencies",
        "dependency editor's preview": f"/jobs/{dependant}/dependencies/preview",
        "graph": "/graph",
        "graph, a group unfolded": f"/graph?open={group}",
        "graph of a group": f"/graph?job={group}",
        "graph around a job": f"/graph?job={dependant}",
        "timeline": "/timeline",
        "forecast": "/forecast",
        "API: a job's signals": f"/api/signals?job={source}",
        "API: a page of all signals": "/api/signals?limit=1000",
        "API: jobs": "/api/jobs",
        "API: show": f"/api{blocked}",
        "API: why": f"/api{blocked}/why",
        "API: attention": "/api/attention",
        "metrics": "/metrics",
    }


def build_project(path, pipelines, signals_per_job):
    write_jobs(path, pipelines)
    with Tidegate(path) as tidegate:
        tidegate.unpause("source_0")  # stores the jobs, and begins no schedule
        fill_history(tidegate, signals_per_job)
        return list_paths(tidegate, inject_failures(tidegate, pipelines))


def build_grouped_project(path, document, signals_per_job):
    """Build the project `document`, with a failure above its largest group or matrix, and return the URLs."""
    document["defaults"] = {"run": 'test ! -e "broken-$TG_JOB"', "catchup": "none"}
    path.write_text(format_jobs_file(document))
    with Tidegate(path) as tidegate:
        with tidegate.project.open_snapshot() as snapshot:
            graph, roots = snapshot.graph, build_job_tree(map(snapshot.get_job, snapshot.jobs))
        largest = max(roots, key=lambda node: len(node.jobs))
        edges = [*graph.get_upstream_edges(job) for job in largest.jobs]
        [(source, _)] = Counter(edge.upstream for edge in edges).most_common(1)
        dependant = next(edge.job for edge in edges if edge.upstream == source)
        tidegate.pause([node.name for node in roots if node is not largest and source not in node.jobs][:10])
        fill_history(tidegate, signals_per_job, executions_per_job=3)
        (path.parent / f"broken-{source}").touch()
        report = tidegate.rerun(source, start="yesterday", end="yesterday", downstream=True)
        return list_paths(tidegate, report.request, source, dependant, largest.name)


def build_real_project(path, graph_file):
    return build_grouped_project(path, convert_graph(json.loads(graph_file.read_text())), signals_per_job=60)


def build_matrix_project(path):
    matrix = {"period": "day", "matrix": {"shard": list(range(10_000))}, "depends_on": ["source"]}
    jobs = {"source": {"period": "day"}, "load": matrix, "other": {"period": "day"}}
    return build_grouped_project(path, {"jobs": jobs}, signals_per_job=7)


def measure_page(connection, web_process, path):
    """Return the wall time and the CPU time of one request, in ms."""
    request_body = build_edit_body(connection, path) if path.endswith("/preview") else None
    start_seconds = sum(web_process.cpu_times()[:2])
    wall_ms, _ = fetch_page(connection, path, request_body)
    return wall_ms, round((sum(web_process.cpu_times()[:2]) - start_seconds) * 1000)


def wait_for_forecast(connection):
    """Return the seconds until the forecast, which is computed in the background, is on its page."""
    start_time = time.monotonic()
    while b"data-quick" in fetch_page(connection, "/forecast")[1]:
        assert time.monotonic() - start_time < FORECAST_TIMEOUT_SECONDS, "the forecast has not finished"
        time.sleep(0.2)
    return time.monotonic() - start_time


def time_pages(build, round_count=ROUNDS):
    """Return the timings of the project that `build` writes to the path that it is given."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "tidegate.yaml")
        paths = build(path)
        with run_service(path) as (port, serve), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            first_request, _ = fetch_page(connection, "/api/check")
            web = next(child for child in serve.children(recursive=True) if child.name() == "tidegate-web")
            forecast_seconds = wait_for_forecast(connection)
            timings = {name: [] for name in paths}
            for _ in range(round_count):
                for name, url in paths.items():
                    timings[name].append(measure_page(connection, web, url))
            return {
                "median_ms": {name: statistics.median(wall for wall, _ in pairs) for name, pairs in timings.items()},
                "slowest_ms": {name: max(wall for wall, _ in pairs) for name, pairs in timings.items()},
                "cpu_ms": {name: statistics.median(cpu for _, cpu in pairs) for name, pairs in timings.items()},
                "first_cpu_ms": {name: pairs[0][1] for name, pairs in timings.items()},  # with no cached layout
                "first_request_ms": first_request,  # it starts the web process
                "forecast_seconds": round(forecast_seconds, 1),
                "web_process_mb": round(web.memory_info().rss / 1e6),
            }


def run_benchmark(pipelines=200, signals_per_job=1000) -> dict:
    return time_pages(lambda path: build_project(path, pipelines, signals_per_job))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graph_file", nargs="?", type=Path)
    parser.add_argument("--matrix", action="store_true")
    arguments = parser.parse_args()
    if arguments.graph_file:
        results = time_pages(lambda path: build_real_project(path, arguments.graph_file))
    else:
        results = time_pages(build_matrix_project, round_count=1) if arguments.matrix else run_benchmark()
    columns = ("median_ms", "slowest_ms", "cpu_ms", "first_cpu_ms")
    print(f"{'':28}", *(f"{column:>12}" for column in columns))
    for name in results["median_ms"]:
        print(f"{name:28}", *(f"{results[column][name]:12.0f}" for column in columns))
    print(f"first request {results['first_request_ms']:.0f} ms; web process {results['web_process_mb']} MB")
    print(f"first forecast {results['forecast_seconds']} s")


if __name__ == "__main__":
    main()
