"""Events for `version`, `recheck` and `auto_repair`."""

import json
import re

from msgspec.structs import replace

from tests.engine.events import Event
from tests.engine.events.edits import Edit
from tidegate.dependency.staleness import find_stale_instances
from tidegate.scheduler.model.records import RequestSpec
from tidegate.scheduler.queries.late_data import plan_automatic_requests


def edit_job(harness, name, **fields):
    jobs = harness.definitions.jobs
    Edit(jobs | {name: replace(jobs[name], **fields)}).apply(harness)


class ChangeVersion(Event):
    """Set a job's version, and compare the stale instances with those that the signals imply."""

    weight = 0.5
    job: str
    version: int
    since: int | None = None

    @classmethod
    def generate(cls, harness):
        rng = harness.rng
        since = rng.choice([None, int(harness.now) - rng.randrange(6 * 3600)])
        return cls(rng.choice(list(harness.definitions.jobs)), rng.randint(1, 3), since)

    def apply(self, harness):
        edit_job(harness, self.job, version=self.version, version_since=self.since)
        snapshot = harness.open_snapshot()
        mismatches = [
            (self.job, signal.boundary)
            for signal in snapshot.reader.read_signals(self.job, self.since or 0, 2**40)
            if signal.version != self.version and snapshot.signal_cache.get_state(self.job, signal.boundary) == "ok"
        ]
        if not snapshot.get_job(self.job).external:
            for job, boundaries in find_stale_instances(snapshot.graph, mismatches, snapshot.signal_cache).items():
                assert boundaries <= snapshot.stale.get(job, set()), f"{job} is not stale after a version change"


class PollLateData(Event):
    """Give every job the two keys, advance the clock, and submit what a service would.

    With `race_action`, a user's request for the same instances arrives between the plan and its submission.
    """

    weight = 1
    recheck: tuple[float, ...] = ()
    seconds: float = 0.0
    race_action: str | None = None

    @classmethod
    def generate(cls, harness):
        rng = harness.rng
        delays = rng.choice([(), (600.0,), tuple(hours * 3600.0 for hours in range(1, 13))])
        return cls(delays, rng.choice([0, 900, 3600]), rng.choice([None, None, "rerun", "mark ok", "mark failed"]))

    def apply(self, harness):
        for name in harness.definitions.jobs:
            edit_job(harness, name, recheck=self.recheck, auto_repair=86400.0)
        harness.run_iteration()
        harness.now += self.seconds
        specs = plan_automatic_requests(harness.open_snapshot())
        if specs and self.race_action:
            harness.submit_request(RequestSpec(self.race_action, "test", specs[0].spans))
        for spec in specs:
            harness.submit_request(spec)
        if specs:
            harness.run_iteration()
            check_automatic_executions(harness)


def check_automatic_executions(harness):
    """Assert that no execution of `recheck` or `auto_repair` superseded another, or replaced a mark or a failure."""
    reader = harness.reader
    request_ids = {request.id for request in reader.read_unfinished_requests() if request.spec.trigger}
    for entry in reader.read_audit_entries(None, 50):
        match = re.search(r"superseded by request (\d+)", entry.detail)
        assert not (match and int(match[1]) in request_ids), entry.detail
    for execution in reader.read_unfinished_executions():
        if execution.request not in request_ids:
            continue
        for other in reader.read_executions(execution.job_id, execution.boundary, execution.boundary):
            assert not (other.beaten_by or "").endswith(f"-{execution.number}") or other.state == "discarded", other
        if execution.previous_signal:
            signal = json.loads(execution.previous_signal)
            assert signal["status"] == "OK", f"{execution} replaced a failure"
            assert signal["started_at"] is not None, f"{execution} replaced a mark"
