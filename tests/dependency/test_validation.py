import random
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.dependency.job_factories import (
    CRONS,
    DAILY,
    DAY,
    FILTERS,
    HOURLY,
    OVERS,
    build_graph,
    build_node,
    build_rule,
    parse_utc,
)
from tidegate.dependency.validation import check_graph

NOW = parse_utc("2026-01-14T10:20")
START = "2025-01-01"
WEEKLY = "0 4 * * 1"
MONTHLY = "0 3 1 * *"


def list_diagnostics(severity, **nodes):
    return [diagnostic for diagnostic in check_graph(build_graph(**nodes), NOW) if diagnostic.severity == severity]


def build_job_pair(a_cron, a_rule, b_cron, b_rule, **b_keys):
    return {"a": build_node(a_cron, a_rule, start=START), "b": build_node(b_cron, b_rule, **b_keys)}


CYCLIC_GRAPHS = {
    "itself": {"a": build_node(DAILY, build_rule("a"))},
    "its latest": {"a": build_node(DAILY, build_rule("a", "latest"))},
    "a range that holds it": {"a": build_node("* * * * *", build_rule("a", "-1mo..0d"))},
    "two jobs": build_job_pair(DAILY, build_rule("b"), DAILY, build_rule("a")),
    "hourly and daily": build_job_pair(HOURLY, build_rule("b"), DAILY, build_rule("a")),
    "minutely and monthly": build_job_pair("* * * * *", build_rule("b"), MONTHLY, build_rule("a")),
    "back and then forward": build_job_pair(DAILY, build_rule("b", "-1d"), DAILY, build_rule("a", "1d")),
    "back by a minute from a month": build_job_pair(
        MONTHLY, build_rule("b", "previous"), "* * * * *", build_rule("a", "1d")
    ),
    "Friday 31st": build_job_pair(DAILY, build_rule("b", days=[31]), DAILY, build_rule("a", weekdays=["fri"])),
    "one hour a month": build_job_pair(HOURLY, build_rule("b", days=["last"]), HOURLY, build_rule("a", hours=[23])),
    "in summer": build_job_pair(DAILY, build_rule("b", "-1h"), DAILY, build_rule("a", "1h"), timezone="Europe/London"),
    "in the past": build_job_pair(DAILY, build_rule("b"), DAILY, build_rule("a"), end="2025-02-01"),
    "in the future": build_job_pair(DAILY, build_rule("b"), DAILY, build_rule("a"), start="2040-01-01"),
}


@pytest.mark.parametrize("name", CYCLIC_GRAPHS)
def test_an_instance_that_would_wait_for_itself(name):
    (error,) = list_diagnostics("error", **CYCLIC_GRAPHS[name], bystander=build_node(DAILY, build_rule("a")))
    assert "wait for itself" in error.message
    assert set(error.jobs) == set(CYCLIC_GRAPHS[name])


@pytest.mark.parametrize(
    "nodes",
    [
        {"a": build_node(DAILY, build_rule("a", "1d"))},
        {"a": build_node("* * * * *", build_rule("a", "1h"))},
        {"a": build_node("0 0 1 1 *", build_rule("a", "12mo"))},
        {"a": build_node(DAILY, build_rule("a", "1w", weekdays=["mon"]))},
        build_job_pair(DAILY, build_rule("b", "2d"), DAILY, build_rule("a", "-1d")),
    ],
)
def test_a_cycle_that_reaches_forward_without_end(nodes):
    (error,) = list_diagnostics("error", **nodes)
    assert "forward without end" in error.message
    assert set(error.jobs) == set(nodes)


VALID_GRAPHS = {
    "its previous": {"a": build_node(DAILY, build_rule("a", "previous"))},
    "the month so far": {"a": build_node(DAILY, build_rule("a", "0mo..-1d"))},
    "the other's previous": build_job_pair(DAILY, build_rule("b", "previous"), DAILY, build_rule("a")),
    "the day before the last hours": build_job_pair(HOURLY, build_rule("b", "-1d"), DAILY, build_rule("a")),
    "further back than forward": build_job_pair(DAILY, build_rule("b", "-2d"), DAILY, build_rule("a", "1d")),
    "forward to a Monday": {"a": build_node(DAILY, build_rule("a", "1d", weekdays=["mon"]))},
    "forward to an end": {"a": build_node(DAILY, build_rule("a", "1d"), end="2026-02-01")},
    "on different days": {
        "a": build_node(DAILY, build_rule("b", weekdays=["mon"])),
        "b": build_node(DAILY, build_rule("a", weekdays=["tue"])),
    },
    "never at the same time": build_job_pair(DAILY, build_rule("b"), DAILY, build_rule("a"), end="2024-01-01"),
    "a cron that fires once in 28 years": {
        "a": build_node(DAILY),
        "b": build_node("0 0 * 2 1#5", build_rule("a", "0d", days=[29])),
    },
    "a rare filter": {
        "a": build_node(HOURLY),
        "b": build_node(HOURLY, build_rule("a", days=[31], weekdays=["sun"], hours=[23])),
    },
    "a yearly filter": {
        "a": build_node(HOURLY),
        "b": build_node("0 0 1 1 *", build_rule("a", "-1d", weekdays=["sun"], hours=[9])),
    },
}


