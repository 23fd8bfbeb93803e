"""Parses a container's timestamped log, so that a new request continues exactly where the last one ended."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

_TIMESTAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")


class LogCursor:
    """Passes each byte of the log to `on_text` once, without timestamps, in pieces of at most one line."""

    def __init__(self, on_text: Callable[[bytes], None]) -> None:
        self._on_text = on_text
        self._timestamp = b""  # of the last line that was passed on
        self._byte_count = 0  # passed on from the lines with that timestamp
        self._skip_count = 0  # of those bytes, the number that the current response has yet to repeat
        self._is_catching_up = False
        self._is_old_line = False
        self._line_start: bytes | None = b""  # may be the start of a timestamp; None in the rest of a line

    def begin_response(self) -> dict[str, str]:
        """Return the query parameters of the next request."""
        self._skip_count, self._is_catching_up, self._line_start = self._byte_count, bool(self._timestamp), b""
        if not self._timestamp:
            return {"timestamps": "true"}
        return {"timestamps": "true", "sinceTime": _parse_time(self._timestamp)[0].strftime("%Y-%m-%dT%H:%M:%SZ")}

    def parse_chunk(self, chunk: bytes) -> None:
        """Handle the next bytes of the response. The kubelet's own errors, which have no line end, are never passed."""
        *lines, rest = chunk.split(b"\n")
        for line in lines:
            self._parse_piece(line + b"\n")
            self._line_start = b""
        if rest:
            self._parse_piece(rest)

    def _parse_piece(self, text: bytes) -> None:
        if self._line_start is not None:
            text = self._line_start + text
            if match := _TIMESTAMP.match(text):
                self._begin_line(match[0])
                text = text[match.end() :]
            elif not text.endswith(b"\n"):
                self._line_start = text
                return
            self._line_start = None
        if not self._is_old_line:
            skipped_count = min(self._skip_count, len(text))
            self._skip_count -= skipped_count
            self._byte_count += len(text) - skipped_count
            self._on_text(text[skipped_count:])

    def _begin_line(self, timestamp: bytes) -> None:
        self._is_old_line = self._is_catching_up and _parse_time(timestamp) < _parse_time(self._timestamp)
        if not self._is_old_line:
            self._is_catching_up = False
            if timestamp != self._timestamp:
                self._timestamp, self._byte_count, self._skip_count = timestamp, 0, 0


def _parse_time(timestamp: bytes) -> tuple[datetime, bytes]:
    """Return the second, and the nanoseconds as digits."""
    match = _TIMESTAMP.match(timestamp)
    assert match is not None
    return datetime.fromisoformat((match[1] + match[3]).decode()).astimezone(UTC), (match[2] or b"").ljust(9, b"0")
