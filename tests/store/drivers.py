"""Direct access to a store's tables."""

from sqlalchemy import Boolean, Double, LargeBinary, Text

from tidegate.scheduler.store import StoreLocator
from tidegate.scheduler.store.tables import metadata

EDGE_CASE_VALUES = {Text: "tab\t line\n \\N \\. é", LargeBinary: bytes(range(256)), Double: 0.1 + 0.2, Boolean: True}


def open_driver(url, directory, create=True):
    """Return the database driver of the project in `directory`."""
    return StoreLocator(url, directory, directory / ".tidegate").open_store(create).driver


def read_all_rows(database):
    """Return the set of rows in each table, by table name."""
    with database.open_transaction() as connection:
        return {name: set(connection.execute(table.select())) for name, table in metadata.tables.items()}


def fill_every_column(database):
    """Insert a row in each empty table and replace each NULL, so that a copy that omits a column differs."""
    with database.open_transaction(writing=True) as connection:
        for table in metadata.sorted_tables:
            values = {column: EDGE_CASE_VALUES.get(type(column.type), 1) for column in table.c}
            if connection.execute(table.select()).first() is None:
                connection.execute(table.insert().values(values))
            for column in table.c:
                connection.execute(table.update().where(column.is_(None)).values({column: values[column]}))
