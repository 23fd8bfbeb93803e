import re
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from tidegate.scheduler.model.suggested_command import SuggestedCommand
from tidegate.scheduler.project.selection import Selection
from tidegate.scheduler.queries import status_grid
from tidegate.scheduler.queries.issues import find_issues
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.scheduler.rendering.graph_layout import _select_routed_edges, compute_layout, shorten_labels
from tidegate.scheduler.web.pages.overview import ZOOMS
from tidegate.scheduler.web.urls import Button, build_command_button

ZONE = ZoneInfo("America/New_York")


@pytest.mark.parametrize("zoom", ZOOMS.values(), ids=ZOOMS)
def test_each_instance_is_in_one_cell_that_shows_its_most_urgent_state(project, zoom):
    jobs = {
        "quarter": {"cron": "*/15 * * * *"},
        "hourly": {"cron": "5 * * * *"},
        "other_zone": {"cron": "0 2 * * *", "timezone": "Asia/Kolkata"},
        "monthly": {"period": "month"},
    }
    project.write(jobs, timezone=ZONE.key, defaults={"run": "true"})
    project.run("mark", "ok", *jobs, "--from", "2025-10-31", "--to", "2025-11-03")
    project.run("mark", "failed", "hourly", "2025110201b")
    until = int(datetime(2025, 11, 2, 3, 10, tzinfo=ZONE).timestamp())  # the night that the clock went back

    edges = status_grid.compute_column_edges(ZONE, zoom.unit, zoom.step, zoom.column_count, until)
    assert len(edges) == zoom.column_count + 1 and edges[-2] <= until < edges[-1]
    with project.open_api() as tidegate, tidegate.project.open_snapshot() as snapshot:
        rows = status_grid.build_rows(UnresolvedInstances(snapshot), list(jobs), edges)
        for job, cells in rows.items():
            assert sum(cell.width for cell in cells) == zoom.column_count
            assert all(before.last.boundary == after.first.window_start for before, after in pairwise(cells))
            for cell in cells:
                instances = snapshot.get_timeline(job).list_between(cell.first.boundary, cell.last.boundary)
                states = [
                    state
                    for instance in instances
                    if (state := snapshot.signal_cache.get_state(job, instance.boundary))
                ]
                assert cell.state == status_grid.get_most_urgent_state(states)
    assert [cell.state for cell in rows["hourly"]].count("failed") == 1


def test_issues_are_grouped_by_root_cause(project):
    jobs = {
        "feed": {"external": True},
        "first": {"depends_on": ["feed"]},
        "second": {"depends_on": ["first"]},
        "third": {"depends_on": ["second"]},
    }
    project.write(
        {name: {"period": "day", **({} if name == "feed" else {"run": "true"}), **job} for name, job in jobs.items()}
    )
    project.run("mark", "ok", "feed", "20260301")
    project.run("rerun", "first", "--from", "20260301", "--to", "20260303", "--downstream", code=3)
    project.run("rerun", "first", "20260301")
    with project.open_api() as tidegate, tidegate.project.open_snapshot() as snapshot:
        issues = find_issues(tidegate.project, UnresolvedInstances(snapshot), limit=10)
    assert [(issue.cause, issue.job, issue.instances, issue.holds_up) for issue in issues.concerns] == [
        ("external", "feed", 2, {"first": 2, "second": 2, "third": 2}),
        ("stale", "second", 1, {"third": 1}),
    ]
    assert issues.concerns[1].words == ["repair", "second", "third"]


def test_a_wait_too_wide_to_follow_is_counted(project):
    project.write(
        {"minute": {"period": "minute"}, "month": {"period": "month", "depends_on": ["minute"]}},
        defaults={"run": "true"},
    )
    project.run("rerun", "month", "202603", "--no-wait")
    with project.open_api() as tidegate, tidegate.project.open_snapshot() as snapshot:
        issues = find_issues(tidegate.project, UnresolvedInstances(snapshot), limit=10)
    assert (issues.concerns, issues.unexplained) == ([], 1)


def test_a_suggested_command_keeps_its_options_as_a_button():
    assert build_command_button(SuggestedCommand("rerun", ("a&b",), "1", "2", upstream=True)) == Button(
        "Re-run", "/plan?action=rerun&jobs=a%26b&from=1&to=2&upstream=True"
    )
    assert (
        build_command_button(SuggestedCommand("mark ok", ("a",), "1")).url == "/plan?action=mark+ok&jobs=a&from=1&to=1"
    )
    assert build_command_button(SuggestedCommand("run", ("a",), "1", ignore_deps=True)).body == {
        "job": "a",
        "instance": "1",
        "ignore_deps": True,
    }
    assert build_command_button(SuggestedCommand("serve", once=True)) is None


