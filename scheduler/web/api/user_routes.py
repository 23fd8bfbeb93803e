"""The API's routes about users."""

from fastapi import APIRouter, Request, Response
from msgspec import Struct

from tidegate.scheduler.model.users import NewUser, Role, User
from tidegate.scheduler.web.api import request_models
from tidegate.scheduler.web.api.responses import build_json_response, describe_responses
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.route_roles import require_role

router = APIRouter(prefix="/api", tags=["Users"])


class CurrentUser(Struct):
    user: str
    role: Role


class RemovedUser(Struct):
    user: str
    removed: bool


@router.get("/me", responses=describe_responses(CurrentUser))
@require_role("viewer")
def get_current_user(request: Request) -> Response:
    """Return the name and the role of the request's sender."""
    return build_json_response(CurrentUser(request.state.identity.name, request.state.identity.role))


@router.get("/users", responses=describe_responses(list[User]))
@require_role("admin")
def list_users(context: AppContextDependency) -> Response:
    """Return all users, sorted by name."""
    return build_json_response(context.tidegate.list_users())


@router.post("/users", responses=describe_responses(NewUser))
@require_role("admin")
def add_user(context: AppContextDependency, body: request_models.AddUser) -> Response:
    """Add a user, and return it with its token, which cannot be read again."""
    return build_json_response(context.tidegate.add_user(body.user, body.role, reason=body.reason))


@router.delete("/users/{name}", responses=describe_responses(RemovedUser))
@require_role("admin")
def remove_user(
    context: AppContextDependency, name: str, reason: str | None = None, body: request_models.Reason | None = None
) -> Response:
    """Remove a user, and return its name. Its token and its sessions stop working at once."""
    context.tidegate.remove_user(name, reason=reason or request_models.get_reason(body))
    return build_json_response(RemovedUser(name, True))
