"""Graphs for tests, written by hand or at random, and a plain model of the rules to compare them with."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from tests.signals.timelines import generate_random_extended_schedule
from tidegate.dependency.graph import DependencyGraph, JobNode
from tidegate.dependency.rule import DependencyRule
from tidegate.dependency.rule_syntax import parse_days, parse_hours, parse_over, parse_weekdays
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.schedule.validation import make_schedule

HOUR = 3600
DAY = 86_400
HOURLY = "5 * * * *"
DAILY = "0 2 * * *"


def parse_utc(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def build_timeline(cron, timezone="UTC", period=None):
    return Timeline.from_schedule(make_schedule(cron, period, timezone))


def build_rule(job, over=None, **filters):
    parsers = {"hours": parse_hours, "days": parse_days, "weekdays": parse_weekdays}
    parsed = {key: parsers[key]([str(item) for item in items]) for key, items in filters.items()}
    return DependencyRule(job, over and parse_over(over), **parsed)


def build_node(cron, *rules, timezone="UTC", period=None, start=None, end=None):
    return JobNode(build_timeline(cron, timezone, period), rules, start and parse_utc(start), end and parse_utc(end))


def build_graph(**nodes):
    return DependencyGraph(nodes)


def get_instance(graph, job, instance_id):
    return graph.nodes[job].timeline.find_by_id(instance_id)


def list_ids(instances):
    return [instance.id for instance in instances]


def get_zone(timeline, boundary):
    return ZoneInfo(
        [version for version in timeline.versions if version.first is None or version.first <= boundary][
            -1
        ].schedule.timezone
    )


class FakeStateSource:
    """A History, from states by job and boundary."""

    def __init__(self, states=()):
        self.states = dict(states)
        self.first = dict(sorted(self.states, reverse=True))

    @classmethod
    def from_ids(cls, graph, **jobs):
        return cls(
            ((job, get_instance(graph, job, instance_id).boundary), state)
            for job, states in jobs.items()
            for instance_id, state in states.items()
        )

    def get_state(self, job, boundary):
        return self.states.get((job, boundary))

    def get_earliest_boundary(self, job):
        return self.first.get(job)


# Each is near a clock change in some of the zones.
TIMESTAMPS = [
    parse_utc(day) for day in ("2026-03-08", "2026-03-29", "2026-04-05", "2026-09-06", "2026-09-27", "2026-11-01")
]
ZONES = ["UTC", "America/New_York", "Europe/London", "America/Santiago", "Australia/Lord_Howe", "Pacific/Chatham"]
CRONS = [HOURLY, DAILY, "0 6 * * *", "0 6 * * 1-5", "0 4 * * 1", "0 4 * * 1,3", "30 1,2,9 * * *", "10 */6 * * *"]
CRONS += ["0 9-17 * * 1-5", "5,35 0-3 * * *", "0 0 1,3,8,28 * *"]
BACKWARD = ["previous", "previous", "-1d", "-2d", "-3h..-1h", "-1h", "-3d..-1d", "0w..-1d", "-90m..-30m"]
OVERS = [None] * 8 + BACKWARD + ["latest", "0d", "0w", "-1w", "-2d..0d", "1d", "-1d..5h", "0w..0d"]
OVERS += ["last 7d", "last 1d", "last 1w", "last 36h", "last 90m"]
FILTERS = [{}] * 8 + [{"hours": [0, "2..9"]}, {"weekdays": ["fri..mon"]}, {"days": ["1..7", "last"], "hours": [0, 3]}]


def generate_random_schedule(rng, timestamp, zone):
    if rng.random() < 0.3:
        return generate_random_extended_schedule(rng, timestamp, zone, ["90m", "5h", "24h", "36h", "1d", "3d", "1w"])
    return make_schedule(rng.choice(CRONS), None, zone)


def generate_random_timeline(rng, timestamp):
    zone = rng.choice(ZONES)
    timeline = Timeline.from_schedule(generate_random_schedule(rng, timestamp, zone))
    now = timestamp - 3 * DAY
    while rng.random() < 0.3:
        now += rng.randrange(3 * DAY)
        schedule = generate_random_schedule(rng, timestamp, rng.choice([zone, rng.choice(ZONES)]))
        timeline = timeline.with_schedule(schedule, timeline.find_last_fired(now), now)
    return timeline


def generate_random_node(rng, timestamp, timeline, rules):
    start = timestamp - rng.randrange(6 * DAY) if rng.random() < 0.3 else None
    end = timestamp + rng.randrange(6 * DAY) if rng.random() < 0.2 else None
    return JobNode(timeline, tuple(rules), start, end)


def generate_random_graph(rng, timestamp):
    """Four jobs that wait for earlier jobs, and for their own past. The first may wait for the last one's past."""
    timelines = [generate_random_timeline(rng, timestamp) for _ in range(2)]
    names = "abcd"
    nodes = {}
    for position, name in enumerate(names):
        rules = [
            build_rule(other, rng.choice(OVERS), **rng.choice(FILTERS))
            for other in names[:position]
            if rng.random() < 0.6
        ]
        if rng.random() < 0.5:
            rules.append(build_rule(name, rng.choice(BACKWARD), **rng.choice(FILTERS)))
        nodes[name] = generate_random_node(rng, timestamp, rng.choice(timelines), rules)
    if rng.random() < 0.3:
        first = nodes["a"]
        rules = (*first.rules, build_rule("d", rng.choice(BACKWARD)))
        nodes["a"] = JobNode(first.timeline, rules, timestamp - 8 * DAY, timestamp + 8 * DAY)
    return DependencyGraph(nodes)


def generate_random_signals(rng, graph, timestamp):
    states = {}
    for job, node in graph.nodes.items():
        weights = rng.choice([(20, 1, 1, 1, 1), (1, 3, 3, 3, 9), (3, 1, 3, 1, 1)])
        if rng.random() < 0.8:
            for recorded in node.timeline.list_between(timestamp - rng.randrange(6 * DAY), timestamp + 3 * DAY):
                (state,) = rng.choices(["ok", "failed", "skipped", "open", None], weights)
                if state:
                    states[job, recorded.boundary] = state
    return FakeStateSource(states)
