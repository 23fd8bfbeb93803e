"""Decides which jobs the selected nodes give, what each waits for, and which of them runs each test."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from tidegate.scheduler.loader.dbt.lineage import Lineage
from tidegate.scheduler.loader.dbt.manifest import Node
from tidegate.scheduler.model.job_catalog import compute_digest

_MAX_TEST_JOB_NAME_BYTES = 100


@dataclass(slots=True)
class DbtJob:
    """The job of a node, or one without a node that runs the tests of several."""

    name: str
    node: Node | None
    upstream_names: list[str] = field(default_factory=list)
    source_ids: list[str] = field(default_factory=list)
    tests: list[Node] = field(default_factory=list)
    unit_tests: list[Node] = field(default_factory=list)

    @property
    def node_id(self) -> str:
        """The unique ID of the node, or else of the first test, which has the same parents as the others."""
        return (self.node or self.tests[0]).unique_id


def build_job_graph(lineage: Lineage, included: set[str], excluded: set[str]) -> list[DbtJob]:
    """Return the jobs for the nodes in `included` but not in `excluded`, and for the tests of those nodes."""
    nodes, selected = lineage.nodes, included - excluded
    built_nodes = [node for node_id, node in nodes.items() if node_id in selected and node.is_buildable]
    name_counts = Counter(map(_format_name, built_nodes))
    jobs = {}
    for node in built_nodes:
        name = _format_name(node)
        jobs[node.unique_id] = DbtJob(name if name_counts[name] == 1 else f"{node.package_name}.{name}", node)
    for job in jobs.values():
        _add_upstreams(lineage, jobs, job)

    tests_by_parents: dict[tuple[str, ...], list[Node]] = {}
    for node_id, node in nodes.items():
        parents = lineage.parents[node_id]
        if included.isdisjoint([node_id, *parents]) or not excluded.isdisjoint([node_id, *parents]):
            continue
        if node.resource_type == "test":
            tests_by_parents.setdefault(tuple(sorted(parents)), []).append(node)
        elif node.resource_type == "unit_test" and parents and parents[0] in jobs:
            jobs[parents[0]].unit_tests.append(node)
    test_jobs = [_assign_tests(lineage, jobs, parents, tests) for parents, tests in tests_by_parents.items()]
    return [*jobs.values(), *filter(None, test_jobs)]


def _format_name(node: Node) -> str:
    if node.resource_type == "source":
        return f"{node.source_name}.{node.name}"
    return node.name if node.version is None else f"{node.name}_v{node.version}"


def _add_upstreams(lineage: Lineage, jobs: dict[str, DbtJob], job: DbtJob) -> None:
    """Make `job` wait for the jobs and sources that it reads, also through nodes that have no job."""
    for ancestor in sorted(lineage.find_ancestors_until(job.node_id, jobs)):
        if ancestor in jobs:
            job.upstream_names.append(jobs[ancestor].name)
        elif lineage.nodes[ancestor].resource_type == "source":
            job.source_ids.append(ancestor)


def _assign_tests(
    lineage: Lineage, jobs: dict[str, DbtJob], parents: tuple[str, ...], tests: list[Node]
) -> DbtJob | None:
    """Give `tests` to the parent that is built after all the others. If there is none, return a job for them."""
    for parent in parents:
        if len(parents) == 1 or lineage.find_ancestors([parent]) >= set(parents) - {parent}:
            if parent in jobs:
                jobs[parent].tests += tests
                return None
            if lineage.nodes[parent].is_buildable and not jobs.keys().isdisjoint(parents):
                return None  # they belong to the group that selects `parent`, which is built after this one's jobs
    job = DbtJob(_format_test_job_name(lineage, parents, tests), None, tests=tests)
    _add_upstreams(lineage, jobs, job)
    for node_id in _find_blocked_nodes(lineage, jobs, parents):
        jobs[node_id].upstream_names.append(job.name)
    return job


def _find_blocked_nodes(lineage: Lineage, job_ids: Collection[str], parents: tuple[str, ...]) -> set[str]:
    """Return the first jobs that read all of `parents`. As in `dbt build`, a failed test of those blocks them."""
    if not parents:
        return set()
    readers = set.intersection(*(lineage.find_descendants([parent]) for parent in parents)).intersection(job_ids)
    return readers - lineage.find_descendants(readers)


def _format_test_job_name(lineage: Lineage, parents: tuple[str, ...], tests: list[Node]) -> str:
    parent_names = sorted(_format_name(lineage.nodes[parent]) for parent in parents)
    name = f"tests_of_{'_and_'.join(parent_names) or tests[0].package_name}"
    if len(name.encode()) <= _MAX_TEST_JOB_NAME_BYTES:
        return name
    return f"{name.encode()[: _MAX_TEST_JOB_NAME_BYTES - 9].decode(errors='ignore')}_{compute_digest(parents)[:8]}"
