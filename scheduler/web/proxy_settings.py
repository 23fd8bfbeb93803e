"""The options of `serve` that describe the proxy in front of the web server. This module imports no web framework."""

import re
from ipaddress import ip_address, ip_network

from msgspec import Struct

from tidegate.scheduler.model.public_url import PublicUrl
from tidegate.scheduler.model.users import Role
from tidegate.signals.errors import InputError

_HEADER_NAME_PATTERN = re.compile(r"[A-Za-z0-9_-]+")


class ProxySettings(Struct, frozen=True):
    """Invalid values raise `InputError`."""

    public_url: PublicUrl | None = None
    user_header: str | None = None
    trusted_proxies: tuple[str, ...] = ()  # IP addresses or networks
    default_role: Role | None = None  # of a name in `user_header` that is not a user; None refuses it

    def __post_init__(self) -> None:
        if (self.user_header is None) == bool(self.trusted_proxies):
            raise InputError(
                "give --user-header and --trusted-proxy together: the header counts only from that address"
            )
        if self.default_role and not self.user_header:
            raise InputError("--default-role applies to single sign-on; add --user-header and --trusted-proxy")
        if self.user_header is not None and not _HEADER_NAME_PATTERN.fullmatch(self.user_header):
            raise InputError(f"--user-header must be a header name, such as X-Remote-User, not {self.user_header!r}")
        for address in self.trusted_proxies:
            _validate_proxy_address(address)

    @property
    def prefix(self) -> str:
        return self.public_url.prefix if self.public_url else ""

    def is_trusted_peer(self, address: str) -> bool:
        """Return whether a connection from the IP address `address` comes from a trusted proxy."""
        return any(ip_address(address) in ip_network(network) for network in self.trusted_proxies)


def _validate_proxy_address(address: str) -> None:
    try:
        network = ip_network(address)
    except ValueError:
        raise InputError(
            f"--trusted-proxy must be an IP address or a network, such as 127.0.0.1 or 10.0.4.0/24, not {address!r}"
        ) from None
    if network.network_address.is_unspecified:
        raise InputError(f"--trusted-proxy {address} does not identify a proxy; give the proxy's own address")
