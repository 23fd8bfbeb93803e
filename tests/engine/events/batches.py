"""Events that are aimed at running batches."""

from tests.engine.events import Event
from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.records import RequestSpec
from tidegate.signals.schedule.instance import InstanceRange


def sample_batch(harness):
    starts = [start for start in harness.engine.running_attempts.values() if len(start.members) > 1]
    starts = [start for start in starts if start.key in harness.processes]
    return harness.rng.choice(starts) if starts else None


class InterruptMember(Event):
    """Supersede or cancel one member of a running batch."""

    weight = 1.5
    action: str
    job: str
    boundary: int

    @classmethod
    def generate(cls, harness):
        rng = harness.rng
        start = sample_batch(harness)
        return start and cls(rng.choice(["rerun", "cancel"]), start.attempt.job_id, rng.choice(start.members).boundary)

    def apply(self, harness):
        spans = (InstanceRange(self.job, self.boundary, self.boundary),)
        harness.submit_request(RequestSpec(self.action, "test", spans))


class FailBatch(Event):
    """Fail an attempt of a batch, and restart the engine once that has been handled, in the middle of the split."""

    weight = 2
    key: str

    @classmethod
    def generate(cls, harness):
        start = sample_batch(harness)
        return start and cls(start.key)

    def apply(self, harness):
        del harness.processes[self.key]
        harness.results[self.key] = AttemptResult(self.key, "failed", harness.now)
        harness.run_iteration()
        harness.restart_engine()
