"""Parses a broker URL without Celery. No message quotes the URL, since it may contain a password."""

import re
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from tidegate.signals.errors import InputError

_ANY_TEXT = ".+", "a value"
_DATABASE_NUMBER = "[0-9]+", "a database number"
_TCP_OPTIONS = {"credential_provider": _ANY_TEXT}
_TLS_OPTIONS = {
    "ssl_cert_reqs": ("required|optional|none|CERT_(REQUIRED|OPTIONAL|NONE)", "required or none"),
    "ssl_check_hostname": ("(?i:true|false)", "true or false"),
    **dict.fromkeys(("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile", "ssl_password"), _ANY_TEXT),
}
# For each scheme, the pattern of each option's value, and its description.
_OPTIONS_BY_SCHEME = {
    "redis": _TCP_OPTIONS,
    "rediss": _TLS_OPTIONS | _TCP_OPTIONS,
    "redis+socket": {"virtual_host": _DATABASE_NUMBER, "db": _DATABASE_NUMBER},
}


def redact_broker_url(url: str) -> str:
    """Return `url` without credentials and options. Raise InputError if it is invalid."""
    return ";".join(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}" for parts in _parse_servers(url))


def get_server_urls(url: str) -> list[str]:
    """Return one URL for each server in `url`. TLS is verified unless `url` opts out, which is not Kombu's default."""
    server_urls = []
    for server in _parse_servers(url):
        defaults = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"} if server.scheme == "rediss" else {}
        query = urlencode(defaults | dict(parse_qsl(server.query)))
        server_urls.append(f"{server.scheme}://{server.netloc}{server.path}?{query}".removesuffix("?"))
    return server_urls


def _parse_servers(url: str) -> list[SplitResult]:
    return [_parse_server(server_url) for server_url in re.split(r";(?=[\w+]+://)", url)]


def _parse_server(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        # In these cases part of the password would be parsed as another component, and shown in errors.
        _ = parts.port
        if "@" in parts.path + parts.query or "#" in url or ";" in url or "," in (parts.hostname or ""):
            raise ValueError
    except ValueError:
        raise InputError(
            "the broker's URL cannot be read; write it as redis://:password@host:6379/0, with any of / ? # @ ; [ ] "
            "in the password percent-encoded, and with a ; between the full URLs of several servers"
        ) from None
    if parts.scheme not in _OPTIONS_BY_SCHEME:
        raise InputError(f"the broker must be Redis, as in redis://host:6379/0, not {parts.scheme}")
    if parts.scheme != "redis+socket" and not re.fullmatch("/?[0-9]*", parts.path):
        raise InputError("the path in the broker's URL must be a database number, as in redis://host:6379/0")
    _check_options(parts)
    return parts


def _check_options(parts: SplitResult) -> None:
    options = _OPTIONS_BY_SCHEME[parts.scheme]
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        if name in options:
            pattern, description = options[name]
            if not re.fullmatch(pattern, value):
                raise InputError(f"the broker option {name} needs {description}")
        elif name in _TLS_OPTIONS:
            raise InputError(f"the broker option {name} needs TLS; start the URL with rediss://")
        else:
            raise InputError(f"the broker's URL has an unknown option; {parts.scheme}:// takes {', '.join(options)}")
