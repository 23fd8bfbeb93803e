"""The documented guarantees, checked against the start log that the steps wrote."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from tests.chaos.job_factories import JOBS, strip_renames


class LogEntry(NamedTuple):
    event: str
    job: str
    instance: str
    execution: str
    kind: str
    step: str
    attempt: str
    pid: str
    time: str

    @property
    def process(self):
        return self[1:8]


def parse_entry(line):
    return LogEntry(*strip_renames(line).split())


def find_invariant_violations(start_log, signals, due, execution_numbers):
    """Return a message for each violation. `due` holds the (job, instance) pairs that must be among `signals`."""
    entries = [parse_entry(line) for line in start_log]
    return [
        *_find_lost_windows(entries, signals, due),
        *find_overlaps(entries),
        *_find_early_starts(entries, execution_numbers),
        *find_duplicate_starts(entries),
    ]


def _find_lost_windows(entries, signals, due):
    ended = {(entry.execution, entry.step) for entry in entries if entry.event == "end"}
    for job, instance in sorted(due - {(signal.job, signal.instance) for signal in signals}):
        yield f"lost window: {job} {instance} has no signal"
    for signal in signals:
        job = JOBS[signal.job]
        if signal.state == "ok":
            if not all((signal.execute_id, step["name"]) in ended for step in job["steps"]):
                yield f"lost window: {signal.execute_id} is OK, but not all its steps ran to their end"
        elif job.get("retries") != 0 or signal.status != "FAILED":
            yield f"lost window: {signal.execute_id} is left {signal.state}"


def find_overlaps(entries):
    """Yield a message for each process that wrote to the log after its successor had started."""
    started, successors = defaultdict(list), {}
    for entry in entries:
        if entry.event == "start":
            for earlier in started[entry.job, entry.instance]:
                if earlier.execution != entry.execution or earlier.step == entry.step:
                    successors[earlier.process] = entry
            started[entry.job, entry.instance].append(entry)
        elif later := successors.pop(entry.process, None):
            yield f"overlap: {_describe_entry(entry)} was alive after {_describe_entry(later)} started"


def _find_early_starts(entries, execution_numbers):
    ended, latest_finished = set(), {}
    for entry in entries:
        job = JOBS[entry.job]
        if entry.event == "end":
            ended.add((entry.execution, entry.step))
            if entry.step == job["steps"][-1]["name"]:
                latest_finished[entry.job, entry.instance] = execution_numbers.get(entry.execution, 0)
        if entry.event != "start":
            continue
        if entry.execution not in execution_numbers:
            yield f"early start: {_describe_entry(entry)} started with no record"
            continue
        step = next(step for step in job["steps"] if step["name"] == entry.step)
        if not all((entry.execution, name) in ended for name in step["after"]):
            yield f"early start: {_describe_entry(entry)} started before the steps that it follows had ended"
        # A dependant is re-run only together with its upstream, so an earlier OK does not count.
        oldest = execution_numbers[entry.execution] if entry.kind == "rerun" else 0
        if any(latest_finished.get((name, entry.instance), -1) < oldest for name in job.get("depends_on", ())):
            yield f"early start: {_describe_entry(entry)} started before its upstream had finished"
        if "cron" in job and f"{datetime.fromtimestamp(int(entry.time), UTC):%Y%m%d%H%M}" < entry.instance:
            yield f"early start: {_describe_entry(entry)} started before it was due"


def find_duplicate_starts(entries):
    """Yield a message for each attempt that started twice, or each such step that has `retries: 0`."""
    starts = Counter(
        (entry.execution, entry.step, "any" if JOBS.get(entry.job, {}).get("retries") == 0 else entry.attempt)
        for entry in entries
        if entry.event == "start"
    )
    for (execution, step, attempt), count in starts.items():
        if count > 1:
            yield f"second start: {execution} step {step}, attempt {attempt}, started {count} times"


def _describe_entry(entry):
    return f"{entry.execution} step {entry.step} attempt {entry.attempt}"
