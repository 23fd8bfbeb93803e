"""The `simulate` command."""

from pathlib import Path
from typing import Any

import click

from tidegate.scheduler.cli.options import declare_command, open_queries, time_range
from tidegate.scheduler.cli.output import print_result
from tidegate.scheduler.cli.remote.output_file import OutputFile
lazy from tidegate.scheduler.cli.simulation_output import format_summary
lazy from tidegate.scheduler.rendering.html_report import render_html_report


@declare_command(
    "simulate",
    "simulate --from 2026-03-02 --to 2026-03-08 --assume-history --html week.html",
    "simulate --assume-history --slots 2 --rerun hourly:2026-01-01..2026-01-31",
)
@time_range
@click.option("--assume-history", is_flag=True, help="Take every earlier instance as OK, not as it is recorded.")
@click.option("--slots", type=int, metavar="N", help="What if there were this many slots?")
@click.option("--rerun", multiple=True, metavar="JOB:FROM..TO", help="What if this were re-run meanwhile?")
@click.option("--outage", multiple=True, metavar="FROM..TO", help="What if the scheduler were down then?")
@click.option("--fail", multiple=True, metavar="JOB:ID", help="What if this instance failed?")
@click.option("--fewest-slots", is_flag=True, help="Also find the fewest slots that meet every deadline.")
@click.option("--html", type=OutputFile(), metavar="FILE", help="Write a Gantt chart.")
def simulate(html: Path | None, **keywords: Any) -> None:
    """Simulate the jobs on a virtual clock: when they end, and what is late.

    It runs no step and changes nothing. --from is today unless given, and --to is the same as --from.
    """
    queries = open_queries(warn=False)
    simulation = queries.simulate(**keywords)
    if html:
        html.write_text(render_html_report(simulation), encoding="utf-8")
    print_result(
        simulation,
        lambda: format_summary(
            simulation, queries.project.get_definitions().jobs, keywords["assume_history"], keywords["fewest_slots"]
        ),
    )


COMMANDS = [simulate]
