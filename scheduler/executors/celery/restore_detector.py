"""Detects that the store went back in time, such as by a file copy or a physical restore, which leave no marker.

Workers increase a counter in the store after they claim attempts, and the scheduler and each worker keep the highest
value that they have read in a file. A store with a lower value may show an attempt as unclaimed that has since run.
"""

import logging
from contextlib import suppress
from pathlib import Path

from tidegate.scheduler.store import Session

log = logging.getLogger("tidegate")

# After a restore, the counter exceeds the value in every directory, so that no other process detects it again.
_RESTORE_INCREMENT = 2**32


class RestoreDetector:
    """The file is not synced, since losing it loses only the evidence of a restore."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "claim-counter"
        self.highest_value = 0
        with suppress(OSError, ValueError):
            self.highest_value = int(self._path.read_bytes())

    def check_store(self, session: Session, is_known_restored: bool = False) -> bool:
        """Return whether the store was restored. If so, every unclaimed attempt is recorded as lost."""
        value = session.identity.read_claim_counter()
        if is_older := value < self.highest_value:
            log.warning("the database was restored to an earlier state; attempts that waited for a worker are lost")
        if is_restored := is_older or is_known_restored:
            session.remote_attempts.mark_unclaimed_lost("the database is a copy from when it waited for a worker")
            session.identity.increase_claim_counter(max(self.highest_value - value, 0) + _RESTORE_INCREMENT)
        else:  # an increase may be in a transaction that is rolled back, so it is saved only once it is read again
            self._save_value(value)
        return is_restored

    def record_claims(self, session: Session) -> None:
        """Make every copy of the store from before this worker's latest claims detectable."""
        self._save_value(session.identity.increase_claim_counter(1))

    def _save_value(self, value: int) -> None:
        if value > self.highest_value:
            self.highest_value = value
            with suppress(OSError):
                self._path.write_text(str(value))
