"""The replacement for a command server that has exited. Its standard input and output are its sockets."""

import json
import os
import socket
from pathlib import Path

from tidegate.scheduler.cli.main import cli
from tidegate.scheduler.cli.remote.command_server import serve_connections
from tidegate.scheduler.cli.remote.request_handler import ServerSettings
from tidegate.scheduler.project.project import Project

if __name__ == "__main__":
    control_socket, listener = (socket.socket(fileno=os.dup(descriptor)) for descriptor in (0, 1))
    (jobs_file, settings), _ = json.JSONDecoder().raw_decode(control_socket.recv(1 << 16).decode())
    serve_connections(listener, control_socket, cli, Project(Path(jobs_file)), ServerSettings(*settings))
