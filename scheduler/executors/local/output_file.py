"""Reads the file that a step writes through `$TG_OUTPUT`."""

from tidegate.scheduler.executors.local.runner.wire import MAX_OUTPUT_FILE_BYTES
from tidegate.scheduler.executors.regular_file import read_regular_file
from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.outputs import MAX_INSTANCE_OUTPUT_BYTES, Outputs, parse_outputs
from tidegate.signals.errors import InputError

_MAX_FILE_BYTES = 4 * MAX_INSTANCE_OUTPUT_BYTES  # leaves space for separators and repeated names


def get_max_file_bytes(is_batch: bool) -> int:
    """Return the size limit of one attempt's output file."""
    return MAX_OUTPUT_FILE_BYTES if is_batch else _MAX_FILE_BYTES


def attach_outputs(result: AttemptResult, path: str, is_batch: bool) -> None:
    """Give a successful `result` the outputs in the existing file `path`, or make it a failure if they are invalid."""
    if result.ending == "ok":
        try:
            result.outputs = _read_outputs(path, get_max_file_bytes(is_batch))
        except (InputError, OSError) as error:
            result.ending, result.message = "failed", f"$TG_OUTPUT: {error}"


def _read_outputs(path: str, max_bytes: int) -> Outputs:
    limits = f"{MAX_INSTANCE_OUTPUT_BYTES:,} bytes for each instance, and {MAX_OUTPUT_FILE_BYTES:,} for a batch"
    try:
        return parse_outputs(read_regular_file(path, max_bytes, limits).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8") from None
