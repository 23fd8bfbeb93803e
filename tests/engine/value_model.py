"""A pipeline whose simulated steps read and write real values, and a record of what each run has seen."""

from collections import Counter
from itertools import chain
from operator import attrgetter

from msgspec import Struct

from tests.engine.job_factories import START, build_job
from tidegate.dependency.rule import DependencyRule
from tidegate.dependency.rule_syntax import parse_over

HOUR = 3600
FIRST = START - 22 * HOUR  # midnight
HOUR_COUNT = 6
CORRUPT = 1000  # the value of an instance from the start of a run until its success

# By job: its period in hours, its upstreams with the offsets in hours that it reads, and its function of their values.
# The functions discard information, so that many changes stop early.
PIPELINE = {
    "source": (1, {}, None),
    "clean": (1, {"source": [0]}, lambda values: values[0] // 2),
    "peak": (1, {"clean": [0], "peak": [-1]}, max),
    "block": (3, {"clean": [-2, -1, 0]}, lambda values: sum(values) // 2),
    "opaque": (3, {"block": [0]}, lambda values: values[0] % 2),  # it gives no digest
    "report": (6, {"opaque": [-3, 0], "peak": [-5, -4, -3, -2, -1, 0]}, sum),
}
KEYS = [
    (job, FIRST + hour * HOUR)
    for job, (period, _, _) in PIPELINE.items()
    for hour in range(period, HOUR_COUNT + 1, period)
]


def list_inputs(key):
    job, boundary = key
    inputs = [(name, boundary + hours * HOUR) for name, offsets in PIPELINE[job][1].items() for hours in offsets]
    return [other for other in inputs if other in KEYS]


class Run(Struct):
    """One instance's part of an attempt."""

    key: tuple[str, int]
    instance_id: str
    version: int
    input_counts: dict  # the `change_counts` at its start, of the inputs that are not in its own batch
    previous_result: int | None
    is_torn: bool = False  # it has read partial data
    has_overlap: bool = False  # an input was not OK at some time while it ran


class ValueModel:
    """It replaces the harness's `InvariantChecker`, and never reads a stamp, a digest or a flag of a signal."""

    def __init__(self, harness):
        self.harness = harness
        self.names = {job: job for job in PIPELINE}  # the current name of each
        self.job_fields = {job: {"version": 1, "batch": harness.rng.choice([None, 2, "all"])} for job in PIPELINE}
        self.external = {key: harness.rng.randrange(4) for key in KEYS if key[0] == "source"}
        self.loaded = {}  # the value of `external` that each source instance last read
        self.values = {}
        self.last_results = {}  # absent after a mark, and from a start until its success
        self.change_counts = Counter()
        self.seen_counts = {}  # its version and its inputs' `change_counts` at its last start; absent after an overlap
        self.running = {}  # lists of `Run`, by attempt key
        self.unreported_keys = set()  # of the running attempts that have not written their values
        self.last_runs = {}
        self.unchanged_count = self.batch_count = 0

    def build_jobs(self):
        jobs = {}
        for job, (period, upstreams, _) in PIPELINE.items():
            name = self.names[job]
            rules = [
                DependencyRule(self.names[other], parse_over("previous") if other == job else None)
                for other in upstreams
            ]
            renamed_from = None if name == job else name[:-1]
            jobs[name] = build_job(
                name,
                *rules,
                cron=f"0 */{period} * * *",
                renamed_from=renamed_from,
                catchup="none",
                **self.job_fields[job],
            )
        return jobs

    def compute_value(self, key, values, version=None):
        """Return the value of `key` under `version`, by default the current one. Every other version changes it."""
        offset = (version or self.job_fields[key[0]]["version"]) // 2
        if key in self.external:
            return self.external[key] + offset
        return PIPELINE[key[0]][2]([values.get(other, CORRUPT) for other in list_inputs(key)]) + offset

    def rebuild_values(self):
        values = {}
        for key in KEYS:
            values[key] = self.compute_value(key, values)
        return values

    def write_result(self, result):
        """Apply the effect of the process that ended with `result`, and add its outputs."""
        if result.key not in self.unreported_keys or result.ending != "ok":
            return
        self.unreported_keys.remove(result.key)
        result.outputs = {}
        for run in self.running[result.key]:
            key = run.key
            self.values[key] = CORRUPT if run.is_torn else self.compute_value(key, self.values, run.version)
            self.loaded[key] = self.external.get(key)
            if key[0] != "opaque":
                result.outputs[f"{run.instance_id}:digest"] = str(self.values[key])

    def check_commit(self, changes):
        for attempt_key in self.running.keys() - self.harness.engine.running_attempts.keys():
            del self.running[attempt_key]
            self.unreported_keys.discard(attempt_key)
        for execution in sorted(changes.executions.values(), key=attrgetter("boundary")):
            if execution.ended_at is not None:
                self._record_end(execution)
        for start in changes.starts:
            self._record_start(start)

    def check_start(self, start):
        pass

    def check_renames(self, renames):
        pass

    def check_final_state(self):
        pass

    def _get_change_counts(self, key):
        return {other: self.change_counts[other] for other in list_inputs(key)}

    def _record_start(self, start):
        job, spec = start.execution.job_id.rstrip("_"), self.harness.reader.read_request(start.execution.request).spec
        members = {(job, instance.boundary): instance.id for instance in start.members or [start.instance]}
        version, get_state = self.job_fields[job]["version"], self.harness.open_snapshot().signal_cache.get_state
        runs = []
        for key, instance_id in members.items():
            counts = self._get_change_counts(key)
            is_changed = (version, counts) != self.seen_counts.pop(key, None)
            # An earlier member without a previous result is certain to change.
            is_changed |= any(run.key in counts and run.previous_result is None for run in runs)
            assert not spec.repair or is_changed, f"{key} ran, although its inputs were unchanged"
            counts = {other: count for other, count in counts.items() if other not in members}
            run = self.last_runs[key] = Run(key, instance_id, version, counts, self.last_results.pop(key, None))
            run.is_torn = any(self.values.get(other, CORRUPT) == CORRUPT for other in counts)
            run.has_overlap = any(get_state(self.names[name], boundary) != "ok" for name, boundary in counts)
            for reader in chain.from_iterable(self.running.values()):
                if key in reader.input_counts:
                    reader.is_torn = reader.has_overlap = True
            self.values[key] = CORRUPT
            runs.append(run)
        self.running[start.key] = runs
        self.unreported_keys.add(start.key)
        self.batch_count += spec.repair and len(runs) > 1

    def _record_end(self, execution):
        key = execution.job_id.rstrip("_"), execution.boundary
        self.unchanged_count += execution.state == "unchanged"
        if (execution.reason or "").startswith("marked"):
            self.last_results.pop(key, None)
            if execution.state == "ok":  # the user has written the value by hand
                self.values[key], self.loaded[key] = self.compute_value(key, self.values), self.external.get(key)
                self.change_counts[key] += 1
                self.seen_counts[key] = self.job_fields[key[0]]["version"], self._get_change_counts(key)
        elif execution.state == "ok":
            run = self.last_runs[key]
            self.change_counts[key] += key[0] == "opaque" or run.previous_result != self.values[key]
            self.last_results[key] = self.values[key]
            if not run.has_overlap:
                self.seen_counts[key] = run.version, self._get_change_counts(key) | run.input_counts
