import json
import random
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.dependency.job_factories import (
    DAILY,
    DAY,
    FILTERS,
    HOUR,
    OVERS,
    TIMESTAMPS,
    build_graph,
    build_node,
    build_rule,
    build_timeline,
    generate_random_node,
    generate_random_timeline,
    get_instance,
    get_zone,
    list_ids,
    parse_utc,
)
from tidegate.dependency.graph import JobNode
from tidegate.dependency.intervals import IntervalSet, get_window_interval
from tidegate.dependency.rule import LAST_DAY, Lookback
from tidegate.dependency.window_mapping import (
    map_to_downstream_instances,
    map_to_downstream_intervals,
    map_to_upstream_interval,
    map_to_upstream_intervals,
)
from tidegate.signals.time.calendar_units import compute_unit_range, subtract_units

CASES = json.loads((Path(__file__).parents[1] / "cases" / "deps.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["about"])
def test_cases(case):
    nodes = {}
    for name, job in case["jobs"].items():
        rules = [build_rule(**entry) for entry in job.get("depends_on", [])]
        nodes[name] = build_node(job["cron"], *rules, timezone=job["timezone"], period=job.get("period"))
    graph = build_graph(**nodes)
    down = get_instance(graph, "down", case["instance"])
    selected = graph.get_upstream_instances("down", down)["up"]
    assert list_ids(selected) == case["expect"]
    assert all(down in graph.get_downstream_instances("up", instance)["down"] for instance in selected)


def test_this_weeks_instance_of_a_weekly_job():
    graph = build_graph(w=build_node("0 1 * * 1"), d=build_node(DAILY, build_rule("w", "0w")))
    assert list_ids(graph.get_upstream_instances("d", get_instance(graph, "d", "20230314"))["w"]) == ["20230313"]


def test_the_upstreams_start_applies_last():
    graph = build_graph(a=build_node(DAILY, start="2024-04-28"), b=build_node(DAILY, build_rule("a", "0mo..0d")))
    assert list_ids(graph.get_upstream_instances("b", get_instance(graph, "b", "20240429"))["a"]) == [
        "20240428",
        "20240429",
    ]
    assert graph.get_upstream_instances("b", get_instance(graph, "b", "20240427")) == {"a": []}


def test_an_old_instance_pairs_with_the_old_upstream():
    graph = build_graph(a=build_node(DAILY), b=build_node(DAILY, build_rule("a")))
    assert list_ids(graph.get_upstream_instances("b", get_instance(graph, "b", "20220801"))["a"]) == ["20220801"]


def test_edges_to_one_job_are_merged():
    graph = build_graph(
        a=build_node(DAILY), b=build_node(DAILY, build_rule("a"), build_rule("a", "-1d..0d"), build_rule("a", "-3d"))
    )
    assert list_ids(graph.get_upstream_instances("b", get_instance(graph, "b", "20260305"))["a"]) == [
        "20260302",
        "20260304",
        "20260305",
    ]
    assert list_ids(graph.get_downstream_instances("a", get_instance(graph, "a", "20260305"))["b"]) == [
        "20260305",
        "20260306",
        "20260308",
    ]


def test_an_unknown_job_gets_no_edge():
    graph = build_graph(a=build_node(DAILY), b=build_node(DAILY, build_rule("nope"), build_rule("a")))
    assert graph.unknown_upstreams == {"b": ["nope"]}
    assert [(edge.upstream, edge.rule_index) for edge in graph.get_upstream_edges("b")] == [("a", 1)]


def test_old_instances_count_days_in_the_zone_that_they_had():
    tokyo = build_timeline(DAILY, "Asia/Tokyo")
    now = parse_utc("2026-06-01")
    moved = tokyo.with_schedule(build_timeline(DAILY).schedule, tokyo.find_last_fired(now), now)
    graph = build_graph(
        a=build_node(DAILY),
        b=JobNode(moved, (build_rule("a", "0d"),)),
        c=build_node(DAILY, build_rule("b", "-6d..0d", weekdays=["mon"])),
    )
    assert list_ids(graph.get_upstream_instances("b", get_instance(graph, "b", "20260303"))["a"]) == ["20260303"]
    assert list_ids(graph.get_upstream_instances("c", get_instance(graph, "c", "20260304"))["b"]) == ["20260302"]


def compute_expected_upstreams(edge, downstream, candidates):
    """Return the rules as they are worded, applied to every upstream instance for weeks around."""
    over = edge.rule.over
    end = downstream.boundary
    if over is None:
        selected = [
            instance
            for instance in candidates
            if instance.boundary > downstream.window_start and instance.window_start < end
            if instance.boundary <= end
            or instance.boundary - instance.window_start < 2 * (end - downstream.window_start)
        ]
    elif over == "latest":
        selected = [instance for instance in candidates if instance.fires_at <= downstream.fires_at][-1:]
    elif over == "previous":
        selected = []
    elif isinstance(over, Lookback):
        start = subtract_units(get_zone(edge.node.timeline, end), end, over.length, over.unit)
        selected = [instance for instance in candidates if instance.boundary > start and instance.window_start < end]
    else:
        zone = get_zone(edge.node.timeline, downstream.boundary)
        start = compute_unit_range(zone, downstream.boundary, over.first.count, over.first.unit)[0]
        end = compute_unit_range(zone, downstream.boundary, over.last.count, over.last.unit)[1]
        selected = [instance for instance in candidates if start <= instance.boundary < end]
    selected = selected or [instance for instance in candidates if instance.boundary < end][-1:]
    return [instance for instance in selected if matches_expected_filter(edge, instance.boundary)]


def matches_expected_filter(edge, boundary):
    upstream, filters = edge.upstream_node, edge.rule
    local = datetime.fromtimestamp(boundary, get_zone(upstream.timeline, boundary))
    day = {local.day, LAST_DAY} if (local.date() + timedelta(1)).day == 1 else {local.day}
    return (
        (upstream.start or 0) <= boundary <= (upstream.end or boundary)
        and (filters.hours is None or local.hour in filters.hours)
        and (filters.weekdays is None or local.weekday() in filters.weekdays)
        and (filters.days is None or day & set(filters.days))
    )


def generate_random_edge(rng):
    timestamp = rng.choice(TIMESTAMPS)
    upstream_side = generate_random_timeline(rng, timestamp)
    downstream = upstream_side if rng.random() < 0.2 else generate_random_timeline(rng, timestamp)
    rules = [build_rule("up", rng.choice(OVERS), **rng.choice(FILTERS))]
    graph = build_graph(
        up=generate_random_node(rng, timestamp, upstream_side, []),
        down=generate_random_node(rng, timestamp, downstream, rules),
    )
    return graph.get_upstream_edges("down")[0], timestamp


SEEDS = range(10)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_selection_follows_the_rules(seed):
    rng = random.Random(seed)
    for _ in range(30):
        edge, timestamp = generate_random_edge(rng)
        candidates = edge.mapping.upstream_timeline.list_between(timestamp - 60 * DAY, timestamp + 30 * DAY)
        for downstream in edge.mapping.downstream_timeline.list_between(timestamp - 2 * DAY, timestamp + 2 * DAY)[
            :: rng.randint(1, 5)
        ]:
            assert edge.get_upstream_instances(downstream) == compute_expected_upstreams(
                edge, downstream, candidates
            ), (
                edge.rule,
                downstream,
            )


@pytest.mark.parametrize("seed", SEEDS)
def test_dependants_are_the_exact_reverse(seed):
    rng = random.Random(seed)
    for _ in range(25):
        edge, timestamp = generate_random_edge(rng)
        reverse = {}
        for downstream in edge.mapping.downstream_timeline.list_between(timestamp - 30 * DAY, timestamp + 45 * DAY):
            for upstream in (
                edge.get_upstream_instances(downstream) if edge.node.is_active_at(downstream.boundary) else ()
            ):
                reverse.setdefault(upstream, []).append(downstream)
        for upstream in edge.mapping.upstream_timeline.list_between(timestamp - 4 * DAY, timestamp + 4 * DAY):
            assert edge.get_downstream_instances(upstream) == reverse.get(upstream, []), (edge.rule, upstream)


@pytest.mark.parametrize("seed", SEEDS)
def test_whole_intervals_give_what_their_instances_do(seed):
    rng = random.Random(seed)
    for _ in range(60):
        edge, timestamp = generate_random_edge(rng)
        choice = edge.mapping
        first = timestamp + rng.randrange(-5 * DAY, DAY)
        last = first + rng.randrange(rng.choice([HOUR, DAY, 9 * DAY]))
        downstream, upstream_side = (
            timeline.list_overlapping(first, last + 1)
            for timeline in (choice.downstream_timeline, choice.upstream_timeline)
        )
        downstream_interval, upstream_interval = (
            (side[0].window_start, side[-1].boundary) for side in (downstream, upstream_side)
        )
        assert list(IntervalSet(map_to_upstream_intervals(choice, downstream_interval))) == list(
            IntervalSet(map_to_upstream_interval(choice, instance) for instance in downstream)
        )
        assert list(IntervalSet(map_to_downstream_intervals(choice, upstream_interval))) == list(
            IntervalSet(
                get_window_interval(instance)
                for upstream in upstream_side
                for instance in map_to_downstream_instances(choice, upstream)
            )
        )
        assert list(edge.filter_interval(upstream_interval)) == list(
            IntervalSet(
                get_window_interval(instance)
                for instance in upstream_side
                if matches_expected_filter(edge, instance.boundary)
            )
        )
