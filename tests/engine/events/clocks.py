"""Events of a wrong clock and of new time zone rules."""

from tests.engine.events import Event
from tests.engine.events.runtime import EndProcess
from tests.zone_rules import clear_calendar_caches
from tidegate.scheduler.model.records import RequestSpec
from tidegate.scheduler.operations.rewind_planner import plan_rewind

SUBSTITUTE_ZONES = {
    "America/New_York": ["America/New_York", "Etc/GMT+4", "Etc/GMT+5", "America/Chicago"],
    "Asia/Kathmandu": ["Asia/Kathmandu", "Asia/Kolkata", "Asia/Dhaka"],
}


class ChangeZoneRules(Event):
    """Restart with a tzdata in which `zone` has the rules of `substitute`."""

    weight = 0.2
    zone: str
    substitute: str

    @classmethod
    def generate(cls, harness):
        zone = harness.rng.choice(list(SUBSTITUTE_ZONES))
        return cls(zone, harness.rng.choice(SUBSTITUTE_ZONES[zone]))

    def apply(self, harness):
        harness.store.zone_substitutes[self.zone] = self.substitute
        clear_calendar_caches()
        harness.restart_engine()


class RunAhead(Event):
    """Run `iteration_count` iterations with the clock `seconds` ahead, and then correct it."""

    weight = 0.3
    seconds: float
    iteration_count: int = 1

    @classmethod
    def generate(cls, harness):
        return cls(harness.rng.choice([1800, 3 * 3600, 8 * 3600]), harness.rng.choice([1, 3, 8]))

    def apply(self, harness):
        harness.now += self.seconds
        for _ in range(self.iteration_count):
            if event := EndProcess.generate(harness):
                event.apply(harness)
            harness.run_iteration()
        harness.now -= self.seconds


class Rewind(Event):
    weight = 1

    def apply(self, harness):
        if plan := plan_rewind(harness.open_snapshot()):
            harness.submit_request(RequestSpec("rewind", "test", tuple(plan)))
