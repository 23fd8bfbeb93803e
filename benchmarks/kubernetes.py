"""The CPU that `serve` uses while 1,000 attempts run in a cluster, each with an open log stream.

The API server, the Job controller and etcd are real. One machine cannot run that many containers, so the node is
simulated: it marks each pod as running, and answers each log request with one line and an open connection.
"""

import asyncio
import json
import os
import ssl
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.harness import assert_equal, enter_temporary_directory
from tests.executors.kubernetes.cluster import Cluster
from tests.servers import LOOPBACK
from tidegate.scheduler.executors.kubernetes.client import ClusterClient
from tidegate.scheduler.model.kubernetes import ClusterLocation

ATTEMPT_COUNT = 1000
MEASURED_SECONDS = 65  # includes a renewal of each watch

_JOBS_FILE = f"""
slots: {2 * ATTEMPT_COUNT}  # a re-run cannot take every slot
kubernetes: {{pod: {{spec: {{nodeName: {LOOPBACK}}}}}}}
jobs:
  wait: {{period: hour, parallel: true, image: unused, run: [sleep, infinity]}}
"""
_RUNNING_STATUS = {
    "phase": "Running",
    "containerStatuses": [{"name": "step", "image": "unused", "imageID": "", "state": {"running": {}}}],
}


async def start_simulated_node(cluster):
    """Register the node, and return the list of its open log streams."""
    streams = []

    async def serve_log(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n2026-01-01T00:00:00.000000000Z started\n")
        streams.append(writer)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cluster.certificate, cluster.key)
    server = await asyncio.start_server(serve_log, LOOPBACK, 0, ssl=context, backlog=ATTEMPT_COUNT)
    status = {
        "addresses": [{"type": "Hostname", "address": LOOPBACK}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": server.sockets[0].getsockname()[1]}},
    }
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": LOOPBACK}, "status": status}
    cluster.run_kubectl("create", "--filename=-", stdin=json.dumps(node))
    return streams


async def mark_pods_running():
    client, marked_count = ClusterClient(ClusterLocation("", "")), 0
    while marked_count < ATTEMPT_COUNT:
        await asyncio.sleep(2)
        pods = await client.send_request("GET", "pods", fieldSelector="status.phase=Pending")
        for pod in pods["items"]:
            await client.send_request("PATCH", f"pods/{pod['metadata']['name']}/status", {"status": _RUNNING_STATUS})
            marked_count += 1
    await client.close()


async def measure_service(cluster):
    streams = await start_simulated_node(cluster)
    Path("tidegate.yaml").write_text(_JOBS_FILE)
    command = [sys.executable, "-m", "tidegate"]
    last_hour = time.strftime("%Y-%m-%dT%H:00", time.gmtime((ATTEMPT_COUNT - 1) * 3600 + 1_735_689_600))
    request = ["rerun", "wait", "--from", "2025-01-01T00:00", "--to", last_hour, "--no-wait"]
    subprocess.run([*command, *request], check=True, stdout=subprocess.DEVNULL)
    service = psutil.Popen([*command, "serve", "--no-web"], stderr=subprocess.DEVNULL)
    try:
        async with asyncio.timeout(400):
            await mark_pods_running()
            while sum(1 for _ in Path(".tidegate/logs").rglob("*.log")) < ATTEMPT_COUNT:
                await asyncio.sleep(1)
        await asyncio.sleep(5)
        start_cpu_seconds = sum(service.cpu_times()[:2])
        await asyncio.sleep(MEASURED_SECONDS)
        cpu_seconds = sum(service.cpu_times()[:2]) - start_cpu_seconds
        assert_equal("log requests", len(streams), ATTEMPT_COUNT)
        return {
            "running_attempts": ATTEMPT_COUNT,
            "percent_of_a_core": round(100 * cpu_seconds / MEASURED_SECONDS, 2),
            "cpu_seconds_to_start_all": round(start_cpu_seconds, 1),
            "resident_mb": round(service.memory_info().rss / 1e6),
        }
    finally:
        service.kill()


def run_benchmark():
    with Cluster(has_node=False) as cluster, enter_temporary_directory():
        os.environ["KUBECONFIG"] = str(cluster.kubeconfig)
        os.environ.pop("KUBERNETES_SERVICE_HOST", None)
        return asyncio.run(measure_service(cluster))
