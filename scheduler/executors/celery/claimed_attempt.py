"""An attempt that a worker has claimed, and the copying of its log into the store."""

from hashlib import blake2b
from pathlib import Path

from msgspec.structs import replace

from tidegate.scheduler.executors.log_store import read_background_processes
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec
from tidegate.scheduler.store import LOG_CHUNK_BYTES, Session


class ClaimedAttempt:
    """Exists until its result is in the store. Its `spec` has the log's name on this machine."""

    def __init__(self, stored_spec: AttemptSpec, logs_directory: Path, stored_bytes: int = 0) -> None:
        name = blake2b(stored_spec.key.encode(), digest_size=16).hexdigest()
        self.spec = replace(stored_spec, log=f"{name}.log")
        self.has_unstored_output = False
        self.is_stopping = False
        self.result: AttemptResult | None = None
        self._log_file = logs_directory / self.spec.log
        self._stored_log_name = stored_spec.log
        self._stored_bytes = stored_bytes
        self._background_processes: str | None = None  # as last reported

    def store_output(self, session: Session) -> None:
        """Store one log chunk, so that heavy output delays no renewal, and set `has_unstored_output`."""
        try:
            with open(self._log_file, "rb") as file:
                file.seek(self._stored_bytes)
                data = file.read(LOG_CHUNK_BYTES)
        except FileNotFoundError:  # it has printed nothing
            data = b""
        if data:
            session.log_chunks.store_chunk(self._stored_log_name, self._stored_bytes, data)
            self._stored_bytes += len(data)
        self.has_unstored_output = len(data) == LOG_CHUNK_BYTES

    def report_background_processes(self, session: Session, worker_id: str) -> None:
        """Store the description of the processes that the attempt waits for, if it has changed."""
        if (description := read_background_processes(self._log_file)) != self._background_processes:
            session.worker_claims.report_background_processes(worker_id, self.spec.key, description)
            self._background_processes = description

    def remove_log_file(self) -> None:
        """Delete the local log, all of which must be stored."""
        if self._stored_bytes:
            self._log_file.unlink(missing_ok=True)
