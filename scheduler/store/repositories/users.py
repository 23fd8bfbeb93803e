"""Users and web sessions. Tokens and session cookies are stored only as hashes."""

from typing import NamedTuple

from sqlalchemy import select

from tidegate.scheduler.model.users import Role
from tidegate.scheduler.store.database import Repository
from tidegate.scheduler.store.tables import sessions, users


class UserRecord(NamedTuple):
    name: str
    role: Role
    token_hash: str
    created_at: float


class SessionRecord(NamedTuple):
    cookie_hash: str
    token_hash: str | None  # of the user's token; None for a session from one of the project's own tokens
    expires_at: float


class UserRepository(Repository):
    def insert_user(self, user: UserRecord) -> bool:
        """Store `user` and return True, or return False if its name exists."""
        insert = self._database.build_insert(users).values(user._asdict()).on_conflict_do_nothing()
        return self._connection.scalar(insert.returning(users.c.name)) is not None

    def delete_user(self, name: str) -> bool:
        """Delete the user and its sessions, and return whether it existed."""
        token_hash = self._connection.scalar(users.delete().where(users.c.name == name).returning(users.c.token_hash))
        if token_hash is not None:
            self._connection.execute(sessions.delete().where(sessions.c.token_hash == token_hash))
        return token_hash is not None

    def list_users(self) -> list[UserRecord]:
        """Return all users, sorted by name."""
        return sorted(map(UserRecord._make, self._connection.execute(select(users))))

    def find_user_by_name(self, name: str) -> UserRecord | None:
        """Return the user named `name`, or None."""
        row = self._connection.execute(select(users).where(users.c.name == name)).first()
        return UserRecord._make(row) if row else None

    def find_user_by_token(self, token_hash: str) -> UserRecord | None:
        """Return the user whose token has the hash `token_hash`, or None."""
        row = self._connection.execute(select(users).where(users.c.token_hash == token_hash)).first()
        return UserRecord._make(row) if row else None

    def insert_session(self, record: SessionRecord, now: float) -> None:
        """Store `record`, and delete the sessions that have expired by `now`."""
        self._connection.execute(sessions.delete().where(sessions.c.expires_at <= now))
        self._connection.execute(sessions.insert().values(record._asdict()))

    def find_session(self, cookie_hash: str, now: float) -> SessionRecord | None:
        """Return the session, or None if it does not exist or has expired by `now`."""
        query = select(sessions).where(sessions.c.cookie_hash == cookie_hash, sessions.c.expires_at > now)
        row = self._connection.execute(query).first()
        return SessionRecord._make(row) if row else None

    def delete_session(self, cookie_hash: str) -> None:
        """Delete the session, if it exists."""
        self._connection.execute(sessions.delete().where(sessions.c.cookie_hash == cookie_hash))
