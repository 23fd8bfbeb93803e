"""The objects that all request handlers share."""

import time
from asyncio import StreamWriter
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Annotated

from fastapi import Depends, Request

from tidegate.scheduler.api import Tidegate
from tidegate.scheduler.remote.local_endpoint import Endpoint
from tidegate.scheduler.web.authentication import Authenticator, Identity
from tidegate.scheduler.web.forecast_cache import ForecastCache
from tidegate.scheduler.web.proxy_settings import ProxySettings
from tidegate.scheduler.web.tokens import Tokens

current_actor: ContextVar[str | None] = ContextVar("current_actor", default=None)  # the sender of the request


class AppContext:
    def __init__(self, tidegate: Tidegate, tokens: Tokens, host_names: Sequence[str], proxy: ProxySettings) -> None:
        self._tidegate = tidegate
        self.project = tidegate.project
        self.project.public_url = proxy.public_url
        self.proxy = proxy
        self.authenticator = Authenticator(self.project, tokens, proxy)
        self.allowed_hosts = {"localhost", *(name.lower() for name in host_names)}
        if proxy.public_url:
            self.allowed_hosts.add(proxy.public_url.host)
        self.forecasts = ForecastCache(self.project)
        self.command_endpoint: Endpoint | None = None
        self.running_commands: dict[str, tuple[Identity, StreamWriter]] = {}  # by ID
        self.alive_at = time.monotonic()  # the scheduler's last heartbeat
        self.used_at = time.monotonic()  # of the last authorized request

    @property
    def tidegate(self) -> Tidegate:
        """The project's API, whose operations are recorded under the name of the current request's sender."""
        return self._tidegate.copy_for_actor(current_actor.get() or self._tidegate.actor)


async def _get_app_context(request: Request) -> AppContext:
    context: AppContext = request.app.state.context
    return context


AppContextDependency = Annotated[AppContext, Depends(_get_app_context)]
