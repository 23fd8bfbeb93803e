"""Identifies the sender of a request by a token, a trusted proxy's header or a session cookie."""

import secrets
from typing import Literal, NamedTuple

from starlette.requests import Request

from tidegate.scheduler.model.users import SHARED_TOKEN_ACTOR, Role, validate_user_name
from tidegate.scheduler.operations import sessions
from tidegate.scheduler.operations.users import hash_secret
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.web.proxy_settings import ProxySettings
from tidegate.scheduler.web.tokens import Tokens
from tidegate.signals.errors import InputError

SESSION_SECONDS = 30 * 86400


class Identity(NamedTuple):
    name: str
    role: Role
    source: Literal["token", "proxy", "session"]
    token_hash: str | None = None  # of a stored user who is identified by a token or a session

    @property
    def is_shared(self) -> bool:
        return self.name == SHARED_TOKEN_ACTOR


class Authenticator:
    """Nothing is cached, so a removal or a sign-out applies to the next request, on every service of the store."""

    def __init__(self, project: Project, tokens: Tokens, proxy: ProxySettings) -> None:
        self._project = project
        self._tokens = tokens
        self._proxy = proxy

    def get_cookie_name(self, request: Request) -> str:
        """Return a name that includes the port and the prefix, since browsers share cookies among a host's sites."""
        return f"tidegate-{request.url.port or ''}{self._proxy.prefix.replace('/', '-')}"

    def identify_request(self, request: Request) -> Identity | None:
        """Return the identity of the first valid credential, or None."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            # A sign-on proxy may forward its own bearer token. It may also exempt bearer requests from its own check,
            # so an invalid token must not fall back to the cookie.
            return self.identify_token(_decode_header(token)) or self._identify_proxy_user(request)
        return self._identify_proxy_user(request) or self._identify_session(request)

    def identify_token(self, token: str) -> Identity | None:
        """Return the identity that `token` belongs to, or None."""
        if role := self._tokens.get_token_role(token):
            return Identity(SHARED_TOKEN_ACTOR, role, "token")
        user = sessions.find_user_by_token_hash(self._project, hash_secret(token))
        return Identity(user.name, user.role, "token", user.token_hash) if user else None

    def identify_link(self, signed_token: str) -> Identity | None:
        """Return the identity of a sign-in link that `serve` printed, or None if it is invalid or has expired."""
        role = self._tokens.verify_signed_token(signed_token, "link")
        return Identity(SHARED_TOKEN_ACTOR, role, "token") if role else None

    def get_proxy_user_name(self, request: Request) -> str | None:
        """Return the user header's value, or None unless the connection's peer is a trusted proxy."""
        if not (self._proxy.user_header and request.client and self._proxy.is_trusted_peer(request.client.host)):
            return None
        # If the proxy appends its header to the client's, it is unknown which value is the proxy's.
        values = request.headers.getlist(self._proxy.user_header)
        return _decode_header(values[0]) if len(values) == 1 else None

    def start_session(self, identity: Identity) -> str:
        """Store a session for `identity`, and return its cookie value."""
        cookie = secrets.token_urlsafe(32)
        if identity.is_shared:  # the signature ends the session when the token changes
            cookie += "." + self._tokens.create_signed_token(identity.role, "session", SESSION_SECONDS)
        sessions.add_session(self._project, cookie, identity.token_hash, SESSION_SECONDS)
        return cookie

    def end_session(self, request: Request) -> None:
        """Delete the session of the request's cookie, if it has one."""
        if cookie := request.cookies.get(self.get_cookie_name(request)):
            sessions.remove_session(self._project, cookie)

    def _identify_proxy_user(self, request: Request) -> Identity | None:
        if not (name := self.get_proxy_user_name(request)):
            return None
        try:
            validate_user_name(name)
        except InputError:
            return None
        user = sessions.find_user_by_name(self._project, name)
        role = user.role if user else self._proxy.default_role
        return Identity(name, role, "proxy") if role else None

    def _identify_session(self, request: Request) -> Identity | None:
        if not (cookie := request.cookies.get(self.get_cookie_name(request))):
            return None
        if (record := sessions.find_session(self._project, cookie)) is None:
            return None
        if record.token_hash:
            user = sessions.find_user_by_token_hash(self._project, record.token_hash)
            return Identity(user.name, user.role, "session", user.token_hash) if user else None
        role = self._tokens.verify_signed_token(cookie.partition(".")[2], "session")
        return Identity(SHARED_TOKEN_ACTOR, role, "session") if role else None


def _decode_header(value: str) -> str:
    """Return as UTF-8 text a header value that the framework has decoded as Latin-1."""
    return value.encode("latin-1").strip().decode(errors="surrogateescape")
