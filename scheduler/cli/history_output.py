"""The text of `history`, and of the chain of waits that `why` also prints."""

from collections.abc import Iterator

import click

from tidegate.scheduler.cli.output import format_state, format_table
from tidegate.scheduler.model.formatting import format_count, format_counts
from tidegate.scheduler.model.wait_chain import ChainLink, WaitChain, format_chain_headline, format_delay
from tidegate.signals.escaping import escape_unprintable
from tidegate.signals.time.durations import format_duration
lazy from tidegate.scheduler.queries.history import HistoryRow
lazy from tidegate.scheduler.queries.history_summary import HistorySummary, HistoryTotals

_MAX_GROUPS = 15
_CHAIN_END_LINKS = 4  # that a long chain shows at each end, besides the link with the longest delay


def format_history(summary: HistorySummary) -> Iterator[str]:
    """Yield the rows of `summary`, or its totals by group, and then what was slow."""
    totals = summary.totals
    if not totals.states:
        yield "nothing is recorded for these jobs in this range"
        return
    yield from _format_rows(summary.rows) if summary.rows else _format_groups(summary.groups)
    states = format_counts(sorted(totals.states.items()))
    retries = f"; {totals.retries:,} {'retry' if totals.retries == 1 else 'retries'}" * bool(totals.retries)
    run_time = format_duration(totals.run_seconds)
    yield f"{format_count(summary.job_count, 'job')}: {states}{retries}; {run_time} of run time"
    if not summary.rows:
        yield "for each instance, select fewer jobs or a shorter range, or add --json"
    if summary.slow_runs:
        yield "\n" + click.style("slower than usual", bold=True)
    for run in summary.slow_runs:
        row, usual = run.row, format_duration(run.usual_seconds)
        attempts = f", in {format_count(row.attempts, 'attempt')}" * bool(row.retries)
        subject = f"{row.job} {row.batch or row.instance}"
        yield f"  {subject} ran {_format_seconds(row.run_seconds)}{attempts} (usually {usual})"
    if summary.critical_path:
        yield "\n" + click.style("critical path", bold=True)
        yield from format_wait_chain(summary.critical_path)


def format_wait_chain(chain: WaitChain) -> Iterator[str]:
    """Yield a headline, and the delays of each link of `chain`. The middle of a long chain is omitted."""
    yield f"  {format_chain_headline(chain)}:"
    longest, omitted_count = chain.longest_delay, 0
    for index, link in enumerate(chain.links):
        is_middle = _CHAIN_END_LINKS <= index < len(chain.links) - _CHAIN_END_LINKS
        if is_middle and not any(delay is longest for delay in link.delays):
            omitted_count += 1
            continue
        if omitted_count:
            yield f"    after {omitted_count:,} more; --json of `why` lists them"
        omitted_count = 0
        subject = f"{'after ' * bool(index)}{link.job} {link.instance}"
        yield f"    {subject} ({format_state(link.state)}): {_format_times(link)}"
        for delay in link.delays:
            marker = click.style("  <- longest", bold=True) * (delay is longest)
            yield f"      {escape_unprintable(format_delay(delay))}{marker}"
    if chain.is_truncated:
        yield f"    the chain goes on; `why {chain.links[-1].job} {chain.links[-1].instance}` continues it"


def _format_times(link: ChainLink) -> str:
    """Return the times of `link`. Those on the day and in the offset of `due_at` omit both."""
    due_at = link.due_at
    parts = [f"due {due_at}"]
    for label, iso in (("started", link.started_at), ("ended", link.ended_at)):
        if iso:
            parts.append(f"{label} {iso[11:19] if (iso[:10], iso[19:]) == (due_at[:10], due_at[19:]) else iso}")
    return ", ".join(parts)


def _format_rows(rows: list[HistoryRow]) -> list[str]:
    lines = [
        (
            row.job,
            row.instance,
            row.state,
            row.kind,
            row.started_at or "",
            _format_seconds(row.wait_seconds),
            _format_seconds(row.run_seconds),
            str(row.attempts or ""),
            "its times were pruned" if row.pruned else f"in the batch {row.batch}" if row.batch else "",
        )
        for row in rows
    ]
    headers = ("job", "instance", "state", "kind", "started", "waited", "ran", "attempts", "note")
    return format_table(headers, lines, omit_empty=True)


def _format_groups(groups: list[HistoryTotals]) -> Iterator[str]:
    lines = [
        (
            group.label,
            f"{sum(group.states.values()):,}",
            f"{group.states['failed']:,}" if "failed" in group.states else "",
            f"{group.retries:,}" if group.retries else "",
            format_duration(group.run_seconds),
            _format_seconds(group.longest_run_seconds),
            _format_seconds(group.longest_wait_seconds),
            group.last_ended_at or "",
        )
        for group in groups[:_MAX_GROUPS]
    ]
    headers = ("jobs", "count", "failed", "retries", "run time", "longest run", "longest wait", "last end")
    yield from format_table(headers, lines, omit_empty=True)
    if omitted := groups[_MAX_GROUPS:]:
        failed_count = sum("failed" in group.states for group in omitted)
        yield f"and {len(omitted):,} more with less run time" + f", {failed_count:,} with failures" * bool(failed_count)


def _format_seconds(seconds: float | None) -> str:
    return "" if seconds is None else format_duration(seconds)
