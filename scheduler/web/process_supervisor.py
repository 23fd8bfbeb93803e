"""The web server's supervisor in `serve`: it owns the listening socket, and starts the web process on demand.

That process accepts connections itself until its idle timeout. While it is not running, the supervisor responds to
/healthz, so that a probe costs no memory. This module must not import the web framework.
"""

import json
import logging
import re
import selectors
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

import msgspec

from tidegate.scheduler.model.health_problems import get_problems
from tidegate.scheduler.remote.frames import READ_TIMEOUT_SECONDS, encode_frame
from tidegate.scheduler.remote.local_endpoint import Endpoint
from tidegate.scheduler.web.health import check_health
from tidegate.scheduler.web.proxy_settings import ProxySettings
from tidegate.scheduler.web.tokens import Tokens

log = logging.getLogger("tidegate")

READY_LINE = b"ready\n"  # the web process has read its credentials, and waits for the descriptors
IDLE_EXIT_MARKER = b"\0"

_POLL_INTERVAL_SECONDS = 1.0
_EXIT_TIMEOUT_SECONDS = 2.0


class WebProcessSupervisor:
    def __init__(
        self,
        address: tuple[str, int],
        host_names: Sequence[str],
        tokens: Tokens,
        proxy: ProxySettings,
        command_endpoint: Endpoint,
        alive_at: Callable[[], float],
    ) -> None:
        """`host_names` are the accepted `Host` values, in addition to localhost and IP addresses."""
        self._address = address
        self._tokens = tokens
        self._public_url = proxy.public_url
        self._health_probe = re.compile(rf"(GET|HEAD) ({re.escape(proxy.prefix)})?/healthz[ ?]".encode())
        self._alive_at = alive_at
        self._settings = {
            "names": [address[0], *host_names],
            "tokens": tokens,
            "command_endpoint": command_endpoint,
            "proxy": msgspec.to_builtins(proxy),
        }
        self._closed = threading.Event()
        self._command_endpoint = command_endpoint
        self._channel: socket.socket | None = None

    def __enter__(self) -> Self:
        try:
            listener = self._open_listener()
        except (OSError, UnicodeError) as error:
            listener = None
            # `create_server` appends the address to the error from `bind`, which it keeps as the context.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            log.error(
                "the web page cannot listen on %s port %d: %s; jobs run all the same, and it keeps trying; "
                "choose another with --host and --port",
                *self._address,
                getattr(cause, "strerror", None) or cause,
            )
        self._thread = threading.Thread(target=self._run, args=(listener,), name="web", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        if channel := self._channel:
            with suppress(OSError):  # it is closed if the process has exited
                channel.shutdown(socket.SHUT_WR)
                self._thread.join(_EXIT_TIMEOUT_SECONDS)  # the next `serve` needs the port

    def _open_listener(self) -> socket.socket:
        host = self._address[0]
        listener = socket.create_server(self._address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        # asyncio sets this only on sockets made with an explicit protocol. Connections inherit it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.setblocking(False)
        host = "localhost" if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        # Output that is not a terminal goes to system logs, which have many readers and a long retention.
        seconds, lifetime = (12 * 3600, "12 hours") if sys.stderr.isatty() else (600, "10 minutes")
        link = self._tokens.create_signed_token("admin", "link", seconds)
        port = listener.getsockname()[1]
        log.info(
            "web page: http://%s:%d/sign-in?pass=%s (this link signs you in for the next %s)",
            host,
            port,
            link,
            lifetime,
        )
        if self._public_url:
            log.info("through the proxy: %s", self._public_url.build_absolute_url(f"/sign-in?pass={link}"))
        return listener

    def _run(self, listener: socket.socket | None) -> None:
        while listener is None:  # a standby gets the port when the scheduler that has bound it exits
            if self._closed.wait(_POLL_INTERVAL_SECONDS):
                return
            with suppress(OSError, UnicodeError):
                listener = self._open_listener()
        with listener, selectors.DefaultSelector() as selector:
            selector.register(listener, selectors.EVENT_READ)
            while not self._closed.is_set():
                try:
                    if selector.select(_POLL_INTERVAL_SECONDS):
                        self._accept_connection(listener)
                except BlockingIOError, ConnectionError:
                    pass  # the client has disconnected
                except OSError as error:
                    log.error("the web page failed: %s; it starts again at the next request", error)
                    self._closed.wait(_POLL_INTERVAL_SECONDS)

    def _accept_connection(self, listener: socket.socket) -> None:
        with listener.accept()[0] as connection:
            connection.settimeout(_POLL_INTERVAL_SECONDS)
            with suppress(TimeoutError):  # browsers connect before they have a request to send
                request_head = connection.recv(65536, socket.MSG_PEEK)
                if not request_head:
                    return
                if self._health_probe.match(request_head) and request_head.endswith(b"\r\n\r\n"):
                    self._serve_health_probe(connection)
                    return
            channel = self._channel = self._start_process(listener, connection)
        with channel:
            self._supervise_process(channel)

    def _start_process(self, listener: socket.socket, connection: socket.socket) -> socket.socket:
        """Have the command server fork the web process, and return the socket that is its standard input and error."""
        channel = self._command_endpoint.connect()
        try:
            channel.settimeout(READ_TIMEOUT_SECONDS)
            channel.sendall(encode_frame({"key": self._command_endpoint.key, "is_web_process": True}))
            if channel.recv(len(READY_LINE)) != READY_LINE:
                raise ChildProcessError("the command server did not start its process")
            socket.send_fds(channel, [b"\n"], [listener.fileno(), connection.fileno()])
        except OSError:
            channel.close()
            raise
        return channel

    def _serve_health_probe(self, connection: socket.socket) -> None:
        is_get_request = connection.recv(65536).startswith(b"GET")
        status, text = check_health(self._alive_at())
        length = len(text.encode())
        headers = f"content-type: text/plain; charset=utf-8\r\ncontent-length: {length}\r\nconnection: close\r\n"
        connection.sendall(f"HTTP/1.1 {status.value} {status.phrase}\r\n{headers}\r\n{text * is_get_request}".encode())

    def _supervise_process(self, channel: socket.socket) -> None:
        """Send the settings, then heartbeats. The process exits when `channel` closes, as at any exit of `serve`."""
        message, is_idle = json.dumps(self._settings) + "\n", False
        with selectors.DefaultSelector() as selector, suppress(ConnectionResetError):
            selector.register(channel, selectors.EVENT_READ)
            while True:
                heartbeat = json.dumps([self._alive_at(), get_problems()])
                with suppress(BrokenPipeError, TimeoutError):
                    channel.sendall(f"{message}{heartbeat}\n".encode())
                message = ""
                if selector.select(_POLL_INTERVAL_SECONDS):
                    if not (output := channel.recv(65536)):
                        break
                    is_idle = output.endswith(IDLE_EXIT_MARKER)
                    if error_output := output.removesuffix(IDLE_EXIT_MARKER):
                        log.error("web page: %s", error_output.decode(errors="replace").rstrip())
        if not (is_idle or self._closed.is_set()):
            raise ChildProcessError("its process ended unexpectedly")
