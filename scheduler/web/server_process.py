"""The web process. The command server forks it for `WebProcessSupervisor`, which sends it the sockets to serve."""

import asyncio
import gc
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
import uvicorn

from tidegate.scheduler.api import Tidegate
from tidegate.scheduler.model.health_problems import replace_problems
from tidegate.scheduler.model.users import SHARED_TOKEN_ACTOR
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.remote.local_endpoint import Endpoint
from tidegate.scheduler.web.app import create_app
from tidegate.scheduler.web.app_context import AppContext
from tidegate.scheduler.web.process_supervisor import IDLE_EXIT_MARKER, READY_LINE
from tidegate.scheduler.web.proxy_settings import ProxySettings
from tidegate.scheduler.web.tokens import Tokens

_NICENESS = 10
_IDLE_TIMEOUT_SECONDS = 90.0  # longer than the usual intervals between scrapes


class _Server(uvicorn.Server):
    def __init__(self, context: AppContext, first_connection: socket.socket) -> None:
        config = uvicorn.Config(
            create_app(context),
            proxy_headers=False,  # X-Forwarded-For must not replace the peer address that --trusted-proxy checks
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
        )
        super().__init__(config)
        self._context = context
        self._first_connection = first_connection

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        protocol = self.config.http_protocol_class(config=self.config, server_state=self.server_state, app_state={})  # type: ignore[call-arg]
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, self._first_connection)

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or time.monotonic() - self._context.used_at > _IDLE_TIMEOUT_SECONDS


def _apply_heartbeat(context: AppContext, line: str) -> None:
    context.alive_at, problems = json.loads(line)
    replace_problems(problems)


def _follow_heartbeats(context: AppContext, lines: Iterable[str]) -> None:
    with suppress(OSError):
        for line in lines:
            _apply_heartbeat(context, line)
    os._exit(0)  # `serve` has exited, and its successor needs the port


def serve_http(channel: socket.socket, project: Project) -> None:
    """Serve HTTP until the idle timeout, or until `serve` closes `channel`."""
    os.nice(_NICENESS)
    channel.settimeout(None)
    os.dup2(channel.fileno(), 2)
    channel.sendall(READY_LINE)
    _, descriptors, _, _ = socket.recv_fds(channel, 1, 2)
    listener, first_connection = (socket.socket(fileno=descriptor) for descriptor in descriptors)
    lines = channel.makefile()
    settings = json.loads(lines.readline())
    logging.basicConfig(level=logging.ERROR, format="%(message)s")  # `serve` logs what is written to standard error
    tidegate, proxy = (
        Tidegate(project, actor=SHARED_TOKEN_ACTOR),
        msgspec.convert(settings["proxy"], ProxySettings),
    )
    context = AppContext(tidegate, Tokens(*settings["tokens"]), settings["names"], proxy)
    context.command_endpoint = Endpoint(*settings["command_endpoint"])
    _apply_heartbeat(context, lines.readline())
    threading.Thread(target=_follow_heartbeats, args=(context, lines), daemon=True).start()
    server = _Server(context, first_connection)
    gc.freeze()  # the modules never become garbage
    gc.set_threshold(50_000, 5, 5)
    server.run([listener])
    channel.sendall(IDLE_EXIT_MARKER)
