"""Stores and deletes sign-in sessions, and finds the user or the session of a credential."""

import time

from tidegate.scheduler.operations.users import hash_secret
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.store import SessionRecord, UserRecord


def find_user_by_token_hash(project: Project, token_hash: str) -> UserRecord | None:
    """Return the user whose token has `token_hash`, or None."""
    with project.get_store().open_read_transaction() as session:
        return session.users.find_user_by_token(token_hash)


def find_user_by_name(project: Project, name: str) -> UserRecord | None:
    """Return the user named `name`, or None."""
    with project.get_store().open_read_transaction() as session:
        return session.users.find_user_by_name(name)


def find_session(project: Project, cookie: str) -> SessionRecord | None:
    """Return the session of `cookie`, or None if it does not exist or has expired."""
    with project.get_store().open_read_transaction() as session:
        return session.users.find_session(hash_secret(cookie), time.time())


def add_session(project: Project, cookie: str, token_hash: str | None, ttl_seconds: float) -> None:
    """Store a session for `cookie` that expires after `ttl_seconds`. `token_hash` is None for a shared token."""
    now = time.time()
    with project.get_store(create=True).open_write_transaction() as session:
        session.users.insert_session(SessionRecord(hash_secret(cookie), token_hash, now + ttl_seconds), now)


def remove_session(project: Project, cookie: str) -> None:
    """Delete the session of `cookie`, if it exists."""
    with project.get_store(create=True).open_write_transaction() as session:
        session.users.delete_session(hash_secret(cookie))
