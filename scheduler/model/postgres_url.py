"""Parses a PostgreSQL URL. No message quotes it, since any part of a mistyped URL may be part of the password."""

import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tidegate.signals.errors import InputError

# These detect an unreachable server in seconds instead of TCP's 15 minutes. The URL can override each.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "tcp_user_timeout": 10_000,
    "fallback_application_name": "tidegate",
}
_AT_ONLY_BEFORE_HOST = re.compile(r"([^@/?]*@)?[^@]*")
_PORTS = re.compile(r"[0-9,]*")


def parse_connection_parameters(url: str) -> dict[str, Any]:
    """Return libpq's parameters for `url`, with defaults. Several hosts, a socket directory and all options work."""
    address = url.partition("://")[2]
    try:
        parameters = conninfo_to_dict(f"postgresql://{address}")
    except psycopg.ProgrammingError, UnicodeError:
        parameters = None
    if (
        parameters is None
        or not _AT_ONLY_BEFORE_HOST.fullmatch(address)
        or not _PORTS.fullmatch(str(parameters.get("port", "")))
    ):
        raise InputError(
            "the database URL cannot be read; write it as postgresql://user:password@host:5432/name, with only "
            "libpq's options after a ?, and with any of @ / ? & % in a password percent-encoded (@ is %40)"
        )
    hosts = parameters.get("host") or parameters.get("hostaddr") or os.environ.get("PGHOST", "")
    if "," in str(hosts):  # by default, libpq uses the first host that responds, even a replica
        parameters.setdefault("target_session_attrs", "read-write")
    return {**_DEFAULTS, **parameters, "client_encoding": "UTF8"}


def format_redacted_url(parameters: dict[str, Any]) -> str:
    """Return a URL for `parameters`, without the password and the options."""
    user = f"{parameters['user']}@" if "user" in parameters else ""
    port = f":{parameters['port']}" if "port" in parameters else ""
    return f"postgresql://{user}{parameters.get('host', '')}{port}/{parameters.get('dbname', '')}"
