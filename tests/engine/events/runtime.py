"""Events of processes and of the clock."""

from tests.engine.events import Event
from tidegate.scheduler.model.attempts import AttemptResult


class EndProcess(Event):
    weight = 10
    key: str
    ending: str = "ok"
    outputs: dict[str, str] = {}  # noqa: RUF012

    @classmethod
    def generate(cls, harness):
        if not harness.processes:
            return None
        rng = harness.rng
        key = rng.choice(list(harness.processes))
        # A superseded attempt may finish before the stop signal reaches it.
        stopped = key in harness.stop_requested and rng.random() < 0.5
        if stopped or rng.random() < harness.failure_rate:
            return cls(key, "stopped" if stopped else "failed")
        names = [f"{member.id}:digest" for member in harness.processes[key].members] or ["digest"]
        digests = {name: rng.choice(harness.digest_choices) for name in names}
        return cls(key, "ok", {name: digest for name, digest in digests.items() if digest})

    def apply(self, harness):
        del harness.processes[self.key]
        harness.results[self.key] = AttemptResult(self.key, self.ending, harness.now, outputs=self.outputs)
        harness.now += 1


class Tick(Event):
    weight = 4
    seconds: float

    @classmethod
    def generate(cls, harness):
        return cls(harness.rng.choice([30, 100, 900, 1800, 3600, 3600, 4 * 3600, -2000]))

    def apply(self, harness):
        harness.now += self.seconds


class Drain(Event):
    """Run iterations and end processes until nothing more can start."""

    def apply(self, harness):
        harness.run_until_drained()


class Restart(Event):
    def apply(self, harness):
        harness.restart_engine()
