"""The `call` targets of a dbt job. Stored definitions name this module and its functions."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from operator import itemgetter
from typing import TYPE_CHECKING

from tidegate.scheduler.executors.dbt.invocation import DbtFailure, Invocation, NodeResult, invoke_dbt, resolve_path
from tidegate.scheduler.loader.dbt.manifest import find_changed_file, read_manifest
from tidegate.scheduler.model.dbt_spec import DbtSpec, decode_spec
from tidegate.scheduler.model.outputs import FAILURE_OUTPUT
from tidegate.signals.errors import InputError

if TYPE_CHECKING:
    from tidegate.context import Context, InstanceWindow

MAX_LEADING_FAILURES = 3
_MAX_MESSAGE_LENGTH = 500
_PASSING_STATUSES = ("pass", "warn")


def build_node(ctx: Context) -> None:
    """Build the job's node. The same dbt process runs its tests, which saves `run_tests` the start of another."""
    spec = decode_spec(os.environ)
    _report_outdated_manifest(spec)
    if spec.is_microbatch:
        invocation = _build_windows(ctx, spec)
    else:
        invocation = _invoke_build(ctx, spec, [])
        result = _get_node_result(spec, invocation)
        if result.batch_results is not None:  # dbt has built its latest batches, not the windows of this run
            raise DbtFailure(f"{spec.node_id} has become a microbatch model; run `dbt parse`")
        if result.status != "success":
            raise DbtFailure(_describe_failure(spec, invocation))
    if spec.test_selectors and not _list_test_failures(spec, invocation):
        ctx.set_output("tested_in", ctx.execute_id)
        if warnings := _describe_warnings(spec, invocation):
            ctx.set_output("warnings", warnings)


def run_tests(ctx: Context) -> None:
    """Run the job's data tests, unless they have all passed in the step `build` of this execution."""
    spec, build_outputs = decode_spec(os.environ), ctx.outputs.get("build", {})
    if build_outputs.get("tested_in") == ctx.execute_id:
        print("dbt ran these tests after the build, and none failed. The log of the step `build` has the details.")
        print(*spec.test_selectors, sep="\n")
        warnings = build_outputs.get("warnings")
    else:
        invocation = invoke_dbt(spec, ctx.job, ["test"], spec.test_selectors.values())
        if failures := _list_test_failures(spec, invocation):
            raise DbtFailure(_join_messages(failures))
        _validate_exit_code(spec, invocation)
        warnings = _describe_warnings(spec, invocation)
    if warnings:
        print(warnings)
        ctx.set_output("warnings", warnings)


def report_warnings(ctx: Context) -> None:
    """Fail if a test has warned. The step has `allow_failure`, so that raises a `warning` alert."""
    if warnings := ctx.outputs.get("test", {}).get("warnings"):
        raise DbtFailure(warnings)


def _report_outdated_manifest(spec: DbtSpec) -> None:
    """Log an edit that no `dbt parse` has followed. It causes no reload, so `serve` cannot report it."""
    path = resolve_path(spec.manifest_path)
    with suppress(InputError):  # a worker need not have the manifest
        if changed_file := find_changed_file(read_manifest(path), path, resolve_path(spec.project_directory)):
            print(f"warning: {spec.manifest_path} is older than {changed_file}; run `dbt parse` to update the jobs")


def _invoke_build(ctx: Context, spec: DbtSpec, options: list[str]) -> Invocation:
    invocation = invoke_dbt(spec, ctx.job, ["build", *options], (spec.build_selectors | spec.test_selectors).values())
    _validate_exit_code(spec, invocation)
    return invocation


