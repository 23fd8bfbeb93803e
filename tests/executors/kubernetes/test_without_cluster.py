"""The parts that need no cluster, and the pod states that the test node cannot produce."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tidegate.scheduler.executors.kubernetes.log_file import LogFile
from tidegate.scheduler.executors.kubernetes.log_stream import LogCursor
from tidegate.scheduler.executors.kubernetes.manifests import build_job_name, build_manifests
from tidegate.scheduler.executors.kubernetes.pod_outputs import attach_pod_outputs
from tidegate.scheduler.executors.kubernetes.pod_status import build_pod_result
from tidegate.scheduler.executors.kubernetes.wrapper import OutputExtractor
from tidegate.scheduler.executors.local.runner.masking import SecretMasker
from tidegate.scheduler.model.attempts import AttemptSpec
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.signals.errors import InputError

STEP = StepDefinition("main", run=("true",), image="image", resources={"memory": "4Gi"}, timeout=60)
SPEC = AttemptSpec("job-20250305-1.0", STEP, {"TG_IDEMPOTENCY_KEY": "a"}, "job/20250305/1-main-1.log")
NAME = build_job_name("store", SPEC)
WITHOUT_WRAPPER = {"spec": {"containers": [{"command": None}]}}


def build_ended_pod(terminated, status=(), override=None):
    pod = build_manifests("store", SPEC, SPEC.env, override or {}).job["spec"]["template"]
    pod["metadata"]["name"] = f"{NAME}-abcde"
    statuses = [{"name": "step", "state": {"terminated": terminated}}]
    return pod | {"status": {"containerStatuses": statuses, **dict(status)}}


@pytest.mark.parametrize(
    ("pod", "expected_ending", "expected_text"),
    [
        (build_ended_pod({"exitCode": 137, "reason": "OOMKilled"}), "failed", "memory (OOMKilled) at its limit of 4Gi"),
        (build_ended_pod({"exitCode": 143}, {"reason": "DeadlineExceeded"}), "timeout", "timed out after 60 s"),
        (build_ended_pod({"exitCode": 137}, {"reason": "Evicted", "message": "disk"}), "lost", "evicted: disk"),
        (build_ended_pod({"exitCode": 0}, {"reason": "Evicted"}, WITHOUT_WRAPPER), "lost", "evicted"),
        (build_ended_pod({"exitCode": 137, "reason": "ContainerStatusUnknown"}), "lost", "result unknown"),
    ],
)
def test_a_result_names_its_cause(pod, expected_ending, expected_text):
    result = build_pod_result(SPEC, pod, is_deleted=False)
    assert (result.ending, expected_text in result.message) == (expected_ending, True)


@pytest.mark.parametrize(
    ("message", "override", "expected"),
    [
        ("", None, ("ok", {})),
        ("the step's own message", None, ("ok", {})),
        ("x" * 4096, None, ("lost", {})),
        (f"{NAME}:outputs:begin\n{NAME}:outputs:=a=1\n{NAME}:outputs:end\n", None, ("ok", {"a": "1"})),
        (f"xxx\n{NAME}:outputs:=a=1\n{NAME}:outputs:end\n", None, ("lost", {})),
        ("a=" + "x" * 4094, WITHOUT_WRAPPER, ("failed", {})),
    ],
)
def test_without_a_log_outputs_are_complete_or_the_attempt_is_not_ok(message, override, expected):
    pod = build_ended_pod({"exitCode": 0, "message": message}, override=override)
    result = build_pod_result(SPEC, pod, is_deleted=False)
    attach_pod_outputs(result, pod, OutputExtractor(NAME, 100_000), {}, is_batch=False)
    assert (result.ending, result.outputs) == expected


def test_a_job_name_depends_on_the_store_and_the_attempt():
    names = {NAME, build_job_name("other", SPEC)}
    names |= {build_job_name("store", AttemptSpec(f"{'é.A' * 80}{n}", STEP, SPEC.env, "")) for n in range(2)}
    assert len(names) == 4
    assert all(name.isascii() and name.islower() and len(name) <= 57 for name in names)


@pytest.mark.parametrize(
    ("size", "override", "expected_text"), [(17_000_000, {}, "limit in a pod"), (1_100_000, WITHOUT_WRAPPER, "1 MiB")]
)
def test_an_instances_file_beyond_the_limit_is_refused(size, override, expected_text):
    spec = replace(SPEC, env=SPEC.env | {"TG_INSTANCES_FILE": "x" * size})
    with pytest.raises(InputError, match=expected_text):
        build_manifests("store", spec, spec.env, override)


@pytest.mark.parametrize("name", ["PASSWORD", "TG_PASSWORD"])
def test_a_value_from_an_env_file_is_not_in_the_job(name):
    assert "swordfish" not in json.dumps(build_manifests("store", SPEC, SPEC.env | {name: "swordfish"}, {}).job)


@pytest.mark.parametrize(
    ("container", "expected_argument"),
    [({}, "$HOME $(date)"), ({"env": [{"name": "date"}]}, "$HOME $$(date)"), ({"envFrom": [{}]}, "$HOME $$(date)")],
)
def test_only_a_possible_reference_is_escaped(container, expected_argument):
    spec = replace(SPEC, step=replace(STEP, run=("$HOME $(date)",)))
    job = build_manifests("store", spec, spec.env, {"spec": {"containers": [container]}}).job
    assert job["spec"]["template"]["spec"]["containers"][0]["args"] == [expected_argument]


def test_a_log_is_private_without_a_change_of_the_umask_that_threads_share(tmp_path, monkeypatch):
    path, set_umask = tmp_path / "job" / "step.log", os.umask
    monkeypatch.delattr(os, "umask")
    previous_umask = set_umask(0o770)
    try:
        LogFile(path, tmp_path, 1000, SecretMasker({}), OutputExtractor(NAME, 0)).finish_file("notice")
    finally:
        set_umask(previous_umask)
    assert (path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)


@settings(max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.text("ab ", max_size=3)), max_size=8), st.data())
def test_interrupted_log_requests_give_each_byte_once(entries, data):
    lines, ticks = [], 0
    for increment, text in entries:
        ticks += increment
        second = f"2026-01-01T00:00:{ticks // 3:02}"
        lines.append((f"{second}Z", f"{second}.{ticks % 3:09}Z {text}\n"))
    received = []
    cursor = LogCursor(received.append)
    for is_last in (False, False, False, True):
        since = cursor.begin_response().get("sinceTime", "")
        response = "".join(line for second, line in lines if second >= since).encode()
        response = response if is_last else response[: data.draw(st.integers(0, len(response)))]
        split_index = data.draw(st.integers(0, len(response)))
        cursor.parse_chunk(response[:split_index])
        cursor.parse_chunk(response[split_index:])
    assert b"".join(received).decode() == "".join(f"{text}\n" for _, text in entries)


def test_an_adopted_log_that_was_rotated_keeps_both_parts(tmp_path):
    path = tmp_path / "step.log"
    path.write_text("first\n")
    file = LogFile(path, tmp_path, 1000, SecretMasker({}), OutputExtractor(NAME, 0))
    file.add_text(b"third\n")
    file.finish_file("")
    assert path.read_text().startswith("first\n\n[tidegate] ") and path.read_text().endswith("here\nthird\n")


@pytest.mark.parametrize("kubeconfig", [None, "token: [hidden", "{}"])
def test_an_unusable_kubeconfig_fails_the_attempt(project, monkeypatch, kubeconfig):
    monkeypatch.setenv("KUBECONFIG", str(project.directory / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    if kubeconfig:
        (project.directory / "kubeconfig").write_text(kubeconfig)
    project.write({"a": {"period": "day", "image": "image", "run": "true"}})
    output = project.run("run", "a", "20250305", code=1).output
    assert "set $KUBECONFIG" in output
    assert "hidden" not in output
