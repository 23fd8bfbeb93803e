"""Every table of the store. Where a record has a table, its fields are the columns, in order."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

signals = Table(
    "signals",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("instance_id", Text, nullable=False),
    Column("execute_id", Text, nullable=False),
    Column("compete_priority", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("boundary", BigInteger, primary_key=True),
    Column("window_start", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("outdated", Boolean, nullable=False),
    Column("resume_step", Text),
    Column("checkpoint", Text),
    Column("started_stamp", BigInteger),
    Column("changed_stamp", BigInteger),
    Column("digest", Text),
    Column("previous_digest", Text),
    Column("overlapped_stamps", Text),
    Column("version", BigInteger, nullable=False, server_default="1"),
    Column("started_at", Double),
    Column("params", Text),
    # Not IN: SQLite builds a temporary table for that list on every write.
    CheckConstraint("status = 'INITED' OR status = 'OK' OR status = 'FAILED'", name="signals_status"),
    sqlite_with_rowid=False,
)

# Queries must repeat a partial index's condition verbatim for SQLite to use it.
DIRECTLY_STALE = text("outdated AND status = 'OK'")
FAILED = text("status = 'FAILED'")
VERSIONED = text("version <> 1")
Index("signals_versioned", signals.c.job_id, signals.c.boundary, sqlite_where=VERSIONED)
Index("signals_stale", signals.c.job_id, signals.c.boundary, sqlite_where=DIRECTLY_STALE)
Index("signals_failed", signals.c.job_id, signals.c.boundary, sqlite_where=FAILED)

claims = Table(
    "claims",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("first", BigInteger, primary_key=True),
    Column("last", BigInteger, nullable=False),
    Column("request", BigInteger, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("priority", Text, nullable=False),
    Column("cancelled", Boolean, nullable=False),
    sqlite_with_rowid=False,
)

# SQLite auto-increments only a key whose type is exactly INTEGER.
_Serial = BigInteger().with_variant(Integer, "sqlite")

counters = Table(
    "counters",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),  # there is one row
    Column("number", BigInteger, nullable=False),
    Column("stamp", BigInteger, nullable=False),  # the last priority timestamp
    Column("place", Text, nullable=False),  # the last leader's executor location
)

definitions = Table(
    "definitions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("body", Text, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("eras", Text, nullable=False),  # the schedule versions, as JSON
    Column("file", Text, nullable=False),
    Column("cursor", BigInteger),
    Column("began", BigInteger),  # the initial cursor
    Column("paused", Boolean, nullable=False),
    Column("removed", Boolean, nullable=False),
    Column("rechecked_until", Double),
)

# The rules under which the boundaries of each zone's jobs were computed.
zone_rules = Table(
    "zone_rules",
    metadata,
    Column("zone", Text, primary_key=True),
    Column("tzif", LargeBinary, nullable=False),
)

# Request specs. They can be large, so they are separate from `requests`, which is written in every iteration.
orders = Table(
    "orders",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("body", Text, nullable=False),
    Column("requested_at", Double, nullable=False),
)

requests = Table(
    "requests",
    metadata,
    Column("id", _Serial, primary_key=True, autoincrement=False),
    Column("state", Text, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("priority", Text, nullable=False),
    Column("total", BigInteger, nullable=False),
    Column("ok", BigInteger, nullable=False),
    Column("failed", BigInteger, nullable=False),
    Column("lost", BigInteger, nullable=False),
    Column("message", Text),
    Column("unchanged", BigInteger, nullable=False, server_default="0"),
)
PENDING = text("state = 'pending'")
Index("requests_pending", requests.c.id, sqlite_where=PENDING)

executions = Table(
    "executions",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("boundary", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("instance_id", Text, nullable=False),
    Column("priority", Text, nullable=False),
    Column("request", BigInteger),
    Column("requested_at", Double, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("definition", Text),
    Column("former", Text),  # the previous signal, as JSON
    Column("displaced_schedule", Boolean, nullable=False),
    Column("beaten_by", Text),
    Column("batch", Text),
    Column("git_commit", Text),
    Column("params", Text),
    Column("step_progress", Text),  # JSON
    sqlite_with_rowid=False,
)
Index("executions_unfinished", executions.c.job_id, executions.c.ended_at, sqlite_where=text("ended_at IS NULL"))

attempts = Table(
    "attempts",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("boundary", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("step", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("reason", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("state", Text, nullable=False),
    Column("ended_at", Double),
    Column("exit_code", Integer),
    Column("message", Text),
    Column("started_as", Text),
    Column("location", Text),
    Column("outputs", Text),  # JSON
    Column("batch_last", BigInteger),
    sqlite_with_rowid=False,
)

audit = Table(
    "audit",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("job_id", Text),
    Column("detail", Text, nullable=False),
    Column("reason", Text),
    Index("audit_by_job", "job_id", "id"),
)

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("token_hash", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Index("users_by_token", "token_hash", unique=True),
)

sessions = Table(
    "sessions",
    metadata,
    Column("cookie_hash", Text, primary_key=True),
    Column("token_hash", Text),
    Column("expires_at", Double, nullable=False),
)

alerts = Table(
    "alerts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("raised_at", Double, nullable=False),
    Column("target", Text, nullable=False),
    Column("event", Text, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("next_try_at", Double),  # null once it is sent or its retries are exhausted
    Column("error", Text),
)
Index("alerts_unsent", alerts.c.next_try_at, sqlite_where=text("next_try_at IS NOT NULL"))

alert_states = Table(
    "alert_states",
    metadata,
    Column("key", Text, primary_key=True),
    Column("body", Text, nullable=False),
)

deployment = Table(
    "estate",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),  # there is at most one row
    Column("name", Text, nullable=False),  # the store ID, which also namespaces its queues on a broker
    Column("claim_counter", BigInteger),  # it only increases, unless the store is restored
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),  # never reused once the row is deleted
    Column("home", Text, nullable=False),  # its directory and boot ID, by which a restarted worker finds it
    Column("name", Text, nullable=False),
    Column("queues", Text, nullable=False),  # JSON
    Column("lease", Double, nullable=False),  # seconds
    Column("beat", BigInteger, nullable=False),  # the heartbeat count, so that no two clocks are compared
)

# Remote attempts. A row lasts from the start until the scheduler commits the result, so there are at most `slots`.
deliveries = Table(
    "deliveries",
    metadata,
    Column("key", Text, primary_key=True),
    Column("queue", Text),  # null for an attempt on the scheduler's machine, which a later leader adopted
    Column("step", Text, nullable=False),  # JSON
    Column("env", Text, nullable=False),  # JSON
    Column("log", Text, nullable=False),
    Column("stop", Boolean, nullable=False),
    Column("worker", Text),
    Column("ending", Text),  # the result status
    Column("ended_at", Double),
    Column("exit_code", Integer),
    Column("message", Text),
    Column("location", Text),  # host and state directory, for an attempt with no queue
    Column("detached", Boolean),  # true while the leader is in another location
    Column("outputs", Text),  # JSON
)

restore_marker = Table(
    "restore_marker",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),  # at most one row, and only on PostgreSQL
    Column("row_identity", Text, nullable=False),  # the transaction and table that this row was written in
)

log_chunks = Table(
    "log_chunks",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("instance_id", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

lease = Table(
    "lease",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),  # there is one row, after the first election
    Column("term", BigInteger, nullable=False),
)

store_owner = Table(
    "store_owner",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),  # there is one row, after the first election
    Column("body", Text, nullable=False),  # a `StoreOwner`, as JSON
)
