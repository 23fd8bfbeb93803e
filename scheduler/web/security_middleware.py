"""The checks on every request before it reaches a handler, and the security headers of every response."""

import time
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tidegate.scheduler.model.users import includes_role
from tidegate.scheduler.web.app_context import AppContext, current_actor
from tidegate.scheduler.web.authentication import Identity
from tidegate.scheduler.web.error_handlers import build_error_response
from tidegate.scheduler.web.public_paths import apply_public_url, get_route_path
from tidegate.scheduler.web.route_roles import RouteTable
from tidegate.scheduler.web.templating import INLINE_STYLE_HASH
from tidegate.signals.errors import TidegateError

MAX_BODY_BYTES = 1 << 20

_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' '{INLINE_STYLE_HASH}'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


class _AccessRevokedError(Exception):
    """The sender's credential became invalid during a streamed response."""


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, context: AppContext, routes: RouteTable) -> None:
        self._app = app
        self._context = context
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = get_route_path(scope["path"], self._context.proxy.prefix, self._routes)
        host = Headers(scope=scope).get("host", "")
        apply_public_url(scope, path, self._context.proxy)
        request = Request(scope, receive)
        request.state.identity, request.state.path = None, path
        is_streaming = False

        async def send_with_headers(message: Message) -> None:
            nonlocal is_streaming
            if message["type"] == "http.response.start":
                # After a sign-out, the Back button must not show a stored page.
                caching = "private, no-cache" if path.startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"cache-control": caching})
            elif is_streaming and message.get("body") and await self._get_identity(request) != request.state.identity:
                raise _AccessRevokedError
            is_streaming = message.get("more_body", False)
            await send(message)

        try:
            if path != "/healthz":
                await self._authorize_request(request, host)
            buffered_messages = [{"type": "http.request", "body": await _read_limited_body(request)}]
        except HTTPException as error:
            await build_error_response(request, error.status_code, error.detail)(scope, receive, send_with_headers)
            return
        except ClientDisconnect:
            return

        async def replay_body() -> Message:
            return buffered_messages.pop() if buffered_messages else await receive()

        # The server closes the connection of an incomplete response, so the client cannot take it for a complete one.
        with current_actor.set(request.state.identity and request.state.identity.name), suppress(_AccessRevokedError):
            await self._app(scope, replay_body, send_with_headers)

    async def _get_identity(self, request: Request) -> Identity | None:
        try:
            return await run_in_threadpool(self._context.authenticator.identify_request, request)
        except TidegateError:
            raise HTTPException(503, "the database cannot be used, so no credential can be verified") from None

    async def _authorize_request(self, request: Request, host: str) -> None:
        """Set the request's identity, or raise `HTTPException`. `host` is the `Host` header as it was received."""
        if not self._is_allowed_host(host):
            raise HTTPException(
                400, f"this page does not answer to {host!r}; start `serve` with --public-url URL or --allow-host NAME"
            )
        identity = request.state.identity = await self._get_identity(request)
        required_role = self._routes.get_required_role(request.method, request.state.path)
        if required_role != "anyone":
            if identity is None:
                raise self._build_unidentified_error(request)
            if not includes_role(identity.role, required_role):
                subject = "the read-only token" if identity.is_shared else identity.name
                raise HTTPException(
                    403, f"this needs the {required_role} role, and {subject} has the {identity.role} role"
                )
        if request.method not in ("GET", "HEAD"):
            if not self._is_same_origin(request, host):
                raise HTTPException(
                    403,
                    "this request does not come from the page itself, so it was refused; "
                    "behind a proxy, start `serve` with --public-url URL",
                )
            if request.state.path.startswith("/api/") and identity and identity.source == "token":
                # `curl -d` labels any body as a form. This is safe: no other site can make a browser send a token.
                MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        self._context.used_at = time.monotonic()

    def _build_unidentified_error(self, request: Request) -> HTTPException:
        if name := self._context.authenticator.get_proxy_user_name(request):
            return HTTPException(
                403,
                f"the proxy signed you in as {name}, who is not a user; an admin can add you with `tidegate user add`",
            )
        return HTTPException(
            401,
            "send `Authorization: Bearer TOKEN`, with a user's token, $TIDEGATE_TOKEN or the text of .tidegate/token",
        )

    def _is_same_origin(self, request: Request, host: str) -> bool:
        """Return whether a write comes from the page itself, or from a client that is not a browser."""
        headers, public_url = request.headers, self._context.proxy.public_url
        if fetch_site := headers.get("sec-fetch-site"):  # a page cannot set it, and it is independent of `Host`
            return fetch_site == "same-origin"
        if origin := headers.get("origin"):
            if public_url and (origin == public_url.origin or urlsplit(f"//{host}").port is None):
                return origin == public_url.origin
            return origin in (f"http://{host}", f"https://{host}")
        # A browser sends `Origin` with every write, and a form cannot have a JSON body.
        source = request.state.identity and request.state.identity.source
        is_json = headers.get("content-type", "application/json").startswith("application/json")
        return bool(source == "token" or (source == "proxy" and is_json))

    def _is_allowed_host(self, host: str) -> bool:
        """Return whether `host` is a configured name or an IP address. Another name may be a DNS rebinding attack."""
        with suppress(ValueError):
            parts = urlsplit(f"//{host}")
            name, _ = parts.hostname or "", parts.port
            return parts.netloc == host and (name in self._context.allowed_hosts or bool(ip_address(name)))
        return False


async def _read_limited_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the request is larger than the limit of {MAX_BODY_BYTES >> 20} MB")
    return bytes(body)
