"""Jobs as a tree of groups and matrices, which pages show folded or unfolded."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from tidegate.scheduler.model.definitions import JobDefinition

type NodeKind = Literal["group", "matrix", "job"]


@dataclass(slots=True, eq=False)
class JobTreeNode:
    """A group, a matrix or a job. Its `name` is a selector."""

    name: str
    kind: NodeKind
    short_name: str  # without the name of its parent
    jobs: list[str] = field(default_factory=list)  # at any depth
    children: list[JobTreeNode] = field(default_factory=list)


def get_root_name(job: JobDefinition) -> str:
    """Return the name of the job's group, else that of its matrix, else its own."""
    return job.group or job.base_name


def build_job_tree(jobs: Iterable[JobDefinition]) -> list[JobTreeNode]:
    """Return the top-level nodes of `jobs`. Siblings are in the order of their first job."""
    roots: list[JobTreeNode] = []
    branches: dict[tuple[str, NodeKind], JobTreeNode] = {}
    for job in jobs:
        siblings, prefix = roots, ""
        ancestors: list[tuple[str, NodeKind]] = [(job.group, "group")] if job.group else []
        if job.matrix:
            ancestors.append((job.base_name, "matrix"))
        for name, kind in ancestors:
            if (node := branches.get((name, kind))) is None:
                node = branches[name, kind] = JobTreeNode(name, kind, name.removeprefix(prefix))
                siblings.append(node)
            node.jobs.append(job.name)
            siblings, prefix = node.children, f"{name}."
        siblings.append(JobTreeNode(job.name, "job", job.name.removeprefix(prefix), [job.name]))
    return roots
