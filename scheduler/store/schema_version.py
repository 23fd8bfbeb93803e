"""The revision of a store's schema. Alembic is slow to import, so it is loaded only to upgrade an older store."""

from contextlib import closing
from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, inspect, select
lazy from alembic import command
lazy from alembic.config import Config

from tidegate.scheduler.store.database import Database
from tidegate.scheduler.store.tables import counters, metadata
from tidegate.signals.errors import InputError

_LATEST_REVISION = 16
REVISIONS = tuple(f"{number:04}" for number in range(1, _LATEST_REVISION + 1))

version_table = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def get_revision(database: Database) -> str | None:
    """Return the schema revision, or None if the database has no tables. An unknown one raises `InputError`."""
    with database.open_transaction() as connection:
        return _read_revision(database, connection)


def upgrade_schema(database: Database) -> None:
    """Run `create_or_upgrade` in a transaction of its own."""
    with database.open_transaction(writing=True) as connection:
        create_or_upgrade(database, connection)


def create_or_upgrade(database: Database, connection: Connection) -> None:
    """Create the tables or apply the missing migrations, in the write transaction of `connection`."""
    database.lock_schema(connection)
    revision = _read_revision(database, connection)
    if revision is None:
        metadata.create_all(connection, checkfirst=False)
        connection.execute(counters.insert().values(id=1, number=0, stamp=0, place=""))
        version_table.create(connection)
        connection.execute(version_table.insert().values(version_num=REVISIONS[-1]))
    elif revision != REVISIONS[-1]:
        _reject_if_scheduler_is_running(database)
        run_migrations(connection)


def run_migrations(connection: Connection) -> None:
    """Apply the missing Alembic migrations on `connection`."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, "head")


def _reject_if_scheduler_is_running(database: Database) -> None:
    """A scheduler on an old revision is from an older release, and would go on writing that release's format."""
    with closing(database.create_leadership()) as leadership:
        if leadership.has_leader() or leadership.is_service_running():
            raise InputError(
                f"the database {database.name} needs an upgrade, but a scheduler of an older release of Tidegate is "
                "using it. It has not been modified. Stop that scheduler and its standbys first; running steps "
                "continue, and are adopted"
            )


def _read_revision(database: Database, connection: Connection) -> str | None:
    if not inspect(connection).has_table(version_table.name):
        return None
    revision: str | None = connection.scalar(select(version_table))
    if revision not in REVISIONS:
        raise InputError(
            f"the database {database.name} has format {revision}, from a newer release of Tidegate or from another "
            f"program; this release reads up to {REVISIONS[-1]}. It has not been modified. Upgrade Tidegate to use it"
        )
    return revision
