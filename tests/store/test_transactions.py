import pytest
from sqlalchemy import select

from tidegate.scheduler.store import StoreError
from tidegate.scheduler.store.tables import counters, definitions

pytestmark = pytest.mark.both_stores

SELECT_COUNTER = select(counters.c.number)


def test_a_reader_sees_one_snapshot(open_database):
    database = open_database()
    with database.open_transaction() as reader:
        assert reader.scalar(SELECT_COUNTER) == 0
        with database.open_transaction(writing=True) as writer:
            writer.execute(counters.update().values(number=7))
        assert reader.scalar(SELECT_COUNTER) == 0
    with database.open_transaction() as reader:
        assert reader.scalar(SELECT_COUNTER) == 7


def test_a_failed_transaction_rolls_back(open_database):
    database = open_database()
    with (
        pytest.raises(StoreError, match="cannot use the database"),
        database.open_transaction(writing=True) as connection,
    ):
        connection.execute(counters.update().values(number=7))
        connection.execute(counters.update().values(place=None))
    with database.open_transaction() as connection:
        assert connection.scalar(SELECT_COUNTER) == 0


def test_text_is_stored_verbatim(open_database):
    body = "100% '); DROP TABLE jobs; -- %s \\ \U0001f30a"
    with open_database().open_transaction(writing=True) as connection:
        connection.execute(definitions.insert().values(digest="d", body=body))
        assert connection.scalar(select(definitions.c.body)) == body
