import pytest

from tests.loader.projects import get_only_error, load_project, load_valid_project
from tidegate.scheduler.executors.kubernetes.manifests import build_manifests
from tidegate.scheduler.model.attempts import AttemptSpec
from tidegate.scheduler.model.step_graph import StepGraph

LAYERED_PROJECT = """
kubernetes:
  namespace: data
  pod:
    metadata: {labels: {team: data, app.kubernetes.io/managed-by: other}}
    spec: {serviceAccountName: jobs, priority: 5, containers: [{name: proxy, image: proxy}]}
defaults: {resources: {cpu: 1, memory: 1Gi}, pod: {spec: {nodeSelector: {disk: ssd, zone: "1"}}}}
jobs:
  a:
    period: day
    image: example.com/a:1.10
    pod: {spec: {priority: null, hostNetwork: true, containers: [{env: [{name: A, value: "1"}]}]}}
    steps:
      - name: s
        run: [x]
        resources: {cpu: 0.5}
        pod: {spec: {securityContext: {runAsUser: 1000}, containers: [{name: proxy, args: [-v]}]}}
"""


def test_pod_and_resources_are_merged_from_every_level(tmp_path):
    definitions = load_valid_project(tmp_path, LAYERED_PROJECT)
    spec = AttemptSpec("key", definitions.jobs["a"].steps[0], {"TG_IDEMPOTENCY_KEY": "k"}, "")
    pod = build_manifests("store", spec, spec.env, definitions.settings.kubernetes.pod).job["spec"]["template"]
    step, proxy = pod["spec"].pop("containers")
    assert pod["spec"] == {
        "serviceAccountName": "jobs",
        "priority": None,
        "nodeSelector": {"disk": "ssd", "zone": "1"},
        "hostNetwork": True,
        "securityContext": {"runAsUser": 1000},
        "terminationGracePeriodSeconds": 10,
        "restartPolicy": "Never",
    }
    assert pod["metadata"]["labels"].items() >= {"team": "data", "app.kubernetes.io/managed-by": "tidegate"}.items()
    assert step["resources"]["requests"] == step["resources"]["limits"] == {"cpu": "0.5", "memory": "1Gi"}
    assert step["env"][-1] == {"name": "A", "value": "1"}
    assert proxy == {"name": "proxy", "image": "proxy", "args": ["-v"]}


def test_a_new_image_changes_the_fingerprint(tmp_path):
    jobs = [load_valid_project(tmp_path, LAYERED_PROJECT.replace("1.10", tag)).jobs["a"] for tag in ("1", "2")]
    assert StepGraph(jobs[0], "").fingerprints != StepGraph(jobs[1], "").fingerprints


@pytest.mark.parametrize(
    ("keys", "expected_text"),
    [
        ("image: i, call: 'm:f'", "import m; m.f()"),
        ("image: i, run: x, cwd: etl", "absolute path"),
        ("image: 'i:{{ instance }}', run: x", "no template"),
        ("image: i, run: x, resources: {memory: 4GB}", "4Gi"),
        ("image: i, run: x, resources: {memory: 512m}", "write 512Mi"),
        ("image: i, run: x, resources: {gpu: 1}", "nvidia.com/gpu"),
        ("image: i, run: x, pod: {serviceAccountName: a}", "`spec`"),
        ("image: i, run: x, pod: {spec: {restartPolicy: OnFailure}}", "`retries`"),
        ("image: i, run: x, pod: {spec: {containers: a}}", "list of maps"),
    ],
)
def test_an_error_gives_its_fix(tmp_path, keys, expected_text):
    assert expected_text in str(get_only_error(load_project(tmp_path, f"jobs: {{a: {{period: day, {keys}}}}}")))
