import pytest

from tests.engine.job_factories import build_definitions
from tests.engine.model_harness import ModelHarness, open_store
from tidegate.scheduler.model.definitions import NotificationTarget, Settings
from tidegate.scheduler.store.sqlite.database import SqliteDatabase


@pytest.fixture
def database(tmp_path):
    return SqliteDatabase(tmp_path / "test.db", create=True)


@pytest.fixture
def create_harness(database):
    """Return a factory of a `ModelHarness` with the given jobs and settings, for explicit event lists."""
    with open_store(database) as store:

        def build_harness(*jobs, slots=2, **settings):
            by_name = {job.name: job for job in jobs}
            return ModelHarness(
                store,
                definitions=build_definitions(
                    by_name, Settings(slots, notify=(NotificationTarget("page"),), **settings)
                ),
            )

        yield build_harness