@pytest.mark.parametrize("name", VALID_GRAPHS)
def test_valid_dependencies(name):
    assert list_diagnostics("error", **VALID_GRAPHS[name]) == []


def test_a_cycle_through_earlier_windows_needs_a_start():
    (error,) = list_diagnostics(
        "error",
        a=build_node(DAILY, build_rule("b")),
        b=build_node(DAILY, build_rule("b", "-1d"), build_rule("a", "previous")),
    )
    assert (error.job, error.rule_index, set(error.jobs)) == ("b", 1, {"a", "b"})
    assert "`start`" in error.fix


def test_every_cycle_is_reported_with_only_its_own_jobs():
    errors = list_diagnostics(
        "error",
        a=build_node(DAILY, build_rule("b")),
        b=build_node(DAILY, build_rule("c", "previous"), build_rule("a")),
        c=build_node(DAILY, build_rule("d")),
        d=build_node(DAILY, build_rule("a", "previous"), build_rule("c")),
    )
    assert sorted(sorted(error.jobs) for error in errors) == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize(
    ("upstream", "downstream", "entry"),
    [
        (DAILY, DAILY, build_rule("a", hours=[2])),
        ("0 6 * * 1-5", DAILY, build_rule("a", weekdays=["sat..sun"])),
        ("0 9-17 * * *", "* * * * *", build_rule("a", hours=[20])),
        (DAILY, WEEKLY, build_rule("a", "-1d", weekdays=["fri"])),
        ("0 0 * 2 *", DAILY, build_rule("a", days=[30])),
    ],
)
def test_a_filter_that_never_matches(upstream, downstream, entry):
    (error,) = list_diagnostics("error", a=build_node(upstream), b=build_node(downstream, build_rule("a"), entry))
    assert (error.job, error.rule_index, error.jobs) == ("b", 1, ("b",))
    assert "never matches" in error.message


@pytest.mark.parametrize(
    ("upstream", "downstream", "over", "wait"),
    [
        ("0 6 * * *", HOURLY, None, "5h55m"),
        (DAILY, DAILY, "2d", "2d"),
        ("0 6 * * *", HOURLY, "latest", None),
        ("0 6 * * *", DAILY, None, None),
        (HOURLY, DAILY, None, None),
        (DAILY, WEEKLY, "2d", None),
    ],
)
def test_a_wait_longer_than_the_jobs_period(upstream, downstream, over, wait):
    warnings = list_diagnostics("warning", a=build_node(upstream), b=build_node(downstream, build_rule("a", over)))
    assert [(f" {wait} after" in warning.message, warning.jobs) for warning in warnings] == (
        [(True, ())] if wait else []
    )


def test_ten_thousand_jobs_in_a_chain_or_a_ring():
    chain = {
        f"j{n}": build_node(DAILY, build_rule(f"j{n - 1}"), build_rule(f"j{n}", "previous")) for n in range(1, 10_000)
    }
    assert list_diagnostics("error", j0=build_node(DAILY, build_rule("j9999", "previous"), start=START), **chain) == []
    (error,) = list_diagnostics("error", j0=build_node(DAILY, build_rule("j9999")), **chain)
    assert len(error.jobs) == 10_000
    assert len(error.message) < 400


def test_jobs_that_fire_on_other_days_are_checked_apart():
    errors = list_diagnostics(
        "error",
        weekdays=build_node("0 6 * * 1-5"),
        sundays=build_node("@weekly"),
        every_day=build_node("@daily"),
        a=build_node(DAILY, build_rule("every_day", weekdays=["sat"]), build_rule("sundays", weekdays=["sat"])),
        b=build_node(DAILY, build_rule("a", weekdays=["sat"]), build_rule("weekdays", weekdays=["sat"])),
    )
    assert [(error.job, error.rule_index) for error in errors] == [("a", 1), ("b", 1)]


def has_cycle(graph, first, last):
    waits = {
        (job, downstream.boundary): [
            (edge.upstream, up.boundary)
            for edge in graph.get_upstream_edges(job)
            for up in edge.get_upstream_instances(downstream)
        ]
        for job, node in graph.nodes.items()
        for downstream in node.timeline.list_between(first, last)
    }
    try:
        TopologicalSorter(waits).prepare()
    except CycleError:
        return True
    return False


@pytest.mark.parametrize("seed", range(5))
def test_no_cycle_among_the_coming_instances_is_missed(seed):
    rng = random.Random(seed)
    for _ in range(10):
        nodes = {
            job: build_node(
                rng.choice(CRONS),
                build_rule(upstream, rng.choice(OVERS), **rng.choice(FILTERS)),
                timezone=rng.choice(["UTC", "UTC", "America/New_York"]),
                start=START,
            )
            for job, upstream in rng.choice([["ab", "ba"], ["ab", "bc", "ca"]])
        }
        cycles = [error for error in list_diagnostics("error", **nodes) if "a loop" in error.message]
        if has_cycle(build_graph(**nodes), NOW, NOW + 35 * DAY):
            assert cycles, nodes
        elif cycles and "itself" in cycles[0].message:
            assert has_cycle(build_graph(**nodes), NOW - 35 * DAY, NOW + 800 * DAY), nodes
