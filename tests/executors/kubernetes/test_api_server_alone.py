"""An API server with no controller manager and no kubelet. The tests write the pods and statuses that those would."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.executors.kubernetes.attempts import DAY, get_attempts, read_log, submit_runs, wait_for_result, wait_slowly
from tests.executors.kubernetes.cluster import Cluster
from tests.servers import LOOPBACK, ServerMissing
from tidegate.scheduler.executors.kubernetes import log_collector

pytestmark = [pytest.mark.xdist_group("kubernetes-api-server"), pytest.mark.timeout(400)]

TIME = "2025-03-06T00:00:00Z"
COMPLETE_STATUS = {
    "startTime": TIME,
    "completionTime": TIME,
    "conditions": [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")],
}


@pytest.fixture(scope="module")
def cluster():
    try:
        cluster = Cluster(has_node=False, has_controllers=False)
    except ServerMissing as error:
        pytest.skip(str(error))
    with cluster:
        wait_slowly(lambda: not cluster.run_kubectl("create", "serviceaccount", "default", check=False).returncode)
        yield cluster


@pytest.fixture(autouse=True)
def use_cluster(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def wait_for_job(cluster, prefix):
    def find_resumed_job():
        jobs = json.loads(cluster.run_kubectl("get", "jobs", "--output=json").stdout)["items"]
        return next(
            (job for job in jobs if job["metadata"]["name"].startswith(prefix) and not job["spec"]["suspend"]), None
        )

    return wait_slowly(find_resumed_job)


def set_status(cluster, manifest, status):
    options = ("--subresource=status", "--type=merge", "--patch", json.dumps({"status": status}))
    cluster.run_kubectl("patch", manifest["kind"], manifest["metadata"]["name"], *options)


def create_pod(cluster, job, **spec):
    pod = job["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
    pod["metadata"]["name"] = f"pod-of-{job['metadata']['name']}"
    pod["spec"] |= spec
    cluster.run_kubectl("create", "--filename=-", stdin=json.dumps(pod))
    return pod


def test_the_status_of_a_job_or_of_its_pod_is_enough(project, cluster):
    job_statuses = {"complete": COMPLETE_STATUS, "counted": {"succeeded": 1}, "failed": {"failed": 1}}
    job_statuses |= {"batched": COMPLETE_STATUS, "pending": COMPLETE_STATUS}
    jobs = {name: {"run": "true"} for name in (*job_statuses, "phase", "cancelled")}
    jobs["batched"]["batch"] = True
    project.write(jobs, defaults={"period": "day", "image": "unused"}, slots=20)
    project.start_service()
    submit_runs(project, *jobs)
    pod = create_pod(cluster, wait_for_job(cluster, "cancelled"), nodeName="absent")
    project.spawn_command("cancel", "cancelled", DAY)
    create_pod(cluster, wait_for_job(cluster, "pending"))
    for name, status in job_statuses.items():
        set_status(cluster, wait_for_job(cluster, name), status)
    set_status(cluster, create_pod(cluster, wait_for_job(cluster, "phase"), nodeName="absent"), {"phase": "Succeeded"})

    states = {name: wait_for_result(project, name)[0] for name in (*job_statuses, "phase")}
    assert states == dict.fromkeys(("complete", "counted", "pending", "phase"), "ok") | {
        "failed": "failed",
        "batched": "lost",
    }
    assert "outputs are missing" in read_log(project, "complete")
    assert "the log may be incomplete" in read_log(project, "phase")
    wait_slowly(
        lambda: "deletionTimestamp" in cluster.run_kubectl("get", "pod", pod["metadata"]["name"], "-ojson").stdout
    )
    assert get_attempts(project, "cancelled")[0]["state"] == "running"
    cluster.run_kubectl("delete", "pod", pod["metadata"]["name"], "--force")
    assert wait_for_result(project, "cancelled")[0] == "stopped"
    wait_slowly(lambda: not cluster.run_kubectl("get", "jobs", "--output=name").stdout)


def test_the_container_runs_as_written_and_a_silent_kubelet_cannot_delay_its_result(project, cluster, monkeypatch):
    monkeypatch.setattr(log_collector, "_READ_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(log_collector, "_KUBELET_RETRY_SECONDS", 0.5)
    project.write({"silent": {"period": "day", "image": "unused", "run": 'echo "$TG_JOB $(echo x)"'}})

    def run_pod():
        pod = create_pod(cluster, wait_for_job(cluster, "silent"), nodeName="silent")
        (container,) = pod["spec"]["containers"]
        env = {"PATH": os.environ["PATH"]} | {item["name"]: item["value"] for item in container["env"]}
        process = subprocess.run(container["command"] + container["args"], env=env, capture_output=True, text=True)
        set_status(cluster, pod, {"phase": "Succeeded"})
        return process.returncode, process.stdout

    with socket.create_server((LOOPBACK, 0)) as kubelet, ThreadPoolExecutor() as pool:
        status = {
            "addresses": [{"type": "Hostname", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.getsockname()[1]}},
        }
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "silent"}, "status": status}
        cluster.run_kubectl("create", "--filename=-", stdin=json.dumps(node))
        future = pool.submit(run_pod)
        project.run("run", "silent", DAY)
    assert future.result() == (0, "silent x\n")
    assert "the log may be incomplete" in read_log(project, "silent")
