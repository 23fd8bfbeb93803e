"""Searches the logs of many instances for a literal text, in files and in the store, with bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice

from msgspec import Struct

from tidegate.scheduler.executors.attempt_spec import build_log_path
from tidegate.scheduler.executors.log_store import LogStore
from tidegate.scheduler.model.batches import decode_batch
from tidegate.scheduler.model.records import Attempt
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.selection import Selection, resolve_recorded_range, widen_selection
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.logs import format_batch_range
from tidegate.scheduler.queries.range_prefetch import iter_prefetched_ranges
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import InstanceRange
from tidegate.signals.signal import format_execute_id

MAX_TEXT_BYTES = 1000
_CONTEXT_BYTES = 1000  # that a long line keeps on each side of its first match
_CHUNK_BYTES = 1 << 20
_SMALL_LOG_BYTES = 8192
_ATTEMPTS_PER_QUERY = 200


class LogMatch(Struct, gc=False):
    job: str
    instance: str  # in a batch, the first member
    execute_id: str
    step: str
    attempt: int
    line_number: int
    text: str  # the line; "…" replaces the ends of a very long one
    batch: str | None = None


class LogSearchResult(Struct):
    matches: list[LogMatch]
    attempt_count: int  # whose logs were searched
    is_truncated: bool  # there are more matches than the limit


def search_logs(
    project: Project,
    snapshot: ProjectSnapshot,
    jobs: Sequence[str],
    selection: Selection,
    text: str,
    step: str | None,
    limit: int,
) -> LogSearchResult:
    """Return the first `limit` lines that contain `text`, in every execution of the selected instances."""
    needle = text.encode(errors="surrogateescape")
    if not needle or b"\n" in needle or len(needle) > MAX_TEXT_BYTES:
        raise InputError(f"--grep takes one line of text, of 1 to {MAX_TEXT_BYTES:,} bytes")
    result, log_store = LogSearchResult([], 0, False), LogStore(project.logs_dir, project.get_store())

    def iter_matches(attempts: Sequence[Attempt]) -> Iterator[LogMatch]:
        instance_ids = [snapshot.get_timeline(item.job_id).find_at_or_before(item.boundary).id for item in attempts]
        stored_names = {attempt.started_as or attempt.job_id for attempt in attempts}
        stored_logs = snapshot.session.history.read_small_logs(stored_names, set(instance_ids), _SMALL_LOG_BYTES)
        for instance_id, attempt in zip(instance_ids, attempts, strict=True):
            job = attempt.job_id
            result.attempt_count += 1
            path = build_log_path(instance_id, attempt)
            # The file of an attempt that was running may have moved into the store after `snapshot` was opened.
            is_read_in_chunks = attempt.state == "running" or (project.logs_dir / path).exists()
            content = None if is_read_in_chunks else stored_logs.get(path, b"")
            execute_id = format_execute_id(job, instance_id, attempt.number)
            for number, line in find_lines(_read_chunks(log_store, path) if content is None else [content], needle):
                batch = format_batch_range(snapshot.get_timeline(job), attempt)
                yield LogMatch(job, instance_id, execute_id, attempt.step, attempt.attempt, number, line, batch)

    # Every range is resolved first, so that bad input is an error even if the limit is reached before its job.
    ranges = [resolve_recorded_range(snapshot, job, widen_selection(snapshot, job, selection)) for job in jobs]
    attempts = (*_list_attempts(snapshot, item, step) for item in iter_prefetched_ranges(snapshot, ranges))
    matches = (*iter_matches(chunk) for chunk in batched(attempts, _ATTEMPTS_PER_QUERY, strict=False))
    result.matches = list(islice(matches, limit))
    result.is_truncated = next(matches, None) is not None
    step_names = (definition.name for job in jobs for definition in snapshot.get_job(job).steps)
    if step is not None and not result.attempt_count and step not in step_names:
        raise InputError(f"no selected job has a step named {step!r}")
    return result


def find_lines(chunks: Iterable[bytes], needle: bytes) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line in `chunks` that contains `needle`."""
    line_number, partial_line = 1, b""
    for chunk in chunks:
        lines, newline, partial_line = (partial_line + chunk).rpartition(b"\n")
        position = 0
        while (index := lines.find(needle, position)) >= 0:
            line_start, line_end = lines.rfind(b"\n", 0, index) + 1, lines.find(b"\n", index)
            line_number += lines.count(b"\n", position, line_start)
            position = len(lines) if line_end < 0 else line_end
            yield line_number, _format_line(lines[line_start:position], needle)
        line_number += lines.count(b"\n", position) + len(newline)
        # An unfinished line keeps what `_format_line` prints of its match, or could print of one yet to come.
        index, margin = partial_line.find(needle), _CONTEXT_BYTES + len(needle) + 1
        partial_line = partial_line[-margin:] if index < 0 else partial_line[max(0, index - margin) : index + margin]
    if needle in partial_line:
        yield line_number, _format_line(partial_line, needle)


def _format_line(line: bytes, needle: bytes) -> str:
    index = line.find(needle)
    start, end = max(0, index - _CONTEXT_BYTES), index + len(needle) + _CONTEXT_BYTES
    return "…" * (start > 0) + line[start:end].decode(errors="replace").removesuffix("\r") + "…" * (end < len(line))


def _list_attempts(snapshot: ProjectSnapshot, instance_range: InstanceRange, step: str | None) -> list[Attempt]:
    """Return the attempts that ran for `instance_range`, including those of a batch that starts before it."""
    job, first, last = instance_range
    start = snapshot.get_timeline(job).find_at_or_after(first).boundary
    batches = (execution.batch for execution in snapshot.reader.read_executions(job, start, start))
    earliest = min((decode_batch(batch).earliest for batch in batches if batch), default=first)
    return [
        attempt
        for attempt in snapshot.reader.read_attempts(job, earliest, last)
        if start <= min(last, attempt.batch_last or attempt.boundary) and step in (None, attempt.step)
    ]


def _read_chunks(log_store: LogStore, path: str) -> Iterator[bytes]:
    offset = 0
    while chunk := log_store.read_bytes(path, offset, _CHUNK_BYTES):
        offset += len(chunk)
        yield chunk
