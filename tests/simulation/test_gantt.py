from html.parser import HTMLParser

import pytest

from tidegate.scheduler.queries.simulation_scenario import SimulationOptions, simulate_range
from tidegate.scheduler.rendering import gantt
from tidegate.scheduler.rendering.html_report import render_html_report
from tidegate.scheduler.rendering.timeline_bars import PHASE_DESCRIPTIONS, Axis

JOBS = {
    "a": {"cron": "0 */6 * * *", "run": "true", "duration": "9h", "parallel": True},
    "b": {"cron": "0 0 * * *", "run": "true", "duration": "1h", "deadline": "2h", "depends_on": ["a"]},
}


def parse_elements(html):
    elements = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.feed(html)
    return elements


def simulate_project(project, start="2026-03-03", end=None, jobs=JOBS, **options):
    with project.write(jobs).open_api() as api:
        return simulate_range(api.project, start, end, False, SimulationOptions(assume_history=True, **options), False)


def find_shapes(simulation, phase):
    return [
        attributes
        for _, attributes in parse_elements(gantt.render_chart(simulation))
        if attributes.get("class") == f"gantt-{phase}"
    ]


def test_bars_are_positioned_by_time_and_overlaps_get_separate_rows(project):
    simulation = simulate_project(project)  # 27 hours
    bars = find_shapes(simulation, "ok")
    assert [float(bar["x"][:-1]) for bar in bars] == pytest.approx([100 * hour / 27 for hour in (0, 6, 12, 18)], 1e-3)
    assert bars[0]["y"] == bars[2]["y"] != bars[1]["y"]
    assert [len(find_shapes(simulation, phase)) for phase in ("waiting", "late", "deadline")] == [1, 1, 1]


def test_the_fragment_has_no_inline_style_and_the_stylesheet_has_every_phase(project):
    elements = parse_elements(gantt.render_chart(simulate_project(project, failures=["a:2026030300"])))
    assert {"gantt-failed", "gantt-blocked"} <= {attributes.get("class") for _, attributes in elements}
    assert not [tag for tag, attributes in elements if tag in ("script", "style") or "style" in attributes]
    assert all(f".gantt-{phase} " in gantt.read_stylesheet() for phase in PHASE_DESCRIPTIONS)


def test_user_text_is_escaped(project):
    simulation = simulate_project(project)
    for record in (*simulation.instances, *simulation.jobs, *simulation.misses):
        record.job = f'"><img>{record.job}'
    simulation.instances[0].reason = simulation.assumptions[0] = "</title><img>"
    assert "img" not in {tag for tag, _ in parse_elements(render_html_report(simulation))}


def test_a_long_range_is_condensed_and_keeps_its_one_failure(project):
    jobs = {"a": {"cron": "0 * * * *", "run": "true"}}
    simulation = simulate_project(project, "2026-01", "2026-03", jobs, failures=["a:2026021512"])
    assert (len(find_shapes(simulation, "ok")), len(find_shapes(simulation, "failed"))) == (2, 1)


@pytest.mark.parametrize(
    ("end", "labels"),
    [
        ("2026-03-03", ["Mar 03", "06:00", "12:00", "18:00", "Mar 04"]),
        ("2026-06-30", ["Apr 2026", "May 2026", "Jun 2026", "Jul 2026"]),
    ],
)
def test_ticks_fall_on_round_times(project, end, labels):
    assert [label for _, label in Axis(simulate_project(project, end=end)).compute_ticks(8)] == labels


def test_the_report_loads_no_external_resources(project):
    project.write(JOBS).run("simulate", "--from", "2026-03-03", "--html", "chart.html")
    elements = parse_elements((project.directory / "chart.html").read_text())
    assert {"style", "svg", "rect"} <= {tag for tag, _ in elements}
    assert not [attributes for _, attributes in elements if {"src", "href"} & attributes.keys()]
