import threading
from contextlib import closing

import pytest
from sqlalchemy import select

from tidegate.scheduler.model.changes import ChangeSet
from tidegate.scheduler.model.records import SchedulerMetadata
from tidegate.scheduler.store import StoreError
from tidegate.scheduler.store.tables import counters
from tidegate.scheduler.store.writer import Writer

pytestmark = pytest.mark.both_stores


@pytest.fixture
def leaderships(open_database):
    with closing(open_database().create_leadership()) as first, closing(open_database().create_leadership()) as second:
        yield first, second


def discard_wakeup():
    pass


def test_leadership_is_exclusive_and_a_release_is_immediate(leaderships):
    first, second = leaderships
    for leader, standby in [(first, second), (second, first)] * 3:
        assert not standby.has_leader()
        assert leader.acquire(discard_wakeup)
        leader.confirm_held()
        assert standby.has_leader()
        assert not standby.acquire(discard_wakeup)
        leader.release()


def test_any_process_can_wake_the_leader(leaderships):
    leader, other = leaderships
    other.wake_leader()  # there is none yet
    wakeups = threading.Semaphore(0)
    assert leader.acquire(wakeups.release)
    for _ in range(3):
        other.wake_leader()
        assert wakeups.acquire(timeout=30)


def test_a_service_is_running_until_the_last_one_closes(leaderships, open_database):
    with closing(open_database().create_leadership()) as observer:
        assert not observer.is_service_running()
        for service in leaderships:
            service.register_service()
        assert not observer.has_leader()
        for service in leaderships:
            assert observer.is_service_running()
            service.close()
        assert not observer.is_service_running()


def test_a_locked_database_fails_a_commit_that_can_be_retried(leaderships, open_database):
    leader, database, changes = leaderships[0], open_database(), ChangeSet()
    changes.metadata = SchedulerMetadata(number=2)
    assert leader.acquire(discard_wakeup)
    with database.engine.connect() as connection:
        writer = Writer(database, connection, leader)
        with database.open_transaction(writing=True) as other:
            other.execute(counters.update().values(number=1))
            with pytest.raises(StoreError, match="lock"):
                writer.commit(changes)
        writer.commit(changes)
        assert connection.scalar(select(counters.c.number)) == 2
