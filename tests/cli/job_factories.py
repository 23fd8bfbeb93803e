"""Job definitions for the command-line tests."""

from tests.project_fixture import CONDITIONAL_FAILURE_STEP

CRONS = ["0 2 * * *", "0 2 * * *", "10 */8 * * *", "30 1,2,13 * * *", "0 6 * * 1-5"]
ZONES = ["UTC", "America/New_York", "Asia/Kolkata"]
OVER_RULES = [None, None, None, "previous", "latest", "-1d", "-2d..0d", "0w..0d"]


def build_daily_job(*dependencies, **keys):
    """Return a daily job whose `end` is in the past, so that a real service never fires it."""
    return {
        "cron": "0 2 * * *",
        "end": "2026-06-30",
        "run": CONDITIONAL_FAILURE_STEP,
        "depends_on": list(dependencies),
        **keys,
    }


def generate_random_jobs(rng):
    """Return four jobs with random dependencies, active for six days around a New York DST transition."""
    jobs = {}
    for name in "abcd":
        dependencies = [{"job": other, "over": rng.choice(OVER_RULES)} for other in jobs if rng.random() < 0.6]
        if rng.random() < 0.4:
            dependencies.append({"job": name, "over": rng.choice(["previous", "-2d..-1d"])})
        dependencies = [{key: value for key, value in dependency.items() if value} for dependency in dependencies]
        keys = {"cron": rng.choice(CRONS), "timezone": rng.choice(ZONES), "parallel": True}
        jobs[name] = build_daily_job(*dependencies, start="2026-03-05", end="2026-03-10", **keys)
    return jobs
