"""Sends the commands of a test through the real client, web process and request handler, with no scheduler.

The handler is forked from the test for each command, so it has the test's frozen clock and patches.
"""

import os
import secrets
import signal
import socket
import time
import warnings
from contextlib import contextmanager

from tests.project_fixture import ProjectFixture
from tidegate.scheduler.cli.main import cli
from tidegate.scheduler.cli.remote.command_server import CommandServer, fork_process
from tidegate.scheduler.cli.remote.request_handler import ServerSettings, handle_connection
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.remote.local_endpoint import Endpoint
from tidegate.scheduler.remote.permissions import LOCAL_OPERATIONS
from tidegate.scheduler.web.process_supervisor import WebProcessSupervisor
from tidegate.scheduler.web.proxy_settings import ProxySettings
from tidegate.scheduler.web.tokens import Tokens

TOKEN = "transport-token"
# They import the modules here, once, that each forked handler would otherwise import.
_WARM_UP_COMMANDS = ("rerun job 20260301", "status --grid", "why job 20260302", "logs job 20260301", "simulate")


class RemoteTransport:
    def __init__(self, directory):
        project = ProjectFixture(directory).write({"job": {"period": "day", "run": "true"}})
        for line in _WARM_UP_COMMANDS:
            project.run(*line.split())
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._command_server = CommandServer(cli, Project(project.path))  # it only starts the web process
        self._settings = ServerSettings("unused", "web-key", "")
        endpoint = Endpoint(f"\0tidegate-test-{secrets.token_hex()}", self._settings.web_key)
        self._listener = socket.create_server(endpoint.address, family=socket.AF_UNIX)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = probe.getsockname()
        self._url = f"http://127.0.0.1:{address[1]}"
        self._supervisor = WebProcessSupervisor(
            address, (), Tokens(TOKEN, "unused"), ProxySettings(), self._command_server.web_endpoint, time.monotonic
        )
        self._supervisor._settings["command_endpoint"] = endpoint

    def __enter__(self):
        self._supervisor.__enter__()
        return self

    def __exit__(self, *exception):
        self._supervisor.__exit__()
        self._command_server.__exit__()
        self._listener.close()

    @contextmanager
    def serve_command(self, jobs_file, arguments):
        """Yield the variables that send `arguments` to a service, or None for a command that must be local."""
        if not jobs_file.exists() or "TIDEGATE_CONFIG" in os.environ or LOCAL_OPERATIONS & set(arguments[:1]):
            yield None
            return

        def handle_command():
            handle_connection(self._listener.accept()[0], cli, Project(jobs_file), self._settings)

        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = fork_process(handle_command)
        try:
            yield {"TIDEGATE_URL": self._url, "TIDEGATE_TOKEN": TOKEN}
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
