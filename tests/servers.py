"""Real servers from Debian's packages, each on a free loopback port and in a temporary directory.

with PostgresServer() as server:
    url = server.create_database()
"""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import redis

from tests.polling import wait_until

LOOPBACK = "127.0.0.1"


class ServerMissing(Exception):
    """A server is not installed. The message names the package."""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """A server process. `stop` keeps the port and directory for another `start`, and `close` removes the directory."""

    def __init__(self, host=LOOPBACK):
        self.host, self.port = host, find_free_port()
        self.password = secrets.token_hex(12)
        self.directory = Path(tempfile.mkdtemp(prefix=f"tidegate-{type(self).__name__.lower()}-"))
        self.log = self.directory / "server.log"
        self.process = None
        self.process_options = {"cwd": self.directory, "stdin": subprocess.DEVNULL, "start_new_session": True}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self.process_options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()

    def start(self):
        """Start the server, and return `self` once it accepts connections."""
        if self.process is None:
            command = self._build_command()
            with self.log.open("a") as log:
                self.process = subprocess.Popen(command, stdout=log, stderr=log, **self.process_options)
            wait_until(lambda: self.process.poll() is not None or self._is_ready(), timeout=60)
            assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self, crash=False):
        if self.process is not None:
            self.process.send_signal(self._CRASH_SIGNAL if crash else signal.SIGINT)
            self.process.wait()
            self.process = None

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.directory)


class PostgresServer(Server):
    """A PostgreSQL server. `settings` are its configuration parameters, and by default it is fully durable."""

    _CRASH_SIGNAL = signal.SIGQUIT  # no checkpoint, so the next start recovers from the log

    def __init__(self, host=LOOPBACK, **settings):
        installed = list(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not installed:
            raise ServerMissing("PostgreSQL is not installed: apt-get install postgresql")
        super().__init__(host)
        self.programs = max(installed, key=lambda path: float(path.parts[-3])).parent
        self.url = self.build_url("postgres")
        self._settings = {"listen_addresses": host, "port": self.port, "unix_socket_directories": "", **settings}
        self._database_numbers = itertools.count(1)

    def build_url(self, database):
        return f"postgresql://tidegate:{self.password}@{self.host}:{self.port}/{database}"

    def create_database(self, options=""):
        """Create an empty database and return its URL."""
        name = f"project_{next(self._database_numbers)}"
        self._execute_sql(f"CREATE DATABASE {name} {options}")
        return self.build_url(name)

    def drop_database(self, url):
        self._execute_sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute_sql(self, sql):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(sql)

    def _build_command(self):
        data = self.directory / "data"
        if not data.exists():
            flags = ["--no-sync", "--locale=C", "--encoding=UTF8", "--auth=scram-sha-256", "--username=tidegate"]
            password = self.directory / "password"
            password.write_text(self.password)
            password.chmod(0o644)
            completed = subprocess.run(
                [self.programs / "initdb", *flags, f"--pwfile={password}", data],
                capture_output=True,
                **self.process_options,
            )
            assert completed.returncode == 0, completed.stderr.decode()
            (data / "pg_hba.conf").write_text(
                "host all all all scram-sha-256\nhost replication all all scram-sha-256\n"
            )
        return [self.programs / "postgres", "-D", data, *(f"--{key}={value}" for key, value in self._settings.items())]

    def _is_ready(self):
        try:
            self._execute_sql("SELECT")
        except psycopg.OperationalError:
            return False
        return True


class RedisServer(Server):
    """A Redis server without persistence, so it restarts empty."""

    _CRASH_SIGNAL = signal.SIGKILL

    def __init__(self, host=LOOPBACK):
        self._program = shutil.which("redis-server")
        if self._program is None:
            raise ServerMissing("Redis is not installed: apt-get install redis-server")
        super().__init__(host)
        self.url = f"redis://:{self.password}@{host}:{self.port}/0"

    def clear(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def _build_command(self):
        address = ["--bind", self.host, "--port", str(self.port)]
        return [self._program, *address, "--requirepass", self.password, "--save", "", "--appendonly", "no"]

    def _is_ready(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False
