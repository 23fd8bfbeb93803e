import pytest

from tests.executors.local.project import ExecutorProject


@pytest.fixture
def project(tmp_path):
    # Longer than the path of a socket may be.
    project = ExecutorProject(tmp_path / ("données du café " * 8).strip())
    project.open_executor()
    yield project
    project.write_file("go", "")
    project.executor.close()
