import pytest

from tests.project_fixture import BLOCKING_STEP, ProjectFixture
from tests.web.web_server import WebServer
from tidegate.scheduler.model.users import ROLES

JOBS = {
    "hourly": {"period": "hour", "run": r"printf 'caf\303\251 \377\n'", "params": {"limit": "1"}},
    "daily": {"period": "day", "depends_on": ["hourly"], "run": "true"},
    "broken": {"period": "day", "run": "echo oops; false"},
    "slow": {"period": "day", "run": "sleep 1"},  # long enough for a progress bar
    "blocking": {"period": "day", "run": f"echo first; {BLOCKING_STEP}; echo last"},
}


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    """Yield a real service with some history. Its `tokens` has a user's token for each role."""
    project = ProjectFixture(tmp_path_factory.mktemp("service").resolve()).write(JOBS)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("TIDEGATE_DATABASE", "TIDEGATE_URL", "TIDEGATE_CONFIG"):
            patch.delenv(name, raising=False)
        server = WebServer(project)
        server.tokens = {
            role: project.run_json("user", "add", f"the-{role}", "--role", role)["token"] for role in ROLES
        }
        project.run("run", "hourly", "2026030107")
        project.run("run", "broken", "20260301", code=1)
    yield server
    project.close()


@pytest.fixture
def client(tmp_path, service, monkeypatch, clean_environment):
    """Yield an empty directory whose commands go to `service`, as an admin."""
    monkeypatch.setenv("TIDEGATE_URL", service.url)
    monkeypatch.setenv("TIDEGATE_TOKEN", service.tokens["admin"])
    directory = ProjectFixture(tmp_path.resolve())
    yield directory
    directory.close()
