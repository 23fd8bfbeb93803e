"""Starts attempts through the command line, and waits for their results."""

import time

from tests.polling import wait_until

DAY = "20250305"


def submit_runs(project, *jobs):
    for job in jobs:
        project.run("run", job, DAY, "--no-wait")


def get_attempts(project, job):
    executions = sorted(project.get_executions(job, DAY), key=lambda execution: execution["execute_id"])
    return [attempt for execution in executions for step in execution["steps"] for attempt in step["history"]]


def wait_slowly(condition):
    """Wait with a longer interval, for conditions that are expensive to check."""
    return wait_until(lambda: condition() or time.sleep(0.3), timeout=120)


def wait_for_result(project, job):
    """Return the state and the message of the job's last attempt, once it has ended."""

    def find_result():
        attempts = get_attempts(project, job)
        return attempts and attempts[-1]["state"] != "running" and (attempts[-1]["state"], attempts[-1]["message"])

    return wait_slowly(find_result)


def wait_for_reason(project, job, text):
    wait_slowly(lambda: text in " ".join(project.run("why", job, DAY, code=None).output.split()))


def read_log(project, job):
    return project.run("logs", job, DAY, code=None).stdout
