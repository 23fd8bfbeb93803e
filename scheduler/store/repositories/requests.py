"""Requests and audit entries, which processes other than the leader also write."""

from msgspec.structs import asdict

from tidegate.scheduler.model.records import AuditEntry, Request, RequestSpec
from tidegate.scheduler.store.database import Repository, to_json
from tidegate.scheduler.store.tables import audit, orders, requests


class RequestRepository(Repository):
    def insert_request(self, spec: RequestSpec, now: float) -> Request:
        """Store `spec`, and return the pending request with its new ID."""
        insert = orders.insert().values(body=to_json(spec), requested_at=now).returning(orders.c.id)
        request = Request(self._connection.execute(insert).scalar_one(), spec, now)
        progress = {column.name: getattr(request, column.name) for column in requests.c}
        self._connection.execute(requests.insert().values(progress))
        return request

    def withdraw_request(self, request_id: int, reason: str) -> None:
        """Mark the request as refused, unless a leader has accepted it."""
        update = requests.update().where(requests.c.id == request_id, requests.c.state == "pending")
        self._connection.execute(update.values(state="refused", message=reason))

    def insert_audit_entry(self, entry: AuditEntry) -> None:
        """Append `entry` to the audit log."""
        self._connection.execute(audit.insert().values(asdict(entry)))
