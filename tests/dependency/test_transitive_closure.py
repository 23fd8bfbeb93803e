import random

import pytest

from tests.dependency.job_factories import (
    DAILY,
    DAY,
    HOUR,
    TIMESTAMPS,
    FakeStateSource,
    build_graph,
    build_node,
    build_rule,
    generate_random_graph,
    generate_random_signals,
    parse_utc,
)
from tidegate.dependency.instance_ranges import build_ranges, merge_ranges
from tidegate.dependency.resolution import get_required_instances
from tidegate.dependency.transitive_closure import expand_downstream, expand_upstream
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import InstanceRange

LIMIT = 1_000_000


def build_range(job, first, last=None):
    return InstanceRange(job, parse_utc(first), parse_utc(last or first))


def list_members(graph, ranges):
    return {
        (job, instance)
        for job, first, last in ranges
        for instance in graph.nodes[job].timeline.list_between(first, last)
    }


def generate_random_request(rng):
    timestamp = rng.choice(TIMESTAMPS)
    graph = generate_random_graph(rng, timestamp)
    firsts = [timestamp + rng.randrange(-4 * DAY, 2 * DAY) for _ in range(rng.randint(1, 3))]
    ranges = [InstanceRange(rng.choice("abcd"), first, first + rng.choice([HOUR, DAY, 3 * DAY])) for first in firsts]
    return graph, ranges, timestamp


def test_ranges_are_joined_and_ordered():
    graph = build_graph(a=build_node(DAILY), b=build_node("0 6 * * 1-5"))
    ranges = [
        build_range("b", "2026-03-09"),
        build_range("b", "2026-03-05", "2026-03-06"),
        build_range("a", "2026-03-04T01:00", "2026-03-04T02:00"),
        build_range("a", "2026-03-05"),
        build_range("a", "2026-02-28T12:00", "2026-03-03T12:00"),
        build_range("a", "2026-03-02"),
    ]
    assert merge_ranges(graph, ranges) == [
        build_range("a", "2026-03-01", "2026-03-03"),
        build_range("a", "2026-03-05"),
        build_range("b", "2026-03-05", "2026-03-09"),
    ]


def test_ranges_are_built_from_boundaries():
    boundaries = map(parse_utc, ["2026-03-04", "2026-03-01", "2026-03-02", "2026-03-01", "2026-03-03T05:00"])
    assert build_ranges(build_graph(a=build_node(DAILY)), "a", boundaries) == [
        build_range("a", "2026-03-01", "2026-03-02"),
        build_range("a", "2026-03-04"),
    ]


@pytest.mark.parametrize("over", ["previous", "-1m", "-30m..-1m"])
def test_a_self_dependency_runs_on_to_the_last_due_of_millions(over):
    graph = build_graph(a=build_node("* * * * *", build_rule("a", over)), b=build_node(DAILY, build_rule("a")))
    assert expand_downstream(graph, [build_range("a", "1970-01-05")], parse_utc("2026-03-03T01:00")) == [
        build_range("a", "1970-01-05", "2026-03-03T01:00"),
        build_range("b", "1970-01-05", "2026-03-02"),
    ]


def test_upstream_does_not_go_behind_an_ok_instance():
    graph = build_graph(
        a=build_node(DAILY), b=build_node(DAILY, build_rule("a")), c=build_node(DAILY, build_rule("b", "-1d..0d"))
    )
    history = FakeStateSource.from_ids(graph, b={"20260302": "ok", "20260303": "failed"})
    assert expand_upstream(graph, [build_range("c", "2026-03-03")], history, LIMIT) == [
        build_range(job, "2026-03-03") for job in "abc"
    ]


@pytest.mark.parametrize(
    ("start", "states", "first"),
    [
        (None, {}, "2026-03-05"),
        (None, {"20260302": "failed"}, "2026-03-02"),
        (None, {"20260310": "ok"}, "2026-03-05"),
        ("2000-01-01", {}, "2000-01-01"),
        ("2000-01-01", {"20010101": "ok"}, "2001-01-02"),
    ],
)
@pytest.mark.parametrize("over", ["previous", "-1d"])
def test_where_a_self_dependency_stops(over, start, states, first):
    graph = build_graph(a=build_node(DAILY, build_rule("a", over), start=start))
    ranges = expand_upstream(graph, [build_range("a", "2026-03-05")], FakeStateSource.from_ids(graph, a=states), LIMIT)
    assert ranges == [build_range("a", first, "2026-03-05")]


@pytest.mark.parametrize("states", [{}, {"200001010000": "ok"}])
@pytest.mark.parametrize("over", ["previous", "-1m", "-200mo..-1m"])
def test_too_many_instances_are_refused(over, states):
    graph = build_graph(a=build_node("* * * * *", build_rule("a", over), start="2000-01-01"))
    with pytest.raises(InputError, match=r"more than 10,000.*'a'"):
        expand_upstream(graph, [build_range("a", "2026-03-05")], FakeStateSource.from_ids(graph, a=states), 10_000)


def test_a_deep_chain():
    graph = build_graph(
        j0=build_node(DAILY), **{f"j{n}": build_node(DAILY, build_rule(f"j{n - 1}")) for n in range(1, 5000)}
    )
    all_ranges = sorted(build_range(job, "2026-03-01") for job in graph.nodes)
    assert expand_downstream(graph, [build_range("j0", "2026-03-01")], parse_utc("2026-04-01")) == all_ranges
    assert expand_upstream(graph, [build_range("j4999", "2026-03-01")], FakeStateSource(), LIMIT) == all_ranges


@pytest.mark.parametrize("seed", range(10))
def test_downstream_matches_a_plain_model(seed):
    rng = random.Random(seed)
    for _ in range(20):
        graph, ranges, timestamp = generate_random_request(rng)
        now = timestamp + rng.randrange(6 * DAY)
        expected = added = list_members(graph, ranges)
        while added:
            dependants = {
                (edge.job, instance)
                for job, downstream in added
                for edge in graph.get_downstream_edges(job)
                for instance in edge.get_downstream_instances(downstream)
            }
            added = {(job, instance) for job, instance in dependants if instance.fires_at <= now} - expected
            expected = expected | added
        result = expand_downstream(graph, ranges, now)
        assert list_members(graph, result) == expected
        assert result == merge_ranges(graph, result)


@pytest.mark.parametrize("seed", range(10))
def test_upstream_matches_a_plain_model(seed):
    rng = random.Random(seed)
    for _ in range(15):
        graph, ranges, timestamp = generate_random_request(rng)
        history = generate_random_signals(rng, graph, timestamp)
        recorded = FakeStateSource(history.states)
        expected = added = list_members(graph, ranges)
        while added:
            # Recording the request moves each job's earliest instance, and with it what the others need.
            earlier = {
                job for job, instance in added if instance.boundary < recorded.first.get(job, instance.boundary + 1)
            }
            recorded.first |= {
                job: min(instance.boundary for name, instance in added if name == job) for job in earlier
            }
            added = {
                (edge.upstream, instance)
                for job, downstream in added | {key for key in expected if key[0] in earlier}
                for edge in graph.get_upstream_edges(job)
                for instance in get_required_instances(edge, downstream, recorded)
                if history.get_state(edge.upstream, instance.boundary) != "ok"
            } - expected
            expected = expected | added
        assert list_members(graph, expand_upstream(graph, ranges, history, len(expected))) == expected
