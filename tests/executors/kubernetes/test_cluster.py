"""Steps in a real cluster, under the service account of config/kubernetes. The module shares one cluster."""

import asyncio
import base64
import json
import os
import re
import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

import tidegate
from tests.executors.kubernetes.attempts import (
    DAY,
    get_attempts,
    read_log,
    submit_runs,
    wait_for_reason,
    wait_for_result,
    wait_slowly,
)
from tests.executors.kubernetes.cluster import Cluster
from tests.executors.kubernetes.node import IMAGE, IMAGE_WITHOUT_SHELL
from tests.polling import wait_until
from tests.servers import LOOPBACK, ServerMissing, find_free_port
from tidegate.scheduler.engine.engine import Engine
from tidegate.scheduler.executors.kubernetes.attempt import JobAttempt
from tidegate.scheduler.executors.kubernetes.client import ClusterClient
from tidegate.scheduler.executors.kubernetes.manifests import ATTEMPT_LABEL, STORE_LABEL
from tidegate.scheduler.executors.kubernetes.watcher import NamespaceWatcher
from tidegate.scheduler.model.kubernetes import ClusterLocation
from tidegate.scheduler.store import LeadershipLost
from tidegate.scheduler.store.sqlite.leader_election import FileLeadership

pytestmark = [pytest.mark.xdist_group("kubernetes"), pytest.mark.timeout(400)]

ROOT = Path(__file__).parents[3]
MANIFESTS = ROOT / "config" / "kubernetes"
NAMESPACE = "tidegate-jobs"
ACCOUNT = "system:serviceaccount:tidegate:tidegate"
RECORD_START = 'echo "$TG_JOB" >> ledger'
WAIT_FOR_FILE = 'until [ -e go -o -e "go-$TG_JOB" ]; do sleep 0.2; done'
BLOCKING_STEP = f"{RECORD_START}; echo started; {WAIT_FOR_FILE}; echo finished"


@pytest.fixture(scope="module")
def cluster():
    try:
        cluster = Cluster()
    except ServerMissing as error:
        pytest.skip(str(error))
    with cluster:
        assert cluster.run_kubectl("apply", "--validate=strict", "--filename", MANIFESTS).stderr == ""
        token = cluster.run_kubectl("create", "token", "tidegate", "--namespace=tidegate").stdout.strip()
        cluster.write_kubeconfig(cluster.directory / "account", {"token": token}, NAMESPACE)
        yield cluster


