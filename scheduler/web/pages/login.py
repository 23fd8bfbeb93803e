"""Sign-in, which exchanges a link or a token for a session cookie, and sign-out."""

import re
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Query, Request, Response

from tidegate.scheduler.web.app_context import AppContext, AppContextDependency
from tidegate.scheduler.web.authentication import SESSION_SECONDS, Identity
from tidegate.scheduler.web.error_handlers import build_sign_in_response
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.templating import build_redirect

router = APIRouter(include_in_schema=False)

_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


async def _read_form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


@router.get("/sign-in")
@require_role("anyone")
def sign_in_with_link(
    request: Request, context: AppContextDependency, signed_token: Annotated[str, Query(alias="pass")] = ""
) -> Response:
    """Start a session if the link's signed token is valid, or else return the sign-in form."""
    if identity := context.authenticator.identify_link(signed_token):
        return _start_session(request, context, identity, "/")
    if request.state.identity:
        return build_redirect(request, "/")
    return build_sign_in_response(request, "/", "That link has expired." if signed_token else None)


@router.post("/sign-in")
@require_role("anyone")
def sign_in_with_token(
    request: Request, context: AppContextDependency, form: Annotated[dict[str, str], Depends(_read_form)]
) -> Response:
    """Start a session if the form's token is valid, or else return the form again."""
    next_path = form["then"] if _LOCAL_PATH.fullmatch(form.get("then", "")) else "/"
    if identity := context.authenticator.identify_token(form.get("token", "").strip()):
        return _start_session(request, context, identity, next_path)
    return build_sign_in_response(request, next_path, "That is not a token of this project.")


@router.post("/sign-out")
@require_role("anyone")
def sign_out(request: Request, context: AppContextDependency) -> Response:
    """End the session, if it has not ended yet, and return a redirect to the sign-in form."""
    context.authenticator.end_session(request)
    return _set_cookie(build_redirect(request, "/sign-in"), request, context, "", 0)


def _start_session(request: Request, context: AppContext, identity: Identity, next_path: str) -> Response:
    context.authenticator.end_session(request)
    cookie = context.authenticator.start_session(identity)
    return _set_cookie(build_redirect(request, next_path), request, context, cookie, SESSION_SECONDS)


def _set_cookie(response: Response, request: Request, context: AppContext, value: str, seconds: int) -> Response:
    name, path = context.authenticator.get_cookie_name(request), context.proxy.prefix or "/"
    is_secure = request.url.scheme == "https"
    response.set_cookie(name, value, seconds, path=path, httponly=True, samesite="lax", secure=is_secure)
    return response
