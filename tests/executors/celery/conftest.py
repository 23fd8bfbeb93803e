from contextlib import closing

import pytest

from tests.executors.celery.cluster import Cluster
from tests.project_fixture import ProjectFixture


@pytest.fixture
def cluster(project, redis_url, monkeypatch):
    monkeypatch.setenv("TIDEGATE_BROKER", redis_url)
    return Cluster(project, redis_url)


@pytest.fixture
def on_postgres(postgres_url, monkeypatch, project):
    monkeypatch.setenv("TIDEGATE_DATABASE", postgres_url)


@pytest.fixture
def other_machine(tmp_path_factory):
    """Yield a second project, which shares no files with `project`."""
    with closing(ProjectFixture(tmp_path_factory.mktemp("other").resolve())) as other_project:
        yield other_project