def _build_windows(ctx: Context, spec: DbtSpec) -> Invocation:
    """Build the windows of a microbatch model, report those that failed, and return the last invocation.

    dbt skips every batch after a failed first one, so it is started again from the second.
    """
    windows, failures = list(ctx.instances), {}
    while True:
        start, end = _format_utc(windows[0].window_start), _format_utc(windows[-1].window_end)
        invocation = _invoke_build(ctx, spec, ["--event-time-start", start, "--event-time-end", end])
        result = _get_node_result(spec, invocation)
        if result.batch_results is None:
            if result.status == "success":
                raise DbtFailure(f"{spec.node_id} is no longer a microbatch model; run `dbt parse`")
            raise DbtFailure(_describe_failure(spec, invocation))
        built_ranges = _merge_ranges(result.batch_results.successful)
        failed_windows = [window for window in windows if not _is_covered(window, built_ranges)]
        for window in failed_windows if built_ranges else [windows.pop(0)]:
            failures[window.instance] = f"dbt failed to build the batch from {_format_utc(window.window_start)} UTC"
        if built_ranges:
            break
        if not windows or len(failures) == MAX_LEADING_FAILURES:
            skipped = f", so dbt skipped the other {len(windows):,}" if windows else ""
            subject = "its batch" if len(failures) == 1 else f"its first {len(failures)} batches"
            raise DbtFailure(f"{spec.node_id} failed in {subject}{skipped}; see the log")
    for instance_id, reason in failures.items():
        ctx.set_output(FAILURE_OUTPUT, reason, instance=instance_id)
    return invocation


def _format_utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"  # dbt refuses an offset


def _merge_ranges(ranges: Sequence[tuple[datetime, datetime]]) -> list[tuple[datetime, datetime]]:
    merged: list[tuple[datetime, datetime]] = []
    for start, end in sorted(ranges):
        merged.append((merged.pop()[0] if merged and merged[-1][1] == start else start, end))
    return merged


def _is_covered(window: InstanceWindow, ranges: list[tuple[datetime, datetime]]) -> bool:
    index = bisect_right(ranges, window.window_start, key=itemgetter(0))
    return index > 0 and window.window_end <= ranges[index - 1][1]


def _get_node_result(spec: DbtSpec, invocation: Invocation) -> NodeResult:
    if spec.node_id not in invocation.results:
        raise DbtFailure(_describe_missing(str(spec.node_id)))
    return invocation.results[spec.node_id]


def _validate_exit_code(spec: DbtSpec, invocation: Invocation) -> None:
    """Raise DbtFailure if dbt failed for a reason other than the job's node or data tests, such as a hook."""
    failed = [result for result in invocation.results.values() if result.status in ("error", "fail", "partial success")]
    own_ids = {spec.node_id, *spec.test_selectors}
    if other_failures := [_describe_result(result) for result in failed if result.unique_id not in own_ids]:
        raise DbtFailure(_join_messages(other_failures))
    if invocation.exit_code and not (invocation.exit_code == 1 and failed):
        raise DbtFailure(f"dbt exited with code {invocation.exit_code}; see the log")


def _list_test_failures(spec: DbtSpec, invocation: Invocation) -> list[str]:
    results = invocation.results
    return [
        _describe_result(results[test_id]) if test_id in results else _describe_missing(test_id)
        for test_id in spec.test_selectors
        if test_id not in results or results[test_id].status not in _PASSING_STATUSES
    ]


def _describe_warnings(spec: DbtSpec, invocation: Invocation) -> str:
    results = (invocation.results[test_id] for test_id in spec.test_selectors)
    return _join_messages([_describe_result(result) for result in results if result.status == "warn"])


def _describe_failure(spec: DbtSpec, invocation: Invocation) -> str:
    return _join_messages([_describe_result(_get_node_result(spec, invocation))])


def _describe_result(result: NodeResult) -> str:
    return f"{result.unique_id}: {result.status}" + (f": {result.message}" if result.message else "")


def _describe_missing(node_id: str) -> str:
    return f"dbt did not run {node_id}, which may be disabled, moved or deleted; run `dbt parse`"


def _join_messages(messages: list[str]) -> str:
    text = " ".join("; ".join(messages).split())
    return text if len(text) <= _MAX_MESSAGE_LENGTH else text[:_MAX_MESSAGE_LENGTH] + "..."
