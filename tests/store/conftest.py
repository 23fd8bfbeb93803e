from contextlib import ExitStack, closing

import pytest

from tests.store.drivers import open_driver


@pytest.fixture
def resources():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def open_database(request, store, tmp_path):
    """Each call returns a new driver for the same store, as another process would."""
    url = request.getfixturevalue("postgres_url") if store == "postgres" else None
    with ExitStack() as stack:
        yield lambda create=True: stack.enter_context(closing(open_driver(url, tmp_path, create)))
