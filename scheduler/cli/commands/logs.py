"""The `logs` command."""

from codecs import IncrementalDecoder, getincrementaldecoder
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import click

from tidegate.scheduler.cli import options
from tidegate.scheduler.cli.options import declare_command, is_json_output, open_queries
from tidegate.scheduler.cli.output import print_result
from tidegate.scheduler.model.formatting import format_count
from tidegate.scheduler.model.history_options import DEFAULT_MATCH_LIMIT, MAX_MATCH_LIMIT
from tidegate.signals.escaping import escape_unprintable
lazy from tidegate.scheduler.queries.log_search import LogMatch
lazy from tidegate.scheduler.queries.logs import Output

_AttemptKey = tuple[str, str, int, str | None]  # execute_id, step and attempt


@declare_command(
    "logs",
    "logs daily 20260303",
    "logs daily 20260303 --step main --follow",
    "logs 'd*' --grep 'No such file' --from 2026-03-01",
)
@options.jobs_then_instance
@click.option("--step", type=options.normalize_name, metavar="S", help="Only this step.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the instance finishes.")
@click.option("--all", "everything", is_flag=True, help="Every execution, not just the latest that ran.")
@click.option("--grep", metavar="TEXT", help="Print the lines with this literal text, from every execution.")
@options.time_range
@click.option("--exclude", multiple=True, metavar="SELECTOR", help="With --grep, leave out these jobs.")
@click.option(
    "--limit",
    type=click.IntRange(1, MAX_MATCH_LIMIT),
    metavar="N",
    help=f"With --grep, at most N lines. Default: {DEFAULT_MATCH_LIMIT}.",
)
def logs(arguments: tuple[str, ...], grep: str | None, **keywords: Any) -> None:
    """Print the steps' output of one instance, or search that of many. Headings go to standard error."""
    search_keywords = {name: keywords.pop(name) for name in ("start", "end", "data", "exclude", "limit")}
    if grep is not None:
        if keywords["follow"]:
            raise click.UsageError("--grep does not follow. Pipe `logs JOB ID --follow` into grep.")
        search_all = keywords["everything"] and not arguments
        _search_logs(arguments, grep, step=keywords["step"], all=search_all, **search_keywords)
        return
    if any(search_keywords.values()):
        raise click.UsageError("--from, --to, --data, --exclude and --limit need --grep TEXT.")
    if len(arguments) != 2:
        problem = "Too many arguments" if arguments[2:] else f"Missing argument '{'ID' if arguments else 'JOB'}'"
        raise click.UsageError(f"{problem}. Give one job and one instance, or search several with --grep TEXT.")
    outputs = open_queries().logs(*arguments, **keywords)
    if is_json_output():
        (_print_json_lines if keywords["follow"] else _print_json)(outputs)
    else:
        _print_text(outputs)


def _search_logs(arguments: tuple[str, ...], text: str, **keywords: Any) -> None:
    queries = open_queries()
    jobs, instance = options.split_jobs_and_instance(queries, arguments)
    result = queries.search_logs(jobs, text, instance, **keywords)
    if result.matches or is_json_output():
        print_result(result.matches, lambda: map(_format_match, result.matches))
    if result.is_truncated:
        click.echo(f"stopped at {len(result.matches):,} lines; narrow the search, or raise --limit", err=True)
    elif not result.matches:
        click.echo(f"no match in the logs of {format_count(result.attempt_count, 'attempt')}", err=True)


def _format_match(match: LogMatch) -> str:
    execution_number = match.execute_id.rpartition("-")[2]
    source = f"{match.job} {match.batch or match.instance} {execution_number}-{match.step}-{match.attempt}"
    text = "\t".join(map(escape_unprintable, match.text.split("\t")))
    return f"{click.style(f'{source}:{match.line_number}:', dim=True)} {text}"


def _print_text(outputs: Iterable[Output]) -> None:
    heading, printed = None, False
    for output in outputs:
        suffix = f", in the batch {output.batch}" if output.batch else ""
        if heading != (heading := f"== {output.step}, attempt {output.attempt} of {output.execute_id}{suffix}"):
            click.secho(heading, dim=True, err=True)
        click.echo(output.data, nl=False)
        if output.message:
            click.echo(f"nothing was printed: {escape_unprintable(output.message)}", err=True)
        printed = printed or bool(output.data or output.message)
    if not printed:
        click.echo("nothing was printed" if heading else "no attempt is on record", err=True)


def _print_json(outputs: Iterable[Output]) -> None:
    chunks: dict[_AttemptKey, list[bytes]] = defaultdict(list)
    for output in outputs:
        chunks[output.execute_id, output.step, output.attempt, output.batch].append(output.data)
    print_result([_build_log_entry(key, b"".join(data).decode(errors="replace")) for key, data in chunks.items()], list)


def _print_json_lines(outputs: Iterable[Output]) -> None:
    # A chunk may end in the middle of a character.
    decoders: dict[_AttemptKey, IncrementalDecoder] = defaultdict(lambda: getincrementaldecoder("utf-8")("replace"))
    for output in outputs:
        key = output.execute_id, output.step, output.attempt, output.batch
        print_result(_build_log_entry(key, decoders[key].decode(output.data)), list)
    for key, decoder in decoders.items():
        if remainder := decoder.decode(b"", final=True):
            print_result(_build_log_entry(key, remainder), list)


def _build_log_entry(key: _AttemptKey, text: str) -> dict[str, object]:
    return {"execute_id": key[0], "step": key[1], "attempt": key[2], "text": text} | (
        {"batch": key[3]} if key[3] else {}
    )
