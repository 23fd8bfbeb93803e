"""Writes a container's output to the attempt's log file: masked, within `log_limit`, and without its outputs."""

import os
from contextlib import suppress
from pathlib import Path

from tidegate.scheduler.executors.kubernetes.wrapper import OutputExtractor
from tidegate.scheduler.executors.local.runner.log_writer import LogWriter
from tidegate.scheduler.executors.local.runner.masking import SecretMasker

_MAX_LINE_BYTES = 1_000_000  # a longer line is written before it ends
_MIN_ADOPTED_LIMIT_BYTES = 65_536  # so that a log which was full at its adoption still gets its tail
_ROTATION_NOTICE = b"\n[tidegate] the kubelet's log differs from the above, so lines may be missing or repeated here\n"


class LogFile:
    """An adopted attempt's log is read again from its start, and what the file already has is skipped."""

    def __init__(
        self, path: Path, state_directory: Path, limit_bytes: int, masker: SecretMasker, extractor: OutputExtractor
    ) -> None:
        self._path, self._masker, self._extractor = path, masker, extractor
        self._existing_size = self._compared_size = 0
        with suppress(OSError):
            self._existing_size = path.stat().st_size
        limit_bytes = max(limit_bytes - self._existing_size, min(limit_bytes, _MIN_ADOPTED_LIMIT_BYTES))
        self._writer = LogWriter(os.fsencode(path), limit_bytes, os.fsencode(state_directory))
        self._partial_line = bytearray()
        self._buffer = bytearray()
        self._is_closed = False

    def add_text(self, text: bytes) -> None:
        """Buffer `text`, which is a part of one line."""
        self._partial_line += text
        if text.endswith(b"\n") or len(self._partial_line) > _MAX_LINE_BYTES:
            self._buffer += self._extractor.extract_outputs(bytes(self._partial_line))
            self._partial_line.clear()

    def flush(self) -> None:
        """Write the complete lines."""
        if self._buffer:
            self._write_new_bytes(self._masker.mask_chunk(bytes(self._buffer)))
            self._buffer.clear()

    def finish_file(self, notice: str) -> None:
        """Write the rest of the output and any `notice`, and sync the file, since the Job's copy will be deleted."""
        self._buffer += self._extractor.extract_outputs(bytes(self._partial_line))
        self.flush()
        self._write_new_bytes(self._masker.flush())
        if notice:
            self._writer.write(f"\n[tidegate] {notice}\n".encode())
        self.close()
        with suppress(OSError), open(self._path, "rb") as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        """Close the file, and leave any incomplete line to the next scheduler."""
        if not self._is_closed:
            self._is_closed = True
            self._writer.close()

    def _write_new_bytes(self, data: bytes) -> None:
        if count := min(len(data), self._existing_size - self._compared_size):
            existing = b""
            with suppress(OSError), open(self._path, "rb") as file:
                existing = os.pread(file.fileno(), count, self._compared_size)
            if existing == data[:count]:
                self._compared_size, data = self._compared_size + count, data[count:]
            else:
                self._compared_size, data = self._existing_size, _ROTATION_NOTICE + data
        self._writer.write(data)