def test_a_diagram_runs_left_to_right_without_overlaps_and_allows_cycles():
    diagram = compute_layout({"a": [], "b": ["a", "b"], "c": ["a", "elsewhere"], "d": ["a", "b", "c", "e"], "e": ["d"]})
    boxes = {box.name: box for box in diagram.boxes}
    assert boxes["a"].x < boxes["b"].x == boxes["c"].x < boxes["d"].x
    assert abs(boxes["b"].y - boxes["c"].y) > boxes["b"].height
    assert len(diagram.arrows) == 7


def test_each_arrow_leads_from_its_upstream_to_its_dependant_even_in_a_dense_graph():
    names = [f"step{index}" for index in range(60)]
    upstreams = {name: names[:index] for index, name in enumerate(names)} | {"a": ["b"], "b": ["a"]}
    diagram = compute_layout(upstreams)
    boxes = {box.name: box for box in diagram.boxes}
    edges = [(upstream, name) for name in upstreams for upstream in upstreams[name]]
    for edge, arrow in zip(edges, diagram.arrows, strict=True):
        ends = re.match(r"M(-?\d+),(-?\d+) .* L(-?\d+),(-?\d+) L", arrow).groups()
        for name, x, y in zip(edge, map(int, ends[::2]), map(int, ends[1::2]), strict=True):
            box = boxes[name]
            assert box.x - 2 <= x <= box.x + box.width + 2 and box.y - 2 <= y <= box.y + box.height + 2


def test_a_large_graph_routes_only_its_transitive_reduction():
    chain, shortcuts = list(pairwise(range(100))), [(index, index + 10) for index in range(90)]
    assert _select_routed_edges(chain + shortcuts) == chain
    assert _select_routed_edges(chain + shortcuts[:5]) == chain + shortcuts[:5]


def test_long_labels_are_shortened_but_stay_distinct():
    names = ["x" * 30 + middle + "y" * 30 for middle in "ab"]
    assert shorten_labels([*names, "z" * 60 + "end"]) == [*names, "z" * 19 + "…" + "z" * 17 + "end"]


def test_a_merged_row_is_ok_where_any_of_its_jobs_has_a_signal(project):
    project.write({name: {"period": "day", "run": "true"} for name in "abc"})
    for result, job, day in [("ok", "a", 2), ("ok", "a", 6), ("ok", "b", 3), ("ok", "c", 5), ("failed", "c", 6)]:
        project.run("mark", result, job, f"2026030{day}")
    edges = [int(datetime(2026, 3, day, tzinfo=UTC).timestamp()) for day in range(1, 8)]
    with project.open_api() as tidegate, tidegate.project.open_snapshot() as snapshot:
        [cells] = status_grid.build_merged_rows(UnresolvedInstances(snapshot), [["a", "b", "c"]], edges)
    assert [cell.state for cell in cells] == ["ok", "ok", None, "ok", "failed", None]


def test_prefetched_states_equal_the_stored_ones(project):
    names = list("abcdefg")
    project.write({name: {"period": "day", "run": "true"} for name in names})
    project.run("mark", "ok", "a", "b", "c", "20260302")
    project.run("mark", "failed", "d", "20260302")
    project.run("mark", "ok", "e", "20260301")
    project.run("rerun", "c", "20260302", "--no-wait")
    boundary = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
    with project.open_api() as tidegate, tidegate.project.open_snapshot() as snapshot:
        unresolved = UnresolvedInstances(snapshot)
        unresolved.prefetch_states((name, boundary) for name in names)
        states = [unresolved.get_state(name, boundary) for name in names]
    assert states == ["ok", "ok", "open", "failed", None, None, None]


def test_a_cell_ignores_the_signals_outside_the_selected_range(project):
    project.write({"daily": {"period": "day", "run": "true"}})
    project.run("mark", "ok", "daily", "--from", "20250304", "--to", "20250429")
    project.run("mark", "failed", "daily", "20250304")
    project.run("rerun", "daily", "20250429", "--no-wait")
    with project.open_api() as tidegate, tidegate.project.open_snapshot() as snapshot:
        for start, end, expected in [
            ("20250304", "20250429", ("failed", "queued")),
            ("20250305", "20250428", ("ok", "ok")),
        ]:
            grid = status_grid.build_grid(snapshot, ["daily"], Selection(None, start, end, False), max_columns=20)
            assert (grid.unit, grid.rows["daily"][0], grid.rows["daily"][-1]) == ("w", *expected)


def test_a_month_covers_every_week_that_it_overlaps(project):
    project.write({"monthly": {"period": "month", "run": "true"}, "daily": {"period": "day", "run": "true"}})
    project.run("mark", "failed", "monthly", "daily", "--data", "--from", "2025-05-01", "--to", "2025-05-31")
    with project.open_api() as tidegate, tidegate.project.open_snapshot() as snapshot:
        selection = Selection(None, "2025-05-01", "2025-05-31", True)
        grid = status_grid.build_grid(snapshot, ["monthly", "daily"], selection, max_columns=20)
    assert grid.rows["monthly"] == grid.rows["daily"] == ["failed"] * 5
