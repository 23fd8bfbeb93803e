"""The jobs of a chaos run, and the requests that keep them busy."""

import datetime
import itertools
import re

# Each line of the start log is one write to a file opened for appending, so its order is the order of events.
SHELL = """
log_event() { echo "$1 $TG_JOB $TG_INSTANCE $TG_EXECUTE_ID $TG_KIND $TG_STEP $TG_ATTEMPT $$ $2" >> ledger; }
trap '' TERM
log_event start "$(date +%s)"
for _ in $(seq "$1"); do sleep 0.1; log_event alive 0; [ -e finish-early ] && break; done
echo done
log_event end 0
"""
PYTHON = """
import os, time

def work(ctx):
    for event in ("start", "alive", "alive", "end"):
        time.sleep(0 if event == "start" else 0.1)
        with open("ledger", "a") as ledger:
            fields = ctx.job, ctx.instance, ctx.execute_id, ctx.kind, ctx.step, ctx.attempt
            ledger.write(" ".join(map(str, (event, *fields, os.getpid(), int(time.time())))) + "\\n")
"""


def _build_step(name, duration_deciseconds=None, after=()):
    work = (
        {"call": "work:work"} if duration_deciseconds is None else {"run": ["sh", "work.sh", str(duration_deciseconds)]}
    )
    return {"name": name, "after": list(after), **work}


ZONE = "America/Vancouver"
_DISTANT_HOUR = (datetime.datetime.now(datetime.UTC).hour + 12) % 24  # fires only under a wrong clock
_DIAMOND = [_build_step("a", 1), _build_step("b", 3, "a"), _build_step("c", None, "a"), _build_step("d", 1, "bc")]
JOBS = {
    "up": {"period": "day", "step_parallelism": 2, "steps": _DIAMOND},
    "down": {"period": "day", "depends_on": ["up"], "steps": [_build_step("main")]},
    "once": {"period": "day", "retries": 0, "steps": [_build_step("a", 4), _build_step("b", None, "a")]},
    "long": {"period": "day", "parallel": 2, "steps": [_build_step("main", 400)]},  # outlasts a worker's lease
    "contested": {"period": "day", "steps": [_build_step("main", 30)]},  # re-run while it still runs
    "tick": {"cron": "* * * * *", "steps": [_build_step("main", 10)]},
    "tock": {"cron": "* * * * *", "depends_on": ["tick"], "steps": [_build_step("main")]},
    # Only the history faults run these. They get the next free slot, since the fault waits for them.
    "source": {"period": "day", "priority": 1, "steps": [_build_step("main", 1)]},
    "report": {"period": "day", "priority": 1, "depends_on": ["source"], "steps": [_build_step("main", 1)]},
    "zoned": {"period": "day", "priority": 1, "timezone": ZONE, "steps": [_build_step("main", 1)]},
    "nightly": {"cron": f"0 {_DISTANT_HOUR} * * *", "priority": 1, "steps": [_build_step("main", 1)]},
}
DEFAULTS = {"parallel": True, "retries": 100, "kill_after": "0.4s"}
SLOTS = 8


class JobsFile:
    """`JOBS`, with the edits so far. A renamed job has the suffix `_vN`, which `strip_renames` removes."""

    def __init__(self, project, **settings):
        self._project, self.settings = project, settings
        self._jobs = dict(JOBS)
        self._extra_jobs = {}
        self._rename_numbers = itertools.count(1)
        self.names = {job: job for job in JOBS}  # the current name of each
        (project.directory / "work.sh").write_text(SHELL)
        (project.directory / "work.py").write_text(PYTHON)
        self._write()

    def rename_job(self, job):
        self._jobs[job] = self._jobs[job] | {"renamed_from": self.names[job]}
        self.names[job] = f"{job}_v{next(self._rename_numbers)}"
        self._write()

    def set_dependencies(self, job, upstreams):
        self._jobs[job] = self._jobs[job] | {"depends_on": upstreams}
        self._write()

    def set_extra_jobs(self, **jobs):
        """Add or replace jobs that are not in `JOBS` and do not write to the start log. None removes a job."""
        self._extra_jobs = {job: keys for job, keys in (self._extra_jobs | jobs).items() if keys}
        self._write()

    def _write(self):
        jobs = {
            self.names[job]: keys | {"depends_on": [self.names[upstream] for upstream in keys.get("depends_on", ())]}
            for job, keys in self._jobs.items()
        }
        self._project.write(jobs | self._extra_jobs, defaults=DEFAULTS, slots=SLOTS, **self.settings)


def strip_renames(text):
    """Return `text` with each job's name as it is in `JOBS`."""
    return re.sub(r"_v\d+", "", text)


def submit_random_request(api, names, random, request_index):
    """Submit a random request, and return the instances that must get a signal. Days recur, so requests compete."""
    if request_index % 5 == 0:
        api.rerun(names["contested"], "20200101", wait=False)
        return [("contested", "20200101")]
    day = f"{datetime.date(2020, 1, 1) + datetime.timedelta(request_index // 4 + random.randrange(3)):%Y%m%d}"
    action = random.choices(["chain", "single", "once", "cancel", "long"], [5, 1, 5, 1, 0.5])[0]
    if action == "chain":
        api.rerun(names["up"], day, downstream=True, wait=False)
        return [("up", day), ("down", day)]
    if action == "single":
        api.run(names["up"], day, wait=False)
        return [("up", day)]
    if action == "once":
        api.rerun(names["once"], day, wait=False)
        return [("once", day)]
    if action == "cancel":
        api.rerun(names["once"], day, wait=False)
        api.cancel(names["once"], day, wait=False)
        return []
    day = random.choice(["20200101", "20200102"])
    api.rerun(names["long"], day, wait=False)
    return [("long", day)]
