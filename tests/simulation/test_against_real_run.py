"""A real `serve` starts the instances that the simulator predicts, in the same order.

Real steps block, and are released in the order that they end in the simulation, so no timing is involved.
"""

from freezegun import freeze_time

from tests.polling import wait_until

BLOCKING_STEP = 'echo "$TG_JOB $TG_INSTANCE" >> ledger; until [ -e "go-$TG_JOB-$TG_INSTANCE" ]; do sleep 0.01; done'
RERUNS = {"ingest": "2026-02-27", "export": "2026-02-28"}


def build_job(cron, duration, **keys):
    return {
        "cron": cron,
        "run": BLOCKING_STEP,
        "duration": duration,
        "start": "2026-02-27",
        "end": "2026-03-03",
        **keys,
    }


JOBS = {
    "ingest": build_job("0 0,12 * * *", "3.001s"),
    "export": build_job("0 0,12 * * *", "7.013s", parallel=True, pool="warehouse"),
    "audit": build_job("0 1 * * *", "5.107s", parallel=True, pool="warehouse", priority=-1),
    "clean": build_job("0 0,12 * * *", "2.029s", depends_on=["ingest"], tenant="small", parallel=True),
    "report": build_job("0 2 * * *", "4.303s", depends_on=[{"job": "clean", "over": "0d"}], priority=5),
}


def test_a_catch_up_and_two_reruns_start_in_the_simulated_order(project):
    project.write(JOBS, slots=3, pools={"warehouse": 1}, tenants={"small": {"share": 0.4}}, quantum="1h")
    reruns = [argument for name, day in RERUNS.items() for argument in ("--rerun", f"{name}:{day}..{day}")]
    days = ("--from", "2026-03-02", "--to", "2026-03-03")
    simulated = project.run_json("simulate", *days, "--outage", "2026-03-02..2026-03-04", *reruns)["instances"]
    assert [row["state"] for row in simulated] == ["ok"] * 20
    assert len({row["finished_at"] for row in simulated}) == 20

    with freeze_time("2026-03-01 23:00"):
        project.run("serve", "--once", "--no-web")
    for name, day in RERUNS.items():
        project.run("rerun", name, "--from", day, "--to", day, "--no-wait")
    project.start_service()

    with project.open_api() as api:
        for finished in sorted(simulated, key=lambda row: row["finished_at"]):
            expected = {
                f"{row['job']} {row['instance']}" for row in simulated if row["started_at"] < finished["finished_at"]
            }
            wait_until(lambda expected=expected: len(project.read_start_log()) >= len(expected))
            assert set(project.read_start_log()) == expected
            project.create_file(f"go-{finished['job']}-{finished['instance']}")
            wait_until(lambda row=finished: api.show(row["job"], row["instance"]).state == "ok")
    assert len(project.read_start_log()) == 20
