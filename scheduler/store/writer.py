"""Writes the change set of each scheduler iteration in one commit."""

from contextlib import suppress
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import Connection, Delete, Table, Update, bindparam

from tidegate.scheduler.model.attempts import ExecutorChanges
from tidegate.scheduler.model.changes import ChangeSet
from tidegate.scheduler.model.records import JobRecord, Rename
from tidegate.scheduler.store import tables
from tidegate.scheduler.store.database import Batch, Database, Leadership, Row, to_json
from tidegate.scheduler.store.job_renames import move_job
from tidegate.scheduler.store.reader import Reader
from tidegate.scheduler.store.repositories.log_chunks import build_log_row
from tidegate.scheduler.store.repositories.remote_attempts import build_delivery_insert, build_delivery_rows
from tidegate.scheduler.store.rewind import build_rewind_statements
from tidegate.scheduler.store.tables import claims, log_chunks, signals


class Writer:
    """Commits change sets. This is the hot path, so statements are compiled once and run on the driver's cursor."""

    def __init__(self, database: Database, connection: Connection, leadership: Leadership) -> None:
        self._database = database
        self._compile_sql = database.compile_sql
        self._leadership = leadership
        self._connection = connection
        self._cursor = connection.connection.cursor()
        self._driver_error = database.engine.dialect.loaded_dbapi.Error

        self._upsert_signal = self._compile_upsert(signals, is_bulk=True)
        self._upsert_execution = self._compile_upsert(
            tables.executions, immutable=("instance_id", "priority", "requested_at"), is_bulk=True
        )
        self._upsert_attempt = self._compile_upsert(
            tables.attempts, immutable=("step", "attempt", "reason", "started_at"), is_bulk=True
        )
        self._upsert_request = self._compile_upsert(tables.requests)
        self._upsert_claim = self._compile_upsert(claims)
        self._upsert_job = self._compile_upsert(tables.jobs)
        self._upsert_counters = self._compile_upsert(tables.counters)
        self._insert_definition = self._compile_sql(database.build_insert(tables.definitions).on_conflict_do_nothing())
        self._insert_alert = self._compile_sql(database.build_insert(tables.alerts).on_conflict_do_nothing())
        self._upsert_alert_state = self._compile_upsert(tables.alert_states)
        self._delete_alert_state = self._compile_delete(tables.alert_states, "key")
        self._insert_audit = self._compile_sql(
            tables.audit.insert().values({c.name: bindparam(c.name) for c in tables.audit.c if c.name != "id"}).inline()
        )
        self._set_cursor = self._compile_sql(
            tables.jobs.update().values(cursor=bindparam("to")).where(tables.jobs.c.job_id == bindparam("job"))
        )
        log_conditions = (
            log_chunks.c[name] == bindparam(f"old_{name}") for name in ("job_id", "instance_id", "number", "name")
        )
        self._move_log = self._compile_sql(log_chunks.update().values(job_id=bindparam("to")).where(*log_conditions))
        self._insert_log = self._compile_upsert(log_chunks)
        self._insert_delivery = self._compile_sql(build_delivery_insert(database))
        (key,) = database.bind_row_values([tables.deliveries.c.key])
        self._delete_delivery = self._compile_sql(tables.deliveries.delete().where(tables.deliveries.c.key == key))
        self._delete_signal = self._compile_delete(signals, "job_id", "boundary")
        self._delete_claim = self._compile_delete(claims, "job_id", "first")
        history_tables = signals, tables.executions, tables.attempts, log_chunks, tables.jobs
        self._delete_history = [self._compile_delete(table, "job_id") for table in history_tables]
        # No two of these write the same row, so their order does not matter.
        self._independent_sql = {
            self._upsert_signal,
            self._upsert_execution,
            self._upsert_attempt,
            self._upsert_request,
            self._upsert_counters,
            self._insert_log,
            self._insert_delivery,
            self._delete_delivery,
        }

    def commit(self, changes: ChangeSet, executor_changes: ExecutorChanges | None = None) -> None:
        """Write the changes atomically and durably. After a `StoreError`, the call may be retried."""
        batches = self._build_executor_batches(executor_changes) if executor_changes else []
        batches += self._build_batches(changes)
        if batches:
            self._write_batches(batches, changes.renames)
        # A leader that was frozen and deposed since its last commit must start no attempt.
        self._leadership.confirm_held()

    def create_reader(self) -> Reader:
        """Return a reader with empty caches on the writer's connection."""
        return Reader(self._connection)

    def close(self) -> None:
        """Close the writer's connection."""
        self._connection.close()

    def _write_batches(self, batches: list[Batch], renames: list[Rename]) -> None:
        cursor = self._cursor
        try:
            is_independent = not renames and all(sql in self._independent_sql for sql, _ in batches)
            if is_independent and self._leadership.try_commit_at_once(cursor, batches):
                return
            self._leadership.begin_commit(cursor)
            with self._database.open_pipeline(cursor):
                for sql, rows in batches:
                    cursor.executemany(sql, rows)
                if not renames:
                    cursor.execute("COMMIT")
            if renames:  # they read rows, so they cannot be pipelined
                self._store_renames(renames)
                cursor.execute("COMMIT")
        except BaseException as error:
            with suppress(self._driver_error):
                cursor.execute("ROLLBACK")
            if isinstance(error, self._driver_error):
                raise self._database.translate_error(error) from error
            raise

    def _store_renames(self, renames: list[Rename]) -> None:
        with self._database.translate_errors():
            for rename in renames:
                move_job(self._connection, rename)
        for sql, rows in self._build_job_batches({rename.new_name: rename.record for rename in renames}):
            self._cursor.executemany(sql, rows)

    def _build_job_batches(self, records: dict[str, JobRecord]) -> list[Batch]:
        bodies = [(job.digest, to_json(job.definition)) for job in records.values()]
        jobs = [(name, job.digest, to_json(job.schedule_versions), *astuple(job)[3:]) for name, job in records.items()]
        return [(self._insert_definition, bodies), (self._upsert_job, jobs)]

    def _build_executor_batches(self, changes: ExecutorChanges) -> list[Batch]:
        batches: list[Batch] = []
        if changes.logs:
            batches.append((self._insert_log, [build_log_row(path, data) for path, data in changes.logs]))
        if changes.removed_keys:
            rows = [(key,) for key in changes.removed_keys]
            batches.append((self._delete_delivery, self._database.encode_rows(rows)))
        if changes.added_specs:
            batches.append(
                (self._insert_delivery, self._database.encode_rows(build_delivery_rows(changes.added_specs)))
            )
        return batches

    def _build_batches(self, changes: ChangeSet) -> list[Batch]:
        batches: list[Batch] = []
        encode_rows = self._database.encode_rows
        if changes.forgotten:
            batches += [(sql, [(job,) for job in changes.forgotten]) for sql in self._delete_history]
        if changes.signals:
            rows = _split_deletions(changes.signals, self._delete_signal, batches)
            batches.append((self._upsert_signal, encode_rows(rows)))
        if changes.executions:
            batches.append(
                (self._upsert_execution, encode_rows(list(map(astuple, changes.executions.values())), key_length=3))
            )
        if changes.attempts:
            batches.append(
                (self._upsert_attempt, encode_rows(list(map(astuple, changes.attempts.values())), key_length=4))
            )
        if changes.moved_logs:
            logs = [
                (attempt.job_id, old_name, instance_id, attempt.number, attempt.log_name)
                for old_name, instance_id, attempt in changes.moved_logs
            ]
            batches.append((self._move_log, logs))
        if changes.requests:
            progress = [(request.id, *astuple(request)[3:]) for request in changes.requests.values()]
            batches.append((self._upsert_request, progress))
        if changes.claims:
            rows = _split_deletions(changes.claims, self._delete_claim, batches)
            batches.append((self._upsert_claim, rows))
        if changes.jobs:
            batches += self._build_job_batches(changes.jobs)
        if changes.cursors:
            batches.append((self._set_cursor, [(cursor, job) for job, cursor in changes.cursors.items()]))
        if changes.zone_rules:
            batches.append((self._compile_upsert(tables.zone_rules), list(changes.zone_rules.items())))
        for rewind in changes.rewinds:
            batches += map(self._compile_batch, build_rewind_statements(rewind))
        if changes.metadata:
            batches.append((self._upsert_counters, [(1, *astuple(changes.metadata))]))
        if changes.audit:
            batches.append((self._insert_audit, list(map(astuple, changes.audit))))
        if changes.alerts:
            alerts = [
                (alert.key, alert.raised_at, to_json(alert.target), to_json(alert.event), 0, 0.0, None)
                for alert in changes.alerts
            ]
            batches.append((self._insert_alert, alerts))
        for key, record in changes.alert_states.items():
            if record is None:
                batches.append((self._delete_alert_state, [(key,)]))
            else:
                batches.append((self._upsert_alert_state, [(key, to_json(record))]))
        return batches

    def _compile_batch(self, statement: Update | Delete) -> Batch:
        compiled = statement.compile(self._database.engine)
        return str(compiled), [tuple(compiled.params[name] for name in compiled.positiontup or ())]

    def _compile_upsert(self, table: Table, immutable: tuple[str, ...] = (), is_bulk: bool = False) -> str:
        database = self._database
        insert = database.build_bulk_insert(table, table.c) if is_bulk else database.build_insert(table).inline()
        updated_columns = {
            c.name: insert.excluded[c.name] for c in table.c if not c.primary_key and c.name not in immutable
        }
        return self._compile_sql(
            insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=updated_columns)
        )

    def _compile_delete(self, table: Table, *key: str) -> str:
        return self._compile_sql(table.delete().where(*(table.c[name] == bindparam(name) for name in key)))


def _split_deletions(records: dict[tuple[str, int], Any], delete_sql: str, batches: list[Batch]) -> list[Row]:
    """Append to `batches` the deletion of the keys whose record is None, and return the rows of the other records."""
    rows = [astuple(record) for record in records.values() if record is not None]
    if len(rows) < len(records):
        batches.append((delete_sql, [key for key, record in records.items() if record is None]))
    return rows
