"""The guarantees of docs/promises.md, checked against the database's rows and the harness's running processes."""

from collections import Counter
from itertools import pairwise

from tidegate.dependency.resolution import get_required_instances
from tidegate.scheduler.model.batches import decode_batch
from tidegate.scheduler.model.records import CLOCK_TOLERANCE, OPEN_STATES
from tidegate.scheduler.model.step_progress import decode_progress
from tidegate.signals.priority import parse_stamp


class InvariantChecker:
    """It is also an `InstanceStateSource` for the rows, implemented independently of the engine's."""

    def __init__(self, harness):
        self.harness = harness
        self.cursor = harness.store.connection.connection.cursor()
        self.initial_cursors = {}
        self.rewound_keys = set()  # keys of the executions in the ranges of a rewind
        self.started_keys = set()
        self.start_commits = {}  # the commit in which each instance last started
        self.commit_count = 0
        self.edit_commit = 0  # the last commit that changed a job
        self.merged_jobs = set()  # whose windows may have fired once under each name
        self.signals, self.executions, self.claims = {}, {}, []

    def get_state(self, job, boundary):
        if any(
            name == job and first <= boundary <= last and not is_cancelled
            for name, first, last, is_cancelled in self.claims
        ):
            return "open"
        return self.signals[job, boundary]["state"] if (job, boundary) in self.signals else None

    def get_earliest_boundary(self, job):
        first_boundaries = [first for name, first, _, _ in self.claims if name == job]
        return min([*first_boundaries, *(boundary for name, boundary in self.signals if name == job)], default=None)

    def check_commit(self, changes):
        self.commit_count += 1
        before, signals_before = self.executions, self.signals
        self._read_tables()
        if changes.jobs:
            self.edit_commit = self.commit_count
        if changes.rewinds:
            self._check_rewind(changes.rewinds, before)
        self._check_clock_error()
        self._check_due_windows_have_signals()
        self._check_signal_ownership()
        changed = [(key, before.get(key), row) for key, row in self.executions.items() if row != before.get(key)]
        for key, old, row in changed:
            may_change = old is None or old["state"] in OPEN_STATES or key in self.rewound_keys
            assert may_change or old["state"] == row["state"], f"{key} changed its outcome"
            assert row["state"] in ("ok", "queued", "running") or row["reason"], f"{key} has no reason"
            assert row["state"] not in ("superseded", "discarded") or row["beaten_by"], f"{key} has no `beaten_by`"
            if row["started_at"] is not None and (old is None or _get_run(old) != _get_run(row)):
                self._check_no_early_start(row)
            if row["state"] == "unchanged" and (old is None or old["state"] != "unchanged"):
                assert self.harness.reader.read_request(row["request"]).spec.repair, f"{key} was not run"
                self._check_no_early_start(row, is_start=False)
        for _, old, row in changed:
            if row["state"] == "ok" and (old is None or old["state"] != "ok"):
                signal_key = row["job_id"], row["boundary"]
                previous_digest = signals_before.get(signal_key, {}).get("previous_digest")
                if previous_digest is None or previous_digest != self._get_result_digest(row):
                    self._check_dependents_stale(row)
        if changes.loaded:
            self._check_staleness_follows_edges()

    def check_renames(self, renames):
        """Check a commit that renames: no instance is lost, and nothing is left under an old name."""
        self.commit_count += 1
        self.edit_commit = self.commit_count
        names = {rename.old_name: rename.new_name for rename in renames}
        expected_keys = {(names.get(job, job), boundary) for job, boundary in self.signals}
        for old_name, new_name in names.items():
            if new_name in self.initial_cursors or old_name in self.merged_jobs:
                self.merged_jobs.add(new_name)
            cursors = [self.initial_cursors.pop(name) for name in (old_name, new_name) if name in self.initial_cursors]
            if cursors:
                self.initial_cursors[new_name] = min(cursors)
        self.rewound_keys = {(names.get(job, job), *rest) for job, *rest in self.rewound_keys}
        self.start_commits = {key: commit for key, commit in self.start_commits.items() if key[0] not in names.values()}
        self.start_commits = {
            (names.get(job, job), boundary): commit for (job, boundary), commit in self.start_commits.items()
        }
        self._read_tables()
        assert expected_keys <= self.signals.keys(), "a rename lost a signal"
        for table in ("jobs", "signals", "executions", "attempts", "claims"):
            assert names.keys().isdisjoint(row["job_id"] for row in self._read_rows(table)), f"{table} has an old name"
        self._check_signal_ownership()

    def check_start(self, start):
        attempt, harness = start.attempt, self.harness
        step = start.step
        execution = (attempt.job_id, attempt.boundary, attempt.number)
        assert start.key not in self.started_keys, "an attempt started twice"
        self.started_keys.add(start.key)
        is_cleanup = step.when != "success" and self.executions[execution]["ended_at"] is None
        assert is_cleanup or self.executions[execution]["state"] == "running", "a terminated execution started a step"

        condition = f"job_id = '{attempt.job_id}' AND boundary = {attempt.boundary} AND number = {attempt.number}"
        if start.members:
            self._check_batch(start)
            condition += f" AND position > {decode_batch(self.executions[execution]['batch']).prior_attempts}"
        self.cursor.execute(f"SELECT step, state FROM attempts WHERE {condition} ORDER BY position")
        recorded = self.cursor.fetchall()
        step_states = [state for name, state in recorded if name == step.name]
        assert step_states and step_states[-1] == "running", "it started before its record was committed"
        assert "ok" not in step_states and "running" not in step_states[:-1] and len(step_states) <= step.retries + 1
        progress = decode_progress(self.executions[execution]["step_progress"])
        passed = {name for name, outcome in progress.outcomes.items() if outcome.state in ("tolerated", "skipped")}
        passed.update(progress.outcomes if is_cleanup else (), progress.kept)
        assert all((name, "ok") in recorded or name in passed for name in step.after), "a step started too early"

        running = harness.engine.running_attempts  # it has the current job names
        others = [running.get(key, other) for key, other in harness.processes.items()]
        for other in others:
            boundaries, other_boundaries = _get_boundaries(start), _get_boundaries(other)
            has_overlap = other.attempt.job_id == attempt.job_id and boundaries & other_boundaries
            is_same_run = other.attempt.number == attempt.number and boundaries == other_boundaries
            assert not has_overlap or is_same_run, "two executions ran at once"
        assert len(others) < harness.definitions.settings.slots
        assert not (step.pool and any(other.step.pool for other in others))
        instances = {other.attempt.boundary for other in others if other.attempt.job_id == attempt.job_id}
        if attempt.job_id in self.merged_jobs and attempt.position > 1:
            return  # executions that had started under the two names keep their permits
        assert len(instances | {attempt.boundary}) <= (
            harness.engine.jobs[attempt.job_id].record.definition.parallel or 99
        )

    def check_final_state(self):
        """Check that nothing that could run is left, and that the counts of every request add up."""
        state = self.harness.engine._state
        assert not state.active_count
        unfinished = [row for row in self.executions.values() if row["ended_at"] is None]
        assert len(unfinished) == sum(len(job.executions) for job in state.jobs.values())
        for row in unfinished:
            job = state.jobs[row["job_id"]]
            assert row["state"] == "waiting"
            is_premature = job.timeline.get_instance(row["boundary"]).fires_at > self.harness.now + CLOCK_TOLERANCE
            is_held = is_premature or job.blocked_reason or job.record.paused or job.record.definition.waits
            # `need` releases nothing while an upstream of the same request can still run.
            same_request = (other for other in self._find_unfinished_upstreams(row) if other["number"] == row["number"])
            assert is_held or self._find_unmet_upstreams(row) or any(map(self._has_pending_timer, same_request)), (
                f"{row} was never started"
            )
        unfinished_counts = Counter(row["request"] for row in unfinished)
        for claim in self._read_rows("claims"):
            job = state.jobs[claim["job_id"]]
            for instance in job.timeline.list_between(claim["first"], claim["last"]):
                unfinished_counts[claim["request"]] += 1
                is_blocked = job.blocked_reason or self._find_unmet_upstreams(
                    {"job_id": job.name, "boundary": instance.boundary}
                )
                assert is_blocked and not claim["cancelled"], f"{job.name} {instance.id} was never expanded"
        for request in self._read_rows("requests"):
            if request["state"] == "refused" and "run `rewind` again" in request["message"]:
                continue  # the clock jumped between its plan and its acceptance
            assert request["state"] == ("blocked" if unfinished_counts[request["id"]] else "done") or any(
                active.wait_timeout_at or active.watching or active.condition_states
                for active in state.requests[request["id"]].executions
            )
            assert (
                request["total"] - request["ok"] - request["unchanged"] - request["failed"] - request["lost"]
                == unfinished_counts[request["id"]]
            )

    def _check_batch(self, start):
        job, number, members = start.attempt.job_id, start.attempt.number, start.members
        assert all(earlier.boundary == later.window_start for earlier, later in pairwise(members)), "a batch has a gap"
        rows = [self.executions[job, member.boundary, number] for member in members]
        is_cleanup = start.step.when != "success"
        assert is_cleanup or all(row["state"] == "running" for row in rows), "a batch ran for a terminated member"
        assert {decode_batch(row["batch"]).size for row in rows} == {len(members)}
        rule = start.graph.job.batch
        assert len(members) <= (rule if isinstance(rule, int) else 1000 if rule else 1), "a batch is too large"

    def _check_rewind(self, rewinds, executions_before):
        for instance_range in (instance_range for rewind in rewinds for instance_range in rewind.spans):
            self.rewound_keys.update(
                key for key in executions_before if key[0] == instance_range.job and key[1] >= instance_range.first
            )
            last_due = self.harness.engine.jobs[instance_range.job].timeline.find_last_fired(self.harness.now).boundary
            for (job, boundary), signal in self.signals.items():
                is_single = signal["compete_priority"][0] == "A"
                assert job != instance_range.job or boundary <= last_due or is_single, "a rewind left a future window"

    def _check_clock_error(self):
        state = self.harness.engine._state
        for row in self._read_rows("jobs"):
            fires_at = state.jobs[row["job_id"]].timeline.get_instance(row["cursor"]).fires_at
            if fires_at > state.now + CLOCK_TOLERANCE and not row["removed"]:
                assert state.clock_error, "a cursor is in the future, and nothing reports it"

    def _check_due_windows_have_signals(self):
        state = self.harness.engine._state
        for row in self._read_rows("jobs"):
            name, cursor = row["job_id"], row["cursor"]
            timeline = state.jobs[name].timeline
            if not (row["paused"] or row["removed"] or state.schedules.may_be_due):
                assert timeline.find_after(cursor).fires_at > self.harness.now, "a due window was not fired"
            # New zone rules may move a cursor that has not fired yet.
            fired = timeline.list_between(max(self.initial_cursors.setdefault(name, cursor), row["began"]) + 1, cursor)
            assert all((name, instance.boundary) in self.signals for instance in fired), "a window was lost"
            job_signals = [signal for (job, _), signal in sorted(self.signals.items()) if job == name]
            assert len({signal["instance_id"] for signal in job_signals}) == len(job_signals), "an ID was used twice"
            assert all(earlier["boundary"] <= later["window_start"] for earlier, later in pairwise(job_signals)), (
                "windows overlap"
            )
        fires = Counter(
            key[:2]
            for key, row in self.executions.items()
            if row["priority"][0] == "C" and not row["beaten_by"] and key not in self.rewound_keys
        )
        assert all(count == 1 or key[0] in self.merged_jobs for key, count in fires.items()), "a window fired twice"

    def _check_signal_ownership(self):
        owner_counts = Counter(key[:2] for key, row in self.executions.items() if row["state"] in OPEN_STATES)
        for key, signal in self.signals.items():
            owner = self.executions[*key, int(signal["execute_id"].rpartition("-")[2])]
            assert owner["priority"] == signal["compete_priority"]
            assert signal["state"] == ("open" if owner["state"] in OPEN_STATES else owner["state"]), (
                "a superseded execution wrote the signal"
            )
            assert signal["status"] == {"open": "INITED", "ok": "OK"}.get(signal["state"], "FAILED")
            assert owner_counts.pop(key, 0) == (signal["state"] == "open")
        assert not owner_counts

    def _get_result_digest(self, row):
        """Return the digest with which the OK execution `row` ended, even if its successor has already started."""
        signal = self.signals.get((row["job_id"], row["boundary"]), {})
        return row["started_at"] and (signal.get("digest") or signal.get("previous_digest"))

    def _check_no_early_start(self, row, is_start=True):
        if is_start:
            self.start_commits[row["job_id"], row["boundary"]] = self.commit_count
        request = row["request"] and self.harness.reader.read_request(row["request"])
        if not (request and request.spec.ignore_deps):
            for edge in self._find_unmet_upstreams(row):
                wait_timeout = edge.rule.cutoff
                assert wait_timeout and wait_timeout.then == "run", f"{row} started before {edge.upstream} was OK"

    def _check_dependents_stale(self, row):
        for edge in self.harness.engine._state.graph.get_downstream_edges(row["job_id"]):
            for (job, boundary), signal in self.signals.items():
                start_commit = self.start_commits.get((job, boundary), self.commit_count)
                if (
                    job != edge.job
                    or start_commit == self.commit_count
                    or signal["state"] != "ok"
                    or signal["outdated"]
                ):
                    continue
                is_after_mark = row["started_at"] is None and signal["started_stamp"] >= parse_stamp(row["priority"])
                if is_after_mark and start_commit < self.edit_commit:
                    continue  # a mark counts from its acceptance, and the edge may not have existed at the start
                owner = self.executions[job, boundary, int(signal["execute_id"].rpartition("-")[2])]
                if owner["number"] == row["number"] and _is_in_batch(row, job, boundary):
                    continue  # they were produced together
                required = get_required_instances(edge, edge.node.timeline.get_instance(boundary), self)
                is_required = any(instance.boundary == row["boundary"] for instance in required)
                assert owner["started_at"] is None or not is_required, f"{job} {boundary} is stale"

    def _check_staleness_follows_edges(self):
        graph = self.harness.engine._state.graph
        for (job, boundary), signal in self.signals.items():
            edges = graph.get_upstream_edges(job)
            # What these need depends on other signals, which may have changed since the flag was set.
            if (
                signal["state"] != "ok"
                or job in graph.unknown_upstreams
                or any(edge.rule.over == "previous" for edge in edges)
            ):
                continue
            instance = graph.nodes[job].timeline.get_instance(boundary)
            upstream_signals = [
                self.signals.get((edge.upstream, required.boundary))
                for edge in edges
                for required in edge.get_upstream_instances(instance)
            ]
            if signal["outdated"] and None in upstream_signals and self.rewound_keys:
                continue  # a rewind may have removed the signal that outdated it
            expected = any(
                upstream_signal and (upstream_signal["changed_stamp"] or 0) > signal["started_stamp"]
                for upstream_signal in upstream_signals
            )
            if signal["outdated"] and signal["overlapped_stamps"]:
                continue  # it ran during a rewrite, whatever the digest was
            assert bool(signal["outdated"]) == expected, f"{job} {boundary} has the wrong `outdated` flag"

    def _find_unmet_upstreams(self, row):
        graph = self.harness.engine._state.graph
        instance = graph.nodes[row["job_id"]].timeline.get_instance(row["boundary"])
        unmet = []
        for edge in graph.get_upstream_edges(row["job_id"]):
            required_instances = get_required_instances(edge, instance, self)
            met_count = sum(
                self.get_state(edge.upstream, required.boundary) == "ok"
                or _is_in_batch(row, edge.upstream, required.boundary)
                for required in required_instances
            )
            if met_count < min(edge.rule.need or len(required_instances), len(required_instances)):
                unmet.append(edge)
        return unmet

    def _find_unfinished_upstreams(self, row):
        graph = self.harness.engine._state.graph
        instance = graph.nodes[row["job_id"]].timeline.get_instance(row["boundary"])
        edges = graph.get_upstream_edges(row["job_id"])
        required_instances = {
            (edge.upstream, required.boundary)
            for edge in edges
            for required in get_required_instances(edge, instance, self)
        }
        return [
            other
            for key, other in self.executions.items()
            if key[:2] in required_instances and other["state"] in OPEN_STATES
        ]

    def _has_pending_timer(self, row):
        """Return whether `row`, or an upstream that it waits for, has a poll or a `max_wait` in the future."""
        definition = self.harness.engine.jobs[row["job_id"]].record.definition
        waited_seconds = self.harness.now - row["requested_at"]
        has_future_timeout = any(
            edge.rule.cutoff and edge.rule.cutoff.max_wait > waited_seconds for edge in self._find_unmet_upstreams(row)
        )
        return (
            definition.waits
            or has_future_timeout
            or any(map(self._has_pending_timer, self._find_unfinished_upstreams(row)))
        )

    def _read_tables(self):
        self.signals = {(row["job_id"], row["boundary"]): row for row in self._read_rows("signals")}
        self.executions = {
            (row["job_id"], row["boundary"], row["number"]): row for row in self._read_rows("executions")
        }
        self.claims = [
            (row["job_id"], row["first"], row["last"], row["cancelled"]) for row in self._read_rows("claims")
        ]

    def _read_rows(self, table):
        self.cursor.execute(f"SELECT * FROM {table}")
        names = [column[0] for column in self.cursor.description]
        return [dict(zip(names, row, strict=True)) for row in self.cursor.fetchall()]


def _get_boundaries(start):
    return {member.boundary for member in start.members or [start.instance]}


def _get_run(row):
    """Return a value that changes whenever the execution `row` starts again."""
    return row["started_at"] is None, row["batch"] and decode_batch(row["batch"]).prior_attempts


def _is_in_batch(row, job, boundary):
    batch = row.get("batch") and row["started_at"] is not None and decode_batch(row["batch"])
    return bool(batch) and job == row["job_id"] and batch.first <= boundary <= batch.last
