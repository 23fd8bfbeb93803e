"""A private network with no route out: the servers in one namespace, and each service in a namespace of its own.

A network namespace belongs to a thread, and is inherited by the threads and processes that it starts. So nothing here
changes the machine's own interfaces or firewall, and the kernel removes each namespace with its last user.
"""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

SERVER_ADDRESS = "192.0.2.1"
_THREAD_NAMESPACE = "/proc/thread-self/ns/net"
# Packets are dropped on arrival and without a reply, as in a real partition: the sender sees only timeouts.
_RULESET = """
table ip partition {
    set blocked { type ipv4_addr . inet_service; }
    counter dropped {}
    chain input {
        type filter hook input priority 0;
        ip saddr . tcp dport @blocked counter name dropped drop
        ip saddr . tcp sport @blocked counter name dropped drop
    }
}
"""


def get_unavailable_reason():
    """Return why this machine cannot run a `Network`, or None if it can."""
    if not all(map(shutil.which, ("ip", "nft", "unshare"))):
        return "network partitions need ip, nft and unshare: apt-get install iproute2 nftables util-linux"
    script = "ip link add name probe type veth peer name peer && nft -f -"
    probe = subprocess.run(["unshare", "--net", "sh", "-c", script], input=_RULESET, capture_output=True, text=True)
    if probe.returncode:
        return f"network partitions need root, network namespaces, veth and nftables: {probe.stderr.strip()}"
    return None


@dataclass(frozen=True)
class Host:
    address: str
    namespace_descriptor: int

    @contextmanager
    def enter_namespace(self):
        with _restore_namespace():
            os.setns(self.namespace_descriptor, os.CLONE_NEWNET)
            yield


class Network:
    """While it is open, the calling thread is in the servers' namespace."""

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(_restore_namespace())
            self._stack, self._hosts = stack, []
            self._server_host = self._create_namespace(SERVER_ADDRESS)
            _run_ip(f"address add {SERVER_ADDRESS} dev lo")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def add_host(self):
        """Return a new namespace, whose only route is to `SERVER_ADDRESS`."""
        index = len(self._hosts) + 2
        address, server_namespace = f"192.0.2.{index}", self._server_host.namespace_descriptor
        with _restore_namespace():
            host = self._create_namespace(address)
            _run_ip(
                f"link add name uplink type veth peer name host{index} netns /proc/{os.getpid()}/fd/{server_namespace}",
                f"address add {address} peer {SERVER_ADDRESS} dev uplink",
                "link set dev uplink up",
            )
        _run_ip(f"link set dev host{index} up", f"route add {address} dev host{index} src {SERVER_ADDRESS}")
        self._hosts.append(host)
        return host

    def block_traffic(self, host, ports, *, requests=True):
        """Drop the replies from the servers' `ports` to `host`, and with `requests` also what it sends to them."""
        elements = ", ".join(f"{SERVER_ADDRESS} . {port}" for port in ports)
        _run_nft(host, f"add element ip partition blocked {{ {elements} }}")
        if requests:
            elements = ", ".join(f"{host.address} . {port}" for port in ports)
            _run_nft(self._server_host, f"add element ip partition blocked {{ {elements} }}")

    def unblock_traffic(self, host, ports):
        for receiver, source in ((host, SERVER_ADDRESS), (self._server_host, host.address)):
            elements = ", ".join(f"{source} . {port}" for port in ports)
            _run_nft(receiver, *(f"{verb} element ip partition blocked {{ {elements} }}" for verb in ("add", "delete")))

    def count_dropped_packets(self):
        listings = (_run_nft(host, "list counter ip partition dropped") for host in (self._server_host, *self._hosts))
        return sum(json.loads(listing)["nftables"][-1]["counter"]["packets"] for listing in listings)

    def _create_namespace(self, address):
        """Move the calling thread to a new namespace."""
        os.unshare(os.CLONE_NEWNET)
        host = Host(address, os.open(_THREAD_NAMESPACE, os.O_RDONLY))
        self._stack.callback(os.close, host.namespace_descriptor)
        _run_ip("link set dev lo up")
        subprocess.run(["nft", "-f", "-"], input=_RULESET, text=True, check=True)
        return host


@contextmanager
def _restore_namespace():
    with open(_THREAD_NAMESPACE, "rb") as original:
        try:
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)


def _run_ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _run_nft(host, *commands):
    with host.enter_namespace():
        return subprocess.check_output(["nft", "--json", "; ".join(commands)])
