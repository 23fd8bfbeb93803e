"""A simulation as one HTML file, which loads nothing else."""

from pathlib import Path

from tidegate.scheduler.rendering import gantt
from tidegate.scheduler.rendering.html_environment import get_environment
from tidegate.scheduler.simulation import formatting
from tidegate.scheduler.simulation.results import Simulation


def render_html_report(simulation: Simulation) -> str:
    """Return a self-contained HTML document with the chart, the job table and the missed deadlines."""
    template = get_environment(Path(__file__).parent).get_template("report.html")
    return template.render(simulation=simulation, gantt=gantt, formatting=formatting)
