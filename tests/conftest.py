import os

import pytest

from tests.project_fixture import ProjectFixture
from tests.remote_transport import RemoteTransport
from tests.servers import PostgresServer, RedisServer, ServerMissing

FAIL_ON_SKIP = os.environ.get("CI") == "true" or os.environ.get("FAIL_ON_SKIP") == "1"


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="run the tests that use `project` on PostgreSQL")
    parser.addoption("--remote", action="store_true", help="send the commands of `project.run` through a service")


def pytest_configure(config):
    config.addinivalue_line("markers", "both_stores: run once on SQLite and once on PostgreSQL")
    config.addinivalue_line("markers", "both_transports: run `project.run` once locally and once through a service")
    config.addinivalue_line("markers", "local_only: never send `project.run` through a service")
    config.addinivalue_line("markers", "sqlite_only: start on SQLite, whatever `both_stores` and --postgres say")


def pytest_generate_tests(metafunc):
    if "transport" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("local_only"):
        if metafunc.config.getoption("--remote"):
            metafunc.parametrize("transport", ["remote"], indirect=True)
        elif metafunc.definition.get_closest_marker("both_transports"):
            metafunc.parametrize("transport", ["local", "remote"], indirect=True)
    if "store" not in metafunc.fixturenames or metafunc.definition.get_closest_marker("sqlite_only"):
        return
    if metafunc.config.getoption("--postgres"):
        metafunc.parametrize("store", ["postgres"], indirect=True)
    elif metafunc.definition.get_closest_marker("both_stores"):
        metafunc.parametrize("store", ["sqlite", "postgres"], indirect=True)


def _fail_if_skipped(report):
    if FAIL_ON_SKIP and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped in CI. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TIDEGATE_")]:
        monkeypatch.delenv(name)


def _run_server(server_class, **settings):
    try:
        server = server_class(**settings)
    except ServerMissing as error:
        pytest.skip(str(error))
    with server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    # No test simulates a power failure. Asynchronous commits show whether Tidegate enables synchronous ones itself.
    yield from _run_server(PostgresServer, fsync="off", synchronous_commit="off")


@pytest.fixture(scope="session")
def redis_server():
    yield from _run_server(RedisServer)


@pytest.fixture
def postgres_url(postgres_server):
    """Yield the URL of a new database. A test may leave the server stopped."""
    url = postgres_server.start().create_database()
    yield url
    postgres_server.start().drop_database(url)


@pytest.fixture
def redis_url(redis_server):
    redis_server.start().clear()
    return redis_server.url


@pytest.fixture
def store(request, monkeypatch, clean_environment):
    """Return the kind of store that `project` uses: "sqlite" or "postgres"."""
    kind = getattr(request, "param", "sqlite")
    if kind == "postgres":
        monkeypatch.setenv("TIDEGATE_DATABASE", request.getfixturevalue("postgres_url"))
    return kind


@pytest.fixture(scope="session")
def remote_transport(tmp_path_factory):
    with RemoteTransport(tmp_path_factory.mktemp("remote-transport")) as running_transport:
        yield running_transport


@pytest.fixture
def transport(request, clean_environment):
    """Return the `RemoteTransport` that `project.run` uses, or None."""
    return request.getfixturevalue("remote_transport") if getattr(request, "param", None) == "remote" else None


@pytest.fixture
def project(tmp_path, transport, store):
    project_fixture = ProjectFixture(tmp_path.resolve(), transport)
    yield project_fixture
    project_fixture.close()
