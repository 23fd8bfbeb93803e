"""The logs that are small, or were written on another machine. `path` is relative to the logs directory."""

from sqlalchemy import ColumnElement, func, select

from tidegate.scheduler.store.database import Repository, Row
from tidegate.scheduler.store.tables import log_chunks

LOG_CHUNK_BYTES = 256 * 1024

_END_OFFSET = log_chunks.c.start + func.length(log_chunks.c.data)


class LogChunkRepository(Repository):
    def store_chunk(self, path: str, offset: int, data: bytes) -> None:
        """Store `data` at byte `offset`. A retry with the same or longer `data` is safe."""
        insert = self._database.build_insert(log_chunks).values(**_parse_log_key(path), start=offset, data=data)
        self._connection.execute(
            insert.on_conflict_do_update(
                index_elements=list(log_chunks.primary_key),
                set_={"data": insert.excluded.data},
                where=func.length(log_chunks.c.data) < len(data),
            )
        )

    def get_stored_size(self, path: str) -> int:
        """Return the size of the log in bytes, which is 0 if it has no chunks."""
        return self._connection.scalar(select(func.max(_END_OFFSET)).where(*_build_log_conditions(path))) or 0

    def list_stored_paths(self, job: str, instance_id: str) -> set[str]:
        """Return the path of each stored log of the instance."""
        query = select(log_chunks.c.name).where(log_chunks.c.job_id == job, log_chunks.c.instance_id == instance_id)
        return {f"{job}/{instance_id}/{name}" for name in self._connection.scalars(query.distinct())}

    def read_stored_log(self, path: str, offset: int, limit: int) -> bytes:
        """Return at most `limit` bytes of the log, starting at byte `offset`."""
        start = log_chunks.c.start
        query = select(start, log_chunks.c.data).where(
            *_build_log_conditions(path), start > offset - LOG_CHUNK_BYTES, start < offset + limit, offset < _END_OFFSET
        )
        chunks = self._connection.execute(query.order_by(start))
        return b"".join(data[max(0, offset - chunk_offset) :] for chunk_offset, data in chunks)[:limit]


def build_log_row(path: str, data: bytes) -> Row:
    """Return the row of a log that is one chunk."""
    return (*_parse_log_key(path).values(), 0, data)


def _parse_log_key(path: str) -> dict[str, str | int]:
    job, instance_id, name = path.split("/")
    return {"job_id": job, "instance_id": instance_id, "number": int(name.partition("-")[0]), "name": name}


def _build_log_conditions(path: str) -> list[ColumnElement[bool]]:
    return [log_chunks.c[column] == value for column, value in _parse_log_key(path).items()]
