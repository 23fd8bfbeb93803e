"""Builds the keys of each dbt job, as a jobs file would give them."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from tidegate.scheduler.loader.dbt import schedules
from tidegate.scheduler.loader.dbt.job_graph import DbtJob
from tidegate.scheduler.loader.dbt.manifest import Manifest, Node
from tidegate.scheduler.loader.dbt.selection import build_exact_selector
from tidegate.scheduler.loader.scalar_parsers import LABEL
from tidegate.scheduler.loader.value_types import Fields
from tidegate.scheduler.model.dbt_spec import STEPS_MODULE, DbtSpec, encode_spec
from tidegate.signals.errors import InputError

_GROUP_SCHEDULE_KEYS = ("every", "calendar", "business_day")  # they do not apply to UTC windows of a batch size


def build_common_keys(job: DbtJob, manifest: Manifest, project_spec: DbtSpec) -> dict[str, Any]:
    """Return the keys of `job`, other than its schedule and its dependencies."""
    node = job.node
    spec = replace(
        project_spec,
        node_id=node.unique_id if node else None,
        is_microbatch=bool(node and node.is_microbatch),
        build_selectors=_build_selectors([node, *job.unit_tests] if node else []),
        test_selectors=_build_selectors(job.tests),
        checksum=node.file_checksum if node else None,
    )
    # dbt gives a model's temporary relations fixed names, and its first build creates the table, so runs never overlap.
    keys = {"steps": [*_iter_steps(job)], "env": encode_spec(spec), "parallel": 1, "batch": True, "batch_split": False}
    described_nodes = [node] if node else job.tests
    if tags := _filter_labels([tag for item in described_nodes for tag in item.tags]):
        keys["tags"] = tags
    if owners := _filter_labels([manifest.find_owner(item) or "" for item in described_nodes]):
        keys["owner"] = owners[0]
    if node and node.description and node.description.strip():
        keys["description"] = " ".join(node.description.strip().partition("\n\n")[0].split())
    return keys


def build_window_keys(batch_size: str, group_schedule: schedules.GroupSchedule, inherited: Fields) -> dict[str, Any]:
    """Return the keys that replace the `inherited` schedule with UTC windows of `batch_size`."""
    cleared_keys = dict.fromkeys(key for key in _GROUP_SCHEDULE_KEYS if key in inherited.nodes)
    return cleared_keys | group_schedule.build_window_keys(batch_size)


def build_microbatch_keys(node: Node, group_start: int | None, inherited: Fields) -> dict[str, Any]:
    """Return the `start`, `recheck` and `batch` of a microbatch model. `inherited` overrides the last two."""
    start = schedules.compute_first_boundary(node)
    if group_start is not None:
        start = max(start, datetime.fromtimestamp(group_start, UTC))
    keys: dict[str, Any] = {"start": start.isoformat()}
    if "recheck" not in inherited.nodes and (delays := schedules.list_recheck_delays(node)):
        keys["recheck"] = [f"{delay}s" for delay in delays]
    if (batch := inherited.values.get("batch", "all")) != "all":
        keys["batch"] = batch or 1
    return keys


def _build_selectors(nodes: list[Node]) -> dict[str, str]:
    return {node.unique_id: build_exact_selector(node) for node in nodes}


def _iter_steps(job: DbtJob) -> Iterator[dict[str, Any]]:
    if job.node:
        yield _build_step("build", "build_node")
    if job.tests:
        yield _build_step("test", "run_tests", after=["build"] if job.node else [])
    if any(map(_can_warn, job.tests)):
        yield _build_step("warn", "report_warnings", after=["test"], allow_failure=True, retries=0, pool=None)


def _build_step(name: str, function: str, **keys: Any) -> dict[str, Any]:
    return {"name": name, "call": f"{STEPS_MODULE}:{function}", "python": None, "cwd": None, **keys}


def _can_warn(test: Node) -> bool:
    config = test.config
    return str(config.get("severity")).lower() == "warn" or config.get("error_if") != config.get("warn_if")


def _filter_labels(texts: list[str]) -> list[str]:
    labels = []
    for text in texts:
        with suppress(InputError):
            labels.append(LABEL.parse(text))
    return labels
