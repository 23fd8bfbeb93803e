"""Finds the jobs that supply events to microbatch models, so that no window is built before its rows are loaded."""

from collections.abc import Collection, Iterable

from tidegate.scheduler.loader.dbt.job_graph import DbtJob
from tidegate.scheduler.loader.dbt.lineage import Lineage
from tidegate.scheduler.loader.dbt.schedules import BATCH_SECONDS, GroupSchedule

_BATCH_SPANS = {"hour": "1h", "day": "1d", "month": "1mo", "year": "12mo"}


class EventFlow:
    """`batch_sizes` has the group's microbatch models. A job is identified by its `node_id`."""

    def __init__(
        self,
        lineage: Lineage,
        jobs: list[DbtJob],
        batch_sizes: dict[str, str],
        loaded_source_ids: Collection[str],
        group_schedule: GroupSchedule,
    ) -> None:
        self._lineage = lineage
        self._batch_sizes = batch_sizes
        self._event_ids = {node_id for node_id, node in lineage.nodes.items() if node.config.get("event_time")}
        self._event_source_ids = self._find_event_sources()
        self._spans = {node_id: _BATCH_SPANS[batch_size] for node_id, batch_size in batch_sizes.items()}
        # The batch size whose schedule a job takes. On the group's, it would not yet hold the rows of a window.
        self.inherited_batch_sizes: dict[str, str] = {}
        for node_id, batch_size in self._find_supplier_batch_sizes(jobs, loaded_source_ids).items():
            if group_schedule.is_slower_than(batch_size):
                self.inherited_batch_sizes[node_id] = batch_size
                self._spans[node_id] = _BATCH_SPANS[batch_size]
            elif not group_schedule.is_faster_than(batch_size) and (span := group_schedule.format_window_length()):
                self._spans[node_id] = span

    def find_required_span(self, node_id: str, upstream_id: str) -> str | None:
        """Return the span of data for which `node_id` must wait, or None if the default dependency suffices.

        The default does not wait for an upstream window that is at least twice as long.
        """
        if upstream_id in self._event_source_ids:
            return self._spans.get(node_id)
        batch_size = self._batch_sizes.get(node_id) or self.inherited_batch_sizes.get(node_id)
        upstream_size = self._batch_sizes.get(upstream_id)
        if batch_size and upstream_size and node_id in self._event_ids:
            return self._spans[node_id] if BATCH_SECONDS[upstream_size] > BATCH_SECONDS[batch_size] else None
        return None

    def _find_event_sources(self) -> set[str]:
        """Return the sources with `event_time`, and those of a model with `event_time` that has no such ancestor."""
        first_ids = self._event_ids - self._lineage.find_descendants(self._event_ids)
        return set(self._filter_nodes(first_ids | self._lineage.find_ancestors(first_ids), "source"))

    def _find_supplier_batch_sizes(self, jobs: list[DbtJob], loaded_source_ids: Collection[str]) -> dict[str, str]:
        """Return the shortest batch size that each model supplies with events, or that a job of tests blocks."""
        lineage, batch_sizes = self._lineage, self._batch_sizes
        candidates = self._event_ids | self._event_source_ids
        candidates |= lineage.find_descendants([*self._event_ids, *loaded_source_ids])
        candidates |= lineage.find_ancestors(self._event_ids - batch_sizes.keys())
        supplier_sizes: dict[str, str] = {}
        for node_id in sorted(batch_sizes, key=lambda node_id: -BATCH_SECONDS[batch_sizes[node_id]]):
            ancestors = lineage.find_ancestors_until(node_id, batch_sizes) - batch_sizes.keys()
            supplier_sizes |= dict.fromkeys(self._filter_nodes(ancestors & candidates, "model"), batch_sizes[node_id])
        test_ids = {job.name: job.node_id for job in jobs if not job.node and job.node_id in candidates}
        sizes = supplier_sizes | batch_sizes
        blocked_jobs = (job for job in jobs if job.node_id in sizes)
        for job in sorted(blocked_jobs, key=lambda job: -BATCH_SECONDS[sizes[job.node_id]]):
            supplier_sizes |= {test_ids[name]: sizes[job.node_id] for name in job.upstream_names if name in test_ids}
        return supplier_sizes

    def _filter_nodes(self, node_ids: Iterable[str], resource_type: str) -> list[str]:
        return [node_id for node_id in node_ids if self._lineage.nodes[node_id].resource_type == resource_type]
