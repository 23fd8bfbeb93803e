"""TLS, several servers, and broker settings that can never work."""

import subprocess

import pytest

from tests.executors.celery.cluster import DAY, build_daily_job
from tests.servers import RedisServer, find_free_port


class ConfiguredRedisServer(RedisServer):
    def __init__(self, *options):
        super().__init__()
        self._extra_options = [str(option) for option in options]

    def _build_command(self):
        return [*super()._build_command(), *self._extra_options]


@pytest.fixture(scope="module")
def tls_server(redis_server):
    """Its certificate is self-signed, for the name localhost."""
    port = find_free_port()
    files = ["--tls-cert-file", "certificate.pem", "--tls-key-file", "key.pem"]
    server = ConfiguredRedisServer("--tls-port", port, "--tls-auth-clients", "no", *files)
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    arguments = [*command.split(), "-keyout", "key.pem", "-out", "certificate.pem"]
    subprocess.run(arguments, cwd=server.directory, check=True, capture_output=True)
    (server.directory / "key.pem").chmod(0o644)
    server.format_url = lambda host, query: (
        f"rediss://:{server.password}@{host}:{port}/0{query.format(server.directory / 'certificate.pem')}"
    )
    with server:
        yield server


def run_on_worker(project, broker_url):
    project.write({"job": build_daily_job("true")}, broker=broker_url)
    project.spawn_command("worker")
    project.run("run", "job", DAY)


@pytest.mark.parametrize(
    ("host", "query", "message"),
    [
        ("localhost", "", "self-signed certificate"),
        ("127.0.0.1", "?ssl_ca_certs={}", "not valid for '127.0.0.1'. Use a host name"),
        ("localhost", "?ssl_ca_certs={}.missing", "does not exist"),
    ],
)
def test_unverified_certificate_is_refused(project, tls_server, host, query, message):
    project.write({"job": build_daily_job("true")}, broker=tls_server.format_url(host, query))
    for arguments in (["worker"], ["serve", "--no-web"], ["run", "job", DAY]):
        output = project.run(*arguments, code=2).output
        assert message in output
        assert tls_server.password not in output
    assert project.get_states("job") == {}


@pytest.mark.parametrize(("host", "query"), [("localhost", "?ssl_ca_certs={}"), ("127.0.0.1", "?ssl_cert_reqs=none")])
def test_trusted_certificate_or_opt_out_works(project, tls_server, host, query):
    run_on_worker(project, tls_server.format_url(host, query))


def test_primary_is_found_behind_a_replica(project, redis_server, redis_url):
    options = ["--replicaof", "127.0.0.1", redis_server.port, "--masterauth", redis_server.password]
    with ConfiguredRedisServer(*options) as replica:
        run_on_worker(project, f"{replica.url};{redis_url}")


@pytest.mark.parametrize("database", [0, 1])
def test_redis_cluster_is_refused(project, redis_server, database):
    with ConfiguredRedisServer("--cluster-enabled", "yes", "--cluster-port", find_free_port()) as server:
        project.write({"job": build_daily_job("true")}, broker=f"{server.url[:-1]}{database}")
        for arguments in (["worker"], ["serve", "--no-web"]):
            assert "is a Redis Cluster" in project.run(*arguments, code=2).output


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:s3cret@host.invalid/0?socket_timout=5", "unknown option"),
        ("redis://:s3cret@host.invalid/jobs", "must be a database number"),
        ("redis://:s3cret@host.invalid/0?ssl_cert_reqs=required", "rediss://"),
        ("rediss://:s3cret@host.invalid/0?ssl_cert_reqs=yes", "needs required or none"),
        ("redis://:s3cret@one.invalid,two.invalid/0", "several servers"),
        ("redis://:x;s3cret@host.invalid/0", "percent-encoded"),
        ("amqps://:s3cret@host.invalid", "must be Redis"),
    ],
)
def test_check_refuses_a_bad_url(project, url, message):
    output = project.write({"job": build_daily_job("true")}, broker=url).run("check", code=2).output
    assert message in output
    assert "s3cret" not in output
