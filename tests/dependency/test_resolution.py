import random

import pytest

from tests.dependency.job_factories import (
    DAILY,
    DAY,
    HOUR,
    HOURLY,
    TIMESTAMPS,
    FakeStateSource,
    build_graph,
    build_node,
    build_rule,
    generate_random_graph,
    generate_random_signals,
    get_instance,
    list_ids,
)
from tidegate.dependency.resolution import get_dependent_instances, get_required_instances
from tidegate.dependency.staleness import find_stale_instances


def test_previous_ignores_skipped_instances():
    graph = build_graph(a=build_node(HOURLY, build_rule("a", "previous")))
    (edge,) = graph.get_upstream_edges("a")
    history = FakeStateSource.from_ids(graph, a={"2026030301": "ok", "2026030302": "skipped", "2026030303": "skipped"})
    assert list_ids(get_required_instances(edge, get_instance(graph, "a", "2026030304"), history)) == ["2026030301"]
    assert list_ids(get_dependent_instances(edge, get_instance(graph, "a", "2026030301"), history)) == [
        "2026030302",
        "2026030303",
        "2026030304",
    ]
    assert list_ids(get_dependent_instances(edge, get_instance(graph, "a", "2026030303"), history)) == ["2026030304"]


@pytest.mark.parametrize(
    ("start", "states", "expected"),
    [
        (None, {}, []),
        (None, {"20260304": "failed"}, ["20260304"]),
        (None, {"20260101": "ok"}, ["20260302", "20260303", "20260304"]),
        ("2026-03-03", {}, ["20260303", "20260304"]),
    ],
)
def test_only_a_job_without_start_begins_at_its_earliest_recorded_instance(start, states, expected):
    graph = build_graph(a=build_node(DAILY, build_rule("a", "-3d..-1d"), start=start))
    history = FakeStateSource.from_ids(graph, a=states)
    assert (
        list_ids(
            get_required_instances(graph.get_upstream_edges("a")[0], get_instance(graph, "a", "20260305"), history)
        )
        == expected
    )


def test_another_jobs_missing_history_is_waited_for():
    graph = build_graph(a=build_node(DAILY), b=build_node(DAILY, build_rule("a", "previous")))
    assert list_ids(
        get_required_instances(
            graph.get_upstream_edges("b")[0], get_instance(graph, "b", "20260305"), FakeStateSource()
        )
    ) == ["20260304"]


@pytest.mark.parametrize("seed", range(10))
def test_dependent_instances_are_the_reverse_of_required_instances(seed):
    rng = random.Random(seed)
    for _ in range(3):
        timestamp = rng.choice(TIMESTAMPS)
        graph = generate_random_graph(rng, timestamp)
        history = generate_random_signals(rng, graph, timestamp)
        for edge in (edge for job in graph.nodes for edge in graph.get_upstream_edges(job)):
            reverse = {}
            for downstream in edge.mapping.downstream_timeline.list_between(timestamp - 30 * DAY, timestamp + 45 * DAY):
                for upstream in (
                    get_required_instances(edge, downstream, history)
                    if edge.node.is_active_at(downstream.boundary)
                    else ()
                ):
                    reverse.setdefault(upstream, []).append(downstream)
            for upstream in edge.mapping.upstream_timeline.list_between(timestamp - 4 * DAY, timestamp + 4 * DAY):
                if history.get_state(edge.upstream, upstream.boundary) != "skipped":
                    assert get_dependent_instances(edge, upstream, history) == reverse.get(upstream, [])


def test_only_the_same_day_of_a_chain_is_stale():
    graph = build_graph(a=build_node(DAILY), b=build_node(DAILY, build_rule("a")), c=build_node(DAILY, build_rule("b")))
    days = {f"2026030{day}": "ok" for day in range(1, 6)}
    third = get_instance(graph, "b", "20260303").boundary
    history = FakeStateSource.from_ids(graph, a=days, b=days, c=days)
    assert find_stale_instances(graph, [("b", third)], history) == {"b": {third}, "c": {third}}


def test_an_outdated_instance_may_have_outlived_its_definition():
    graph = build_graph(a=build_node(DAILY, build_rule("a", "previous")))
    history = FakeStateSource({("a", DAY): "ok"})
    assert find_stale_instances(graph, [("gone", 0), ("a", HOUR)], history) == {"gone": {0}, "a": {HOUR}}


@pytest.mark.parametrize("seed", range(10))
def test_staleness_matches_a_plain_model(seed):
    rng = random.Random(seed)
    for _ in range(10):
        timestamp = rng.choice(TIMESTAMPS)
        graph = generate_random_graph(rng, timestamp)
        history = generate_random_signals(rng, graph, timestamp)
        needs = {
            (job, boundary): {
                (edge.upstream, required.boundary)
                for edge in graph.get_upstream_edges(job)
                for required in get_required_instances(edge, graph.nodes[job].timeline.get_instance(boundary), history)
            }
            for (job, boundary), state in history.states.items()
            if state == "ok" and graph.nodes[job].is_active_at(boundary)
        }
        outdated = rng.sample(list(needs), min(3, len(needs)))
        expected = set(outdated)
        while more := {key for key in needs if needs[key] & expected} - expected:
            expected |= more
        stale = find_stale_instances(graph, outdated, history)
        assert {(job, boundary) for job in stale for boundary in stale[job]} == expected