@pytest.fixture(autouse=True)
def use_service_account(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.directory / "account"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def write_jobs(project, jobs, **settings):
    """Write daily jobs whose pods work in the project's directory. A job that is given as text is that command."""
    container = {"workingDir": "/project", "volumeMounts": [{"name": "project", "mountPath": "/project"}]}
    volume = {"name": "project", "hostPath": {"path": str(project.directory)}}
    spec = {"hostNetwork": True, "automountServiceAccountToken": False, "volumes": [volume], "containers": [container]}
    project.write(
        {name: {"run": job} if isinstance(job, str) else job for name, job in jobs.items()},
        kubernetes={"pod": {"spec": spec}},
        defaults={"period": "day", "image": IMAGE},
        slots=20,
        **settings,
    )


def wait_for_starts(project, *jobs):
    for job in jobs:
        wait_slowly(lambda job=job: "started" in read_log(project, job))


def list_objects(cluster, kinds, job=""):
    selector = "--selector=app.kubernetes.io/managed-by=tidegate"
    items = json.loads(cluster.run_kubectl("get", kinds, "-n", NAMESPACE, selector, "--output=json").stdout)["items"]
    return [item for item in items if item["metadata"]["name"].startswith(job)]


def get_name(cluster, kind, job):
    (item,) = list_objects(cluster, kind, job)
    return item["metadata"]["name"]


@contextmanager
def apply_temporarily(cluster, manifests):
    cluster.run_kubectl("apply", "--filename=-", stdin=manifests)
    try:
        yield
    finally:
        cluster.run_kubectl("delete", "--filename=-", "--wait=false", stdin=manifests)


class ThrottlingWebhook(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = {"code": 429, "message": "too many requests"}
        review["response"] = {"uid": review["request"]["uid"], "allowed": False, "status": status}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


@contextmanager
def throttle_job_creation(cluster):
    """Make the API server answer 429. Its own flow control admits a request whenever no other is in progress."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cluster.certificate, cluster.key)
    with ThreadingHTTPServer((LOOPBACK, 0), ThrottlingWebhook) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        authority = base64.b64encode(cluster.certificate.read_bytes()).decode()
        webhook = {
            "name": "throttle.tidegate.test",
            "clientConfig": {"url": f"https://{LOOPBACK}:{server.server_port}/", "caBundle": authority},
            "rules": [{"operations": ["CREATE"], "apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
        with apply_temporarily(
            cluster, json.dumps({**header, "metadata": {"name": "throttle"}, "webhooks": [webhook]})
        ):
            probe = ("create", "job", "probe", f"--image={IMAGE}", "--dry-run=server")
            wait_slowly(lambda: "too many requests" in cluster.run_kubectl(*probe, check=False).stderr)
            yield
        server.shutdown()


def test_steps_behave_as_local_ones(project, cluster, monkeypatch):
    text = "$(TG_JOB) $$(TG_JOB) $$ $$$x $(date) $(echo $$ $(TG_JOB)) $(lower) $(KUBERNETES_PORT) $( $$ é $"
    large_output = "printf 'large=%s' $(head -c 63000 /dev/zero | tr '\\0' x) > $TG_OUTPUT; printf unterminated"
    without_wrapper = {"image": IMAGE_WITHOUT_SHELL, "pod": {"spec": {"containers": [{"command": None}]}}}
    restricted = {"containers": [{"securityContext": {"runAsUser": 1234, "readOnlyRootFilesystem": True}}]}
    restricted["containers"][0]["workingDir"] = "/"
    read_output = {"name": "b", "after": "a", "image": None, "env": {"VALUE": "{{ steps.a.outputs.large }}"}}
    monkeypatch.setenv("SCHEDULER_VARIABLE", "inherited")
    jobs = {
        "Text é": {
            "run": ["sh", "-c", 'echo "$0"; echo "$VALUE" >&2', text],
            "env": {"VALUE": "$$(TG_JOB) $$$$", "lower": "x"},
        },
        "mixed": {
            "steps": [
                {"name": "a", "run": large_output, "pod": {"spec": restricted}},
                {**read_output, "run": "echo ${#VALUE} $SCHEDULER_VARIABLE"},
            ]
        },
        "script": '#!/bin/sh -e\necho "$IMAGE_VARIABLE $TG_INSTANCE [$SCHEDULER_VARIABLE]" | tee /dev/termination-log',
        "background": "(until [ -e early ]; do sleep 0.1; done; sleep 0.5; echo late) & echo early; touch early",
        "pipe": "echo before; (exit 3) | cat; echo after",
        "oversized": "printf 'large=%s' $(head -c 65000 /dev/zero | tr '\\0' x) > $TG_OUTPUT",
        "shell": {"image": IMAGE_WITHOUT_SHELL, "run": ["echo", "x"]},
        "unwrapped": {"run": ["cp", "outputs", "/dev/termination-log"], **without_wrapper},
        "misspelt": {"run": "true", "pod": {"spec": {"nodeSelectors": {"a": "b"}}}},
        "absent": {"run": "true", "image": "localhost/absent:1"},
    }
    jobs["absent"]["pod"] = {"spec": {"containers": [{"imagePullPolicy": "Never"}]}}
    (project.directory / "outputs").write_text("row_count=7\n")
    write_jobs(project, jobs)
    project.start_service()
    submit_runs(project, *jobs)

    wait_slowly(lambda: len(get_attempts(project, "mixed")) == 2)
    results = {job: wait_for_result(project, job) for job in jobs}
    assert {job for job, (state, _) in results.items() if state == "ok"} == {
        *("Text é", "mixed", "script", "background", "unwrapped")
    }, results
    assert read_log(project, "Text é") == f"{text}\n$(TG_JOB) $$\n"
    assert read_log(project, "mixed") == "unterminated63000 inherited\n"
    assert read_log(project, "script") == f"from-image {DAY} []\n"
    assert read_log(project, "background") == "early\nlate\n"
    assert (results["pipe"], read_log(project, "pipe")) == (("failed", "exited with code 3"), "before\n")
    assert '"row_count": "7"' in json.dumps(project.run_json("show", "unwrapped", DAY))
    assert "64,000 bytes" in results["oversized"][1]
    assert "the image has no /bin/sh" in results["shell"][1]
    assert "nodeSelectors" in results["misspelt"][1]
    wait_for_reason(project, "absent", "the image localhost/absent:1 cannot be pulled")
    wait_slowly(lambda: not list_objects(cluster, "jobs,pods,secrets"))


def test_commands_run_batches_and_tests_without_a_service(project, cluster):
    batch_step = """sed 's/{"instance":"\\([0-9]*\\)".*/\\1:day=\\1/' $TG_INSTANCES_FILE > $TG_OUTPUT; echo in a pod"""
    write_jobs(project, {"batched": {"batch": True, "run": batch_step, "cwd": "/only/in/the/image"}})
    project.run("check", "--strict")
    test_process = project.spawn_command("test", "batched", DAY)
    project.run("rerun", "batched", "--from", "2025-03-01", "--to", "2025-03-05")
    assert '"day": "20250303"' in json.dumps(project.run_json("show", "batched", "20250303"))
    assert (test_process.wait(), "in a pod" in test_process.log.read_text()) == (0, True)
    assert list_objects(cluster, "jobs", "batched") == []


def test_the_largest_batch_gets_its_whole_instances_file(project):
    script = "#!/bin/sh\ncp $TG_INSTANCES_FILE instances.jsonl; echo started >> ledger"
    write_jobs(project, {"large": {"period": "hour", "batch": True, "run": script}})
    project.run("rerun", "large", "--from", "2024-01-01T00:00", "--to", "2025-02-20T15:00")
    content = (project.directory / "instances.jsonl").read_text()
    instances = [json.loads(line)["instance"] for line in content.splitlines()]
    assert (len(instances), project.read_start_log()) == (10_000, ["started"])
    assert len(content) > 2**20 and instances == sorted(set(instances))


def test_one_job_mixes_local_worker_and_pod_steps(project, redis_url, monkeypatch):
    monkeypatch.setenv("TIDEGATE_BROKER", redis_url)
    record = 'echo "$TG_STEP ${WORKER}${IMAGE_VARIABLE}" >> ledger'
    steps = [
        {"name": "pod"},
        {"name": "worker", "image": None, "queue": "local"},
        {"name": "local", "image": None, "queue": False},
    ]
    write_jobs(project, {"mixed": {"steps": [{**step, "run": record} for step in steps]}})
    project.spawn_command("worker", "--queue=local", env={"WORKER": "one"})
    project.run("run", "mixed", DAY)
    assert project.read_start_log() == ["pod from-image", "worker one", "local "]


@pytest.mark.both_stores
def test_a_new_scheduler_adopts_pods_and_keeps_secrets(project, cluster, monkeypatch):
    monkeypatch.setenv("SOURCE", "swordfish$(TG_JOB)")
    monkeypatch.setenv("REFERENCED", "private-value")
    print_secret = f'echo "$PASSWORD $DERIVED"; {BLOCKING_STEP}; echo "$PASSWORD"; echo row_count=3 > $TG_OUTPUT'
    jobs = {
        "finishes": {"run": print_secret, "secrets": ["PASSWORD"], "env": {"DERIVED": "${REFERENCED}"}},
        "continues": {"run": f"{BLOCKING_STEP}; echo value=$PASSWORD > $TG_OUTPUT", "secrets": ["PASSWORD"]},
        "vanishes": BLOCKING_STEP,
    }
    write_jobs(project, jobs, secrets={"PASSWORD": {"env": "SOURCE"}})
    service = project.start_service()
    submit_runs(project, *jobs)
    wait_for_starts(project, *jobs)
    assert not re.search("swordfish|private-value", json.dumps(list_objects(cluster, "jobs,pods")))

    service.kill()
    service.wait()
    project.create_file("go-finishes")
    cluster.run_kubectl("delete", "job", "-n", NAMESPACE, get_name(cluster, "job", "vanishes"), "--cascade=foreground")
    wait_slowly(lambda: list_objects(cluster, "pods", "finishes")[0]["status"]["phase"] == "Succeeded")
    service = project.start_service("--no-web", "--drain")
    assert wait_for_result(project, "finishes") == ("ok", None)
    assert read_log(project, "finishes") == "*** private-value\nstarted\nfinished\n***\n"
    assert '"row_count": "3"' in json.dumps(project.run_json("show", "finishes", DAY))
    assert wait_for_result(project, "vanishes")[0] == "lost"

    service.terminate()
    assert service.wait() == 0  # a drain does not wait for pods
    project.create_file("go")
    project.run("serve", "--once", "--no-web", code=None)
    assert "an output contains the secret PASSWORD" in wait_for_result(project, "continues")[1]
    assert read_log(project, "continues") == "started\nfinished\n"
    assert sorted(project.read_start_log()) == sorted(jobs)
    wait_slowly(lambda: not list_objects(cluster, "jobs,pods,secrets"))


def test_stopped_and_disrupted_pods_end_their_attempts_once(project, cluster):
    on_term = "trap 'sleep 1; echo terminated; echo $TG_JOB ended >> ledger; exit 0' TERM; "
    jobs = {
        **dict.fromkeys(("superseded", "evicted", "deleted", "removed", "orphaned"), on_term + BLOCKING_STEP),
        "cancelled": {"run": f"trap '' TERM; {BLOCKING_STEP}", "kill_after": "1s"},
        "unschedulable": {"run": "true", "resources": {"cpu": 4000}},
        "late": {"run": "true", "resources": {"cpu": 4000}, "timeout": "3s"},
        "pull": {"run": "true", "image": f"{LOOPBACK}:{cluster.port}/absent:1"},
    }
    write_jobs(project, jobs)
    project.start_service()
    submit_runs(project, *jobs)
    wait_for_starts(project, *list(jobs)[:6])
    wait_for_reason(project, "unschedulable", "its pod is unschedulable: 0/1 nodes are available: 1 Insufficient cpu")
    wait_for_reason(project, "pull", "absent:1 cannot be pulled")

    pod = get_name(cluster, "pod", "evicted")
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}/eviction"
    cluster.run_kubectl("create", f"--raw={path}", "--filename=-", stdin=eviction)
    for kind, job, *options in (("pod", "deleted"), ("job", "removed"), ("job", "orphaned", "--cascade=orphan")):
        cluster.run_kubectl("delete", kind, get_name(cluster, kind, job), "-n", NAMESPACE, "--wait=false", *options)
    project.run("rerun", "superseded", "--from", DAY, "--to", DAY, "--no-wait")
    for job in ("cancelled", "unschedulable", "pull", "orphaned"):
        project.run("cancel", job, DAY)

    for job in ("cancelled", "unschedulable", "pull", "orphaned"):
        assert wait_for_result(project, job) == ("stopped", "stopped on request")
        assert list_objects(cluster, "jobs,pods", job) == []
    assert wait_for_result(project, "evicted") == ("lost", "its pod was evicted: Eviction API: evicting")
    assert wait_for_result(project, "deleted") == wait_for_result(project, "removed") == ("lost", "its pod was deleted")
    assert wait_for_result(project, "late")[1].startswith("timed out after 3 s before it started")
    wait_slowly(lambda: project.read_start_log().count("superseded") == 2)
    project.create_file("go")
    assert wait_for_result(project, "superseded") == ("ok", None)
    start_log = project.read_start_log()
    assert [line for line in start_log if "superseded" in line] == ["superseded", "superseded ended", "superseded"]
    assert [start_log.count(job) for job in ("evicted", "deleted", "removed", "orphaned")] == [1, 1, 1, 1]
    assert all(read_log(project, job).endswith("terminated\n") for job in ("evicted", "deleted", "orphaned"))
    assert read_log(project, "pull") == ""


def test_attempts_wait_through_throttling_a_quota_and_a_kill(project, cluster):
    quota = f"{{apiVersion: v1, kind: ResourceQuota, metadata: {{name: full, namespace: {NAMESPACE}}}, "
    quota += "spec: {hard: {pods: '0'}}}"
    write_jobs(project, {"waits": RECORD_START, "cancelled": RECORD_START, "local": {"run": "true", "image": None}})
    with apply_temporarily(cluster, f"---\n{quota}"):
        with throttle_job_creation(cluster):
            service = project.start_service()
            submit_runs(project, "waits", "cancelled", "local")
            wait_for_reason(project, "waits", "too many requests")
            assert wait_for_result(project, "local") == ("ok", None)
            project.run("cancel", "cancelled", DAY)
            assert wait_for_result(project, "cancelled")[0] == "stopped"
            service.kill()
            service.wait()
        project.start_service()
        wait_for_reason(project, "waits", "exceeded quota: full")
    assert wait_for_result(project, "waits") == ("ok", None)
    assert project.read_start_log() == ["waits"]


def test_a_deposed_leader_never_resumes_a_job(project, cluster, monkeypatch):
    write_jobs(project, {"fenced": RECORD_START})
    create_object, run_attempt = ClusterClient.create_object, JobAttempt.run

    def raise_leadership_lost(*arguments):
        raise LeadershipLost("deposed")

    async def create_and_lose_leadership(client, *arguments):
        job = await create_object(client, *arguments)
        patches.setattr(FileLeadership, "confirm_held", raise_leadership_lost)
        return job

    async def run_and_end_event_loop(attempt):
        try:
            return await run_attempt(attempt)
        finally:
            patches.setattr(Engine, "handle_events", raise_leadership_lost)

    with monkeypatch.context() as patches:
        patches.setattr(ClusterClient, "create_object", create_and_lose_leadership)
        patches.setattr(JobAttempt, "run", run_and_end_event_loop)
        assert "deposed" in project.run("run", "fenced", DAY, code=None).output
    assert list_objects(cluster, "jobs", "fenced")[0]["spec"]["suspend"]
    (project.directory / ".tidegate" / "kubernetes" / "pending").unlink()  # as on another machine
    project.run("serve", "--once", "--no-web")
    assert (wait_for_result(project, "fenced"), project.read_start_log()) == (("ok", None), ["fenced"])


def test_an_expired_watch_is_replaced_by_a_list(cluster):
    class ExpiringWatcher(NamespaceWatcher):
        async def _list_objects(self, resource, selector):
            version = await super()._list_objects(resource, selector)
            if resource == "jobs" and not state.job:
                await self.client.create_object("jobs", job)
                return "1"
            return version

    async def wait_for_job():
        nonlocal state
        watcher = ExpiringWatcher(ClusterClient(ClusterLocation("", "")), "store")
        state, changed = watcher.add_listener("expired")
        watches = asyncio.create_task(watcher.run_watches())
        while not state.job:
            changed.clear()
            await asyncio.wait_for(changed.wait(), 30)
        watches.cancel()
        await watcher.client.delete_object("jobs", "expired", "Background")
        await watcher.client.close()

    state = None
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "step", "image": IMAGE}]}}
    metadata = {"name": "expired", "labels": {STORE_LABEL: "store", ATTEMPT_LABEL: "expired"}}
    job = {"metadata": metadata, "spec": {"suspend": True, "template": pod}}
    asyncio.run(wait_for_job())


def test_the_service_account_has_no_other_access(cluster):
    def list_permissions(namespace, account):
        table = cluster.run_kubectl("auth", "can-i", "--list", "--no-headers", "-n", namespace, "--as", account).stdout
        rows = (re.fullmatch(r"(\S*) .*\[(.*)\]", line) for line in table.splitlines())
        return {(row[1], verb) for row in rows for verb in row[2].split()}

    common = list_permissions("default", "system:serviceaccount:default:default")
    assert list_permissions("tidegate", ACCOUNT) == list_permissions("kube-system", ACCOUNT) == common
    granted = list_permissions(NAMESPACE, ACCOUNT) - common
    assert {resource for resource, _ in granted} == {"jobs.batch", "pods", "pods/log", "events", "secrets"}
    assert granted.isdisjoint({("secrets", "get"), ("secrets", "list"), ("pods", "create"), ("pods", "patch")})
    denied = cluster.run_kubectl("get", "secrets", "-n", NAMESPACE, "--as", ACCOUNT, check=False)
    assert "Forbidden" in denied.stderr


def test_the_scheduler_runs_in_its_pod(project, cluster):
    """No Python image can be pulled, so the pod mounts this machine's. The rest is as shipped."""
    *_, stateful_set = yaml.safe_load_all((MANIFESTS / "scheduler.yaml").read_text())
    instructions = dict(re.findall(r"^([A-Z]+) (.*)", (ROOT / "Containerfile").read_text(), re.MULTILINE))
    spec = stateful_set["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    port = find_free_port()
    variables = {
        **dict([instructions["ENV"].split("=")]),
        "KUBERNETES_SERVICE_HOST": LOOPBACK,
        "KUBERNETES_SERVICE_PORT": str(cluster.port),
        "PYTHONPATH": str(Path(tidegate.__file__).parents[1]),
    }
    container |= {
        "image": IMAGE,
        "command": [sys.executable, "-m", *json.loads(instructions["ENTRYPOINT"])],
        "args": [*container["args"], "--host", LOOPBACK, "--port", str(port)],
        "workingDir": instructions["WORKDIR"],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "ports": [{"name": "http", "containerPort": port}],
    }
    container["readinessProbe"]["periodSeconds"] = 1
    spec |= {"hostNetwork": True}
    spec["volumes"].append({"name": "state", "emptyDir": {}})
    paths = {"/usr", "/lib", "/lib64", str(ROOT), sys.prefix, sys.base_prefix, str(Path(yaml.__file__).parents[1])}
    for index, path in enumerate(filter(os.path.exists, paths)):
        spec["volumes"].append({"name": f"host-{index}", "hostPath": {"path": path}})
        container["volumeMounts"].append({"name": f"host-{index}", "mountPath": path, "readOnly": True})
    write_jobs(project, {"inner": RECORD_START})
    jobs_file = yaml.safe_load(project.path.read_text())
    jobs_file["kubernetes"]["namespace"] = NAMESPACE
    patch = json.dumps({"data": {"tidegate.yaml": yaml.safe_dump(jobs_file)}})
    cluster.run_kubectl("patch", "configmap", "tidegate-project", "-n", "tidegate", "--patch", patch)
    metadata = {"name": "tidegate-0", "namespace": "tidegate"}
    with apply_temporarily(
        cluster, json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    ):
        ready = cluster.run_kubectl(
            "wait", "-n", "tidegate", "pod/tidegate-0", "--for=condition=Ready", "--timeout=120s", check=False
        )
        assert not ready.returncode, cluster.run_kubectl("logs", "-n", "tidegate", "tidegate-0", check=False)
        cluster.run_kubectl("exec", "-n", "tidegate", "tidegate-0", "--", *container["command"], "run", "inner", DAY)
    assert project.read_start_log() == ["inner"]


def test_attempts_survive_a_restart_of_the_api_server(project, cluster):
    """This test is the last, since the controllers take seconds to reconnect."""
    during_outage = f"{BLOCKING_STEP}; touch finished; until [ -e exit ]; do sleep 0.2; done; echo exited"
    write_jobs(project, {"running": during_outage, "new": RECORD_START, "local": {"run": "true", "image": None}})
    service = project.start_service()
    submit_runs(project, "running")
    wait_for_starts(project, "running")
    cluster.kill_process("kube-apiserver")
    try:
        project.create_file("go")
        wait_until((project.directory / "finished").exists)
        submit_runs(project, "new", "local")
        wait_for_reason(project, "new", "the Kubernetes API server cannot be reached")
        assert wait_for_result(project, "local") == ("ok", None)
    finally:
        cluster.start_api_server()
    project.create_file("exit")
    assert wait_for_result(project, "running") == wait_for_result(project, "new") == ("ok", None)
    assert read_log(project, "running") == "started\nfinished\nexited\n"
    assert project.read_start_log() == ["running", "new"]
    assert "Traceback" not in service.log.read_text()
