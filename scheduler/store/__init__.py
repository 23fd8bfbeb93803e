"""All SQL. Other packages import only the names below, and reach the database through a `Store`."""

from tidegate.scheduler.store.database import Leadership, LeadershipLost, StoreError
from tidegate.scheduler.store.interface import Session, Store
from tidegate.scheduler.store.locator import MigrationResult, StoreLocator
from tidegate.scheduler.store.reader import Reader
from tidegate.scheduler.store.repositories.identity import StoreOwner
from tidegate.scheduler.store.sqlite.leader_election import open_private_file
lazy from tidegate.scheduler.store.repositories.activity import ActivityFilter
lazy from tidegate.scheduler.store.repositories.alerts import UnsentAlert
lazy from tidegate.scheduler.store.repositories.detached_attempts import split_attempt_key
lazy from tidegate.scheduler.store.repositories.log_chunks import LOG_CHUNK_BYTES
lazy from tidegate.scheduler.store.repositories.remote_attempts import DEFAULT_QUEUE, WorkerRecord, get_queue_name
lazy from tidegate.scheduler.store.repositories.summaries import OutcomeSummary
lazy from tidegate.scheduler.store.repositories.users import SessionRecord, UserRecord
lazy from tidegate.scheduler.store.writer import Writer

__all__ = [
    "DEFAULT_QUEUE",
    "LOG_CHUNK_BYTES",
    "ActivityFilter",
    "Leadership",
    "LeadershipLost",
    "MigrationResult",
    "OutcomeSummary",
    "Reader",
    "Session",
    "SessionRecord",
    "Store",
    "StoreError",
    "StoreLocator",
    "StoreOwner",
    "UnsentAlert",
    "UserRecord",
    "WorkerRecord",
    "Writer",
    "get_queue_name",
    "open_private_file",
    "split_attempt_key",
]
