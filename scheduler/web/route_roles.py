"""The role that each route requires. The security middleware enforces it before a handler runs."""

from collections.abc import Callable
from typing import Any, Literal

from fastapi import FastAPI
from fastapi.routing import RouteContext, iter_route_contexts

from tidegate.scheduler.model.users import Role

RequiredRole = Role | Literal["anyone"]

_ATTRIBUTE = "required_role"


def require_role[F: Callable[..., Any]](role: RequiredRole) -> Callable[[F], F]:
    """Return a decorator that opens a handler to `role` and those above it. Without it, only admins have access."""

    def declare_role(handler: F) -> F:
        setattr(handler, _ATTRIBUTE, role)
        return handler

    return declare_role


def get_declared_role(route: RouteContext) -> RequiredRole | None:
    """Return the role that the handler of `route` declares, or None."""
    return getattr(route.endpoint, _ATTRIBUTE, None)


class RouteTable:
    def __init__(self, app: FastAPI) -> None:
        self._routes = [
            (route.path_regex, route.methods, get_declared_role(route) or "admin")
            for route in iter_route_contexts(app.routes)
        ]

    def has_path(self, path: str) -> bool:
        """Return whether a route matches `path`, for any method."""
        return any(pattern.match(path) for pattern, _, _ in self._routes)

    def get_required_role(self, method: str, path: str) -> RequiredRole:
        """Return the role of the first matching route, which is the one that the router selects."""
        for pattern, methods, role in self._routes:
            if (not methods or method in methods) and pattern.match(path):
                return role
        return "viewer"  # the response is a 404, a 405 or a redirect
