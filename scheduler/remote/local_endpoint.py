"""The Unix socket of a service's command server, and the file in the state directory that names it.

The socket is abstract, so the state directory holds no special file and its path may have any length. A client must
run as the service's user, and present the key from that file.
"""

import json
import os
import re
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ENDPOINT_FILE_NAME = "command-server.json"

_CONNECT_TIMEOUT_SECONDS = 1.0
_SETTING_PATTERN = re.compile(rb"^state_directory:\s*[\"']?([^\"'#\n]+)", re.MULTILINE)


class Endpoint(NamedTuple):
    address: str
    key: str

    def connect(self) -> socket.socket:
        """Return a connection. Raise `OSError` if nothing listens, or if a process of another user does."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(_CONNECT_TIMEOUT_SECONDS)
            connection.connect(self.address)
            if not is_same_user(connection):
                raise PermissionError("the command server runs as another user")
        except OSError:
            connection.close()
            raise
        return connection


def is_same_user(connection: socket.socket) -> bool:
    """Return whether the peer of `connection` has this process's effective user ID."""
    _, user_id, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user_id == os.geteuid())


def read_endpoint(state_directory: Path) -> Endpoint | None:
    """Return the endpoint that `state_directory` names, or None if its file is missing, unreadable or corrupt."""
    with suppress(OSError, ValueError, TypeError):
        return Endpoint(*map(str, json.loads((state_directory / ENDPOINT_FILE_NAME).read_bytes())))
    return None


def find_endpoint(jobs_file: Path) -> Endpoint | None:
    """Return the endpoint in the likely state directory of `jobs_file`, or None.

    The file is not parsed. A wrong guess is harmless, since a server refuses any jobs file but its own.
    """
    directories = (jobs_file.parent / os.path.expanduser(name) for name in _guess_directory_names(jobs_file))
    return next(filter(None, map(read_endpoint, directories)), None)


def _guess_directory_names(jobs_file: Path) -> Iterator[str]:
    yield os.environ.get("TIDEGATE_STATE_DIRECTORY") or ".tidegate"
    with suppress(OSError):
        if jobs_file.is_file() and (match := _SETTING_PATTERN.search(jobs_file.read_bytes())):
            yield os.fsdecode(match[1].strip())


def compute_code_signature() -> str:
    """Return text that differs between two installations, and after an upgrade of Tidegate or of a library."""
    package_directory = Path(__file__).parents[2]
    paths = [path for path in sys.path if path.endswith("-packages") and os.path.isdir(path)]
    for directory, subdirectories, names in os.walk(package_directory, followlinks=True):
        subdirectories[:] = set(subdirectories) - {"__pycache__"}
        paths += (f"{directory}/{name}" for name in names if name.endswith(".py"))
    return f"{sys.prefix} {sys.version} {package_directory} {max(os.stat(path).st_mtime_ns for path in paths)}"
