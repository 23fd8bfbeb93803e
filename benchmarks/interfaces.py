"""One operation, given the Python API's arguments, through each interface. Each returns when the work is done."""

import json
from collections.abc import Iterator
from urllib.parse import urlencode

from benchmarks.harness import assert_equal, wait_until
from benchmarks.processes import run_command, translate_option_names
from tidegate import Report, Tidegate

_INSTANCE = "jobs/{job}/instances/{instance}"
_ROUTES = {
    "check": ("GET", "check"),
    "schedule": ("GET", "jobs/{job}/schedule"),
    "deps": ("GET", _INSTANCE + "/deps"),
    "why": ("GET", _INSTANCE + "/why"),
    "show": ("GET", _INSTANCE),
    "logs": ("GET", _INSTANCE + "/log"),  # only the first chunk of the last attempt's
    "status": ("GET", "signals"),
    "audit": ("GET", "audit"),
    "jobs": ("GET", "jobs"),
    "diff": ("GET", "diff"),
    "history": ("GET", "history"),
    "summarize_history": ("GET", "history/summary"),
    "search_logs": ("GET", "logs"),
    "run": ("POST", "runs"),
    "rerun": ("POST", "reruns"),
    "resume": ("POST", "resumes"),
    "repair": ("POST", "repairs"),
    "mark": ("POST", "marks"),
    "cancel": ("POST", "cancellations"),
    "pause": ("POST", "jobs/{job}/pause"),
    "unpause": ("POST", "jobs/{job}/unpause"),
    "prune": ("POST", "prunes"),
    "forget": ("DELETE", "jobs/{job}"),
}
# These replace the routes above when `jobs` or `all` selects the jobs.
_SELECTOR_ROUTES = {"why": ("GET", "why"), "pause": ("POST", "pauses"), "unpause": ("POST", "unpauses")}


class UnsupportedOperation(Exception):
    """The interface does not offer the operation."""


def call_command_line(service, operation, arguments, options):
    if options.get("wait") is False:
        options = {name: value for name, value in options.items() if name != "wait"} | {"no_wait": True}
    if operation == "search_logs":
        operation, arguments, options = "logs", {"jobs": arguments["jobs"]}, options | {"grep": arguments["grep"]}
    elif operation == "summarize_history":
        operation = "history"
    elif operation == "history":
        options = options | {"json": True}  # without it, the command prints the summary
    run_command(operation, *arguments.values(), **options)


def call_remote_command_line(service, operation, arguments, options):
    if operation == "backup":
        raise UnsupportedOperation
    call_command_line(service, operation, arguments, options | {"url": service.url})


def call_python_api(service, operation, arguments, options):
    with Tidegate("tidegate.yaml") as tidegate:
        result = getattr(tidegate, operation)(*arguments.values(), **options)
        if isinstance(result, Iterator):
            list(result)
        elif isinstance(result, Report) and options.get("wait", True):
            assert_equal("the exit code", result.exit_code, 0)


def call_http_api(service, operation, arguments, options):
    if operation not in _ROUTES:
        raise UnsupportedOperation
    method, route = (_ROUTES if "job" in arguments else _ROUTES | _SELECTOR_ROUTES)[operation]
    path = "/api/" + route.format(**arguments)
    values = translate_option_names(
        {name: value for name, value in (arguments | options).items() if f"{{{name}}}" not in route}
    )
    wait = values.pop("wait", True)
    if "jobs" in values and (method == "GET" or operation in ("run", "resume", *_SELECTOR_ROUTES)):
        values["job"] = values.pop("jobs")
    if method != "POST":
        service.fetch_path(f"{path}?{urlencode(values)}", method)
    elif (request := json.loads(service.fetch_path(path, method, values)).get("request")) and wait:

        def get_final_state():
            state = json.loads(service.fetch_path(f"/api/requests/{request}"))["state"]
            return state not in ("pending", "open") and state

        assert_equal("the request's state", wait_until(get_final_state, poll_seconds=0.05), "done")


INTERFACES = {
    "cli": call_command_line,
    "remote": call_remote_command_line,
    "python": call_python_api,
    "http": call_http_api,
}
