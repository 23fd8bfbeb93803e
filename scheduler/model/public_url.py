"""The URL at which users reach the web page through a proxy."""

import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from tidegate.signals.errors import InputError

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST_PATTERN = re.compile(r"[a-z0-9_.:-]+")
_PREFIX_PATTERN = re.compile(r"(/(?!\.\.?(/|$))[A-Za-z0-9._~-]+)*")


class PublicUrl(NamedTuple):
    scheme: str
    host: str  # without a port or brackets
    authority: str  # as a browser sends it in `Host`
    prefix: str  # empty, or a path with no trailing slash

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def build_absolute_url(self, path: str) -> str:
        """Return the URL of the page whose route is `path`, which starts with a slash."""
        return self.origin + self.prefix + path


def parse_public_url(text: str) -> PublicUrl:
    """Return `text` in normal form, or raise `InputError`."""
    with suppress(ValueError):
        parts = urlsplit(text.strip())
        host, prefix = (parts.hostname or "").encode("idna").decode(), parts.path.rstrip("/")
        has_extra_parts = parts.query or parts.fragment or "@" in parts.netloc
        is_well_formed = _HOST_PATTERN.fullmatch(host) and _PREFIX_PATTERN.fullmatch(prefix)
        if parts.scheme in _DEFAULT_PORTS and is_well_formed and not has_extra_parts:
            port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
            return PublicUrl(parts.scheme, host, (f"[{host}]" if ":" in host else host) + port, prefix)
    raise InputError(
        "--public-url must look like https://jobs.example.com/tidegate: http or https, a host, and an optional "
        "port and path. The path may have letters, digits and `._~-`"
    )
