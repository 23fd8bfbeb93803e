"""Moves a job's rows to its new name, in the scheduler's transaction."""

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import ColumnElement, Connection, Table, Text, and_, case, func, literal, select, tuple_

from tidegate.scheduler.model.job_renames import merge_signals, rename_signal
from tidegate.scheduler.model.records import Rename, RequestSpec
from tidegate.scheduler.model.step_graph import Checkpoint
from tidegate.scheduler.store.database import to_json
from tidegate.scheduler.store.repositories.retention import ExecutionKey, delete_execution_rows
from tidegate.scheduler.store.tables import attempts, audit, claims, executions, jobs, log_chunks, orders, signals
from tidegate.signals.signal import Signal


def move_job(connection: Connection, rename: Rename) -> None:
    """Move all rows from the old name to the new one. The caller stores `rename.record` under the new name."""
    old_name, new_name = rename.old_name, rename.new_name

    def replace_prefix(column: ColumnElement[str]) -> ColumnElement[str]:
        return literal(new_name, Text) + func.substr(column, len(old_name) + 1, type_=Text)

    def move_rows(table: Table, *conditions: ColumnElement[bool], **values: object) -> None:
        connection.execute(
            table.update().where(table.c.job_id == old_name, *conditions).values(job_id=new_name, **values)
        )

    _merge_common_signals(connection, old_name, new_name)
    _delete_duplicate_executions(connection, old_name, new_name)
    _rename_previous_signals(connection, old_name, new_name)
    _pin_idempotency_keys(connection, old_name)
    is_running = and_(attempts.c.job_id == old_name, attempts.c.state == "running", attempts.c.started_as.is_(None))
    connection.execute(attempts.update().where(is_running).values(started_as=old_name))
    # A worker keeps uploading under the name in its attempt spec. Those logs move when their attempts end.
    log_name = attempts.c.number.cast(Text) + "-" + attempts.c.step + "-" + attempts.c.attempt.cast(Text)
    log_name += case((attempts.c.batch_last.is_(None), ""), else_="+" + attempts.c.position.cast(Text)) + ".log"
    open_logs = select(executions.c.instance_id, log_name).where(
        executions.c.ended_at.is_(None),
        *(attempts.c[column.name] == column for column in executions.primary_key),
        attempts.c.started_as == old_name,
    )
    move_rows(log_chunks, tuple_(log_chunks.c.instance_id, log_chunks.c.name).not_in(open_logs))
    move_rows(signals, execute_id=replace_prefix(signals.c.execute_id))
    move_rows(executions, beaten_by=replace_prefix(executions.c.beaten_by))
    for table in (attempts, claims, audit):
        move_rows(table)
    connection.execute(jobs.delete().where(jobs.c.job_id == old_name))
    query = select(orders.c.id, orders.c.body).where(orders.c.body.contains(f'"{old_name}"', autoescape=True))
    for request_id, body in connection.execute(query).all():
        spec = rename_request_spec(msgspec.json.decode(body, type=RequestSpec), {old_name: new_name})
        connection.execute(orders.update().where(orders.c.id == request_id).values(body=to_json(spec)))


def rename_request_spec(spec: RequestSpec, new_names: dict[str, str]) -> RequestSpec:
    """Return `spec` with its job names replaced. `new_names` is keyed by old name."""
    ranges = tuple(item._replace(job=new_names.get(item.job, item.job)) for item in spec.spans)
    # A pending `forget` of the old name must not erase the history of the new one.
    if spec.action == "forget":
        return spec
    jobs = tuple(new_names.get(job, job) for job in spec.jobs)
    return replace(spec, spans=ranges, job=spec.job and new_names.get(spec.job, spec.job), jobs=jobs)


def _merge_common_signals(connection: Connection, old_name: str, new_name: str) -> None:
    other = signals.alias()
    common = select(signals, other).where(
        signals.c.job_id == old_name, other.c.job_id == new_name, signals.c.boundary == other.c.boundary
    )
    for row in connection.execute(common).all():
        old_signal, new_signal = Signal(*row[: len(signals.c)]), Signal(*row[len(signals.c) :])
        merged = merge_signals(old_signal, new_signal)
        at_boundary = signals.c.boundary == merged.boundary
        connection.execute(signals.delete().where(signals.c.job_id.in_((old_name, new_name)), at_boundary))
        connection.execute(signals.insert(), asdict(merged))


def _delete_duplicate_executions(connection: Connection, old_name: str, new_name: str) -> None:
    """One fire or request gives both jobs the same execution number. The job with the signal keeps its row."""
    own, other = executions.c, executions.alias().c
    has_signal = select(signals).where(signals.c.job_id == old_name, signals.c.boundary == own.boundary).exists()
    query = select(own.boundary, own.instance_id, own.number, has_signal).where(
        own.job_id == old_name, other.job_id == new_name, own.boundary == other.boundary, own.number == other.number
    )
    keys = [
        ExecutionKey(new_name if is_old_kept else old_name, boundary, number, instance_id)
        for boundary, instance_id, number, is_old_kept in connection.execute(query).all()
    ]
    if keys:
        delete_execution_rows(connection, keys)


def _rename_previous_signals(connection: Connection, old_name: str, new_name: str) -> None:
    query = select(executions.c.former, *executions.primary_key).where(
        executions.c.job_id == old_name, executions.c.former.is_not(None)
    )
    for signal_json, *key in connection.execute(query).all():
        renamed = rename_signal(msgspec.json.decode(signal_json, type=Signal), new_name)
        renamed.checkpoint = renamed.checkpoint and _prefix_origin(renamed.checkpoint, old_name)
        update = executions.update().where(tuple_(*executions.primary_key) == tuple(key))
        connection.execute(update.values(former=to_json(renamed)))


def _pin_idempotency_keys(connection: Connection, old_name: str) -> None:
    """The keys derive from the job name, and must not change between an attempt and its retry or resume."""
    is_running = select(executions.c.boundary).where(executions.c.job_id == old_name, executions.c.state == "running")
    query = select(signals.c.boundary, signals.c.compete_priority, signals.c.checkpoint).where(
        signals.c.job_id == old_name, signals.c.checkpoint.is_not(None) | signals.c.boundary.in_(is_running)
    )
    for boundary, priority, checkpoint in connection.execute(query).all():
        update = signals.update().where(signals.c.job_id == old_name, signals.c.boundary == boundary)
        connection.execute(
            update.values(checkpoint=_prefix_origin(checkpoint or to_json(Checkpoint(priority, [])), old_name))
        )


def _prefix_origin(checkpoint_json: str, old_name: str) -> str:
    checkpoint = msgspec.json.decode(checkpoint_json, type=Checkpoint)
    is_prefixed = " " in checkpoint.origin  # by an earlier rename
    return checkpoint_json if is_prefixed else to_json(replace(checkpoint, origin=f"{old_name} {checkpoint.origin}"))
