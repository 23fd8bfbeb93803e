"""Adds, lists and removes users."""

import hashlib
import secrets
import time

from tidegate.scheduler.model.records import AuditEntry
from tidegate.scheduler.model.users import ROLES, NewUser, Role, User, validate_user_name
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.store import UserRecord
from tidegate.signals.errors import InputError


def hash_secret(secret: str) -> str:
    """Return the stored form of a token or a cookie. Both have 256 random bits, so they need no salt or slow hash."""
    return hashlib.sha256(secret.encode(errors="backslashreplace")).hexdigest()


def add_user(project: Project, name: str, role: Role, actor: str, reason: str | None) -> NewUser:
    """Store a user and return it with its token, or raise `InputError` if `name` exists."""
    validate_user_name(name)
    if role not in ROLES:
        raise InputError(f"`role` must be one of {', '.join(ROLES)}, not {role!r}")
    token, now = f"tg_{secrets.token_urlsafe(32)}", time.time()
    with project.get_store(create=True).open_write_transaction() as session:
        if not session.users.insert_user(UserRecord(name, role, hash_secret(token), now)):
            raise InputError(f"the user {name} exists; to change its role or token, remove it and add it again")
        session.requests.insert_audit_entry(AuditEntry(now, actor, "user add", None, f"{name}, as {role}", reason))
    return NewUser(name, role, token)


def list_users(project: Project) -> list[User]:
    """Return all users, sorted by name."""
    with project.open_snapshot() as snapshot:
        records = snapshot.session.users.list_users()
        return [User(record.name, record.role, snapshot.format_iso(record.created_at)) for record in records]


def remove_user(project: Project, name: str, actor: str, reason: str | None) -> None:
    """Delete a user and its sessions, or raise `InputError` if `name` does not exist."""
    validate_user_name(name)
    with project.get_store(create=True).open_write_transaction() as session:
        if not session.users.delete_user(name):
            raise InputError(f"there is no user named {name!r}; `tidegate user list` lists them")
        session.requests.insert_audit_entry(AuditEntry(time.time(), actor, "user remove", None, name, reason))
