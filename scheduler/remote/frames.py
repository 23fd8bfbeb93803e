"""The wire format: each frame is a JSON object on one line.

A command's frames are `stdout` and `stderr` (base64), `file`, `read_line` and, last, `exit_code`. A method's are
`plan`, `progress`, `item` and, last, `result`. `error` ends either, and an empty frame is a keep-alive.
The client may send `line` and `interrupt`.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from tidegate.signals.errors import InputError, TidegateError

Frame = dict[str, Any]

KEEP_ALIVE_SECONDS = 15.0
READ_TIMEOUT_SECONDS = 4 * KEEP_ALIVE_SECONDS

_ERROR_TYPES = (InputError, TidegateError, TypeError)


class ConnectionLostError(TidegateError):
    """The frames ended before the last one."""


def encode_frame(frame: Frame) -> bytes:
    """Return `frame` as a line. The standard encoder is used because it accepts the surrogates of a raw argument."""
    return json.dumps(frame).encode() + b"\n"


def build_error_frame(error: Exception) -> Frame:
    """Return the frame for which `decode_frames` raises an exception like `error`."""
    error_type = next((candidate for candidate in _ERROR_TYPES if isinstance(error, candidate)), TidegateError)
    return {"error": str(error) or type(error).__name__, "type": error_type.__name__}


def decode_frames(lines: Iterable[bytes]) -> Iterator[Frame]:
    """Yield the complete frames in `lines`, except keep-alives, and raise the exception of an `error` frame."""
    for line in lines:
        if not line.endswith(b"\n"):
            return
        frame = json.loads(line)
        if "error" in frame:
            raise {candidate.__name__: candidate for candidate in _ERROR_TYPES}[frame["type"]](frame["error"])
        if frame:
            yield frame
