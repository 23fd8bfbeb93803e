"""Random projects and simulation options, checked against the dependency rules and the limits."""

import random

import pytest

from tidegate.dependency.resolution import get_required_instances
from tidegate.scheduler.queries.simulation_scenario import SimulationOptions, simulate_range
from tidegate.scheduler.rendering.html_report import render_html_report
from tidegate.scheduler.rendering.timeline_bars import parse_timestamp

CRONS = ["5 * * * *", "0 */4 * * *", "30 2 * * *", "0 9,17 * * *"]
ZONES = ["UTC", "America/New_York", "Asia/Kolkata"]


def generate_random_project(rng):
    jobs = {}
    for index in range(rng.randint(2, 6)):
        upstreams = rng.sample(list(jobs), min(len(jobs), rng.randint(0, 2)))
        jobs[f"j{index}"] = {
            "cron": rng.choice(CRONS),
            "timezone": rng.choice(ZONES),
            "steps": [{"name": f"s{step}", "run": "true"} for step in range(rng.randint(0 if upstreams else 1, 3))],
            "depends_on": [{"job": name, "over": rng.choice([None, "previous", "-1d", "0d"])} for name in upstreams],
            "duration": f"{rng.randint(0, 70)}m",
            "deadline": f"{rng.randint(1, 9)}h",
            "parallel": rng.choice([False, 2, True]),
            "priority": rng.randint(0, 2),
            "catchup": rng.choice(["all", "all", "latest"]),
        }
    return jobs


@pytest.mark.parametrize("seed", range(20))
def test_every_instance_is_accounted_for_and_none_starts_early(project, seed):
    rng = random.Random(seed)
    options = SimulationOptions(
        assume_history=rng.random() < 0.8,
        slots=rng.randint(1, 4),
        reruns=rng.choice([[], ["j0:2026-01-01..2026-01-02"]]),
        outages=rng.choice([[], ["2026-03-07T20:00..2026-03-08T03:00"]]),
    )
    with project.write(generate_random_project(rng)).open_api() as api:
        simulation = simulate_range(api.project, "2026-03-07", "2026-03-09", False, options, False)
        fired = {(row.job, row.instance): row for row in simulation.instances if row.kind == "schedule"}
        jobs = api.project.get_definitions().jobs
        listed = {(job, item.instance) for job in jobs for item in api.schedule(job, "2026-03-07", "2026-03-09")}
        assert fired.keys() == listed

        with api.project.open_snapshot() as snapshot:
            for (job, instance_id), row in fired.items():
                instance = snapshot.get_timeline(job).find_by_id(instance_id)
                for edge in snapshot.graph.get_upstream_edges(job) if row.started_at else ():
                    for item in get_required_instances(edge, instance, snapshot.signal_cache):
                        upstream = fired.get((edge.upstream, item.id))
                        if upstream and not (edge.rule.over == "previous" and upstream.state == "skipped"):
                            assert upstream.state == "ok"
                            assert parse_timestamp(upstream.finished_at) <= parse_timestamp(row.started_at)
                assert row.started_at is None or parse_timestamp(row.started_at) >= instance.fires_at
                assert row.missed == (
                    row.state != "ok" or parse_timestamp(row.finished_at) > parse_timestamp(row.deadline_at)
                )

    assert simulation.peak_slots <= options.slots
    states = [row.state for row in simulation.instances]
    assert set(states) <= {"ok", "waiting", "skipped"}
    assert states.count("waiting") == sum(group.instances for group in simulation.blocked)
    assert all(group.cause.seconds is None for group in simulation.blocked)
    assert render_html_report(simulation).count("<details") == min(len(simulation.misses), 100)
